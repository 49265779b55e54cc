"""Each map pools every box. A box's size says on which map it counts; on the others it gives 0."""

import math
from dataclasses import replace

import numpy as np

from gsrewrite.emit.graph import Builder, Size, Value, add, multiply, number, static_product
from gsrewrite.emit.layout import label
from gsrewrite.model.tensors import FLOAT32, INT64, Tensor
from gsrewrite.operators.roi_align import boxes, separable
from gsrewrite.operators.roi_align.boxes import Boxes
from gsrewrite.operators.roi_align.description import RoiAlign
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Axis, Level, Merge, Sample, Sampling

USUAL_BOXES = 1000  # where their number is dynamic
_LOWEST = float(np.finfo(np.float32).min)
_OUTSIDE = -4  # a position whose taps all read zeros


def lower(b: Builder, align: RoiAlign, sample: Sample) -> Value:
    dtype, parts = real_type(b, *align.maps, align.boxes), []
    for x, scaled in zip(align.maps, boxes.by_level(b, align, dtype)):
        if align.samples:
            pooled = _pool(align, x, scaled, align.samples, align.samples, sample)
        elif align.is_separable:
            pooled = separable.mean(align, x, scaled, static_product(scaled.count) or USUAL_BOXES)
        else:
            pooled = _box_by_box(align, x, scaled, sample)
        parts.append(pooled.reshape(scaled.count, b.size((x, 1)), *align.bins))
    return add(parts).cast(align.result.dtype)


def _box_by_box(align: RoiAlign, x: Tensor, scaled: Boxes, sample: Sample) -> Value:
    """Each box has its own number of samples, which only a loop can follow."""
    b = scaled.x.builder
    sides = zip((scaled.height, scaled.width), align.bins)
    counts = [boxes.samples_along(side, bins) * scaled.active for side, bins in sides]
    sampled = replace(scaled, active=counts[0].above(0) * counts[1].above(0))
    width = b.size((x, 1)) * math.prod(align.bins)

    def pool(box: Value) -> Value:
        rows, columns = (n.at_least(1).gather(box).cast(INT64).reshape(1) for n in counts)
        return _pool(align, x, sampled.pick(box), rows, columns, sample).reshape(width)

    pooled = b.loop(scaled.count, pool).reshape(scaled.count, width)
    if align.pooling == "largest sample":  # the largest of no samples
        return pooled + (scaled.active - sampled.active) * _LOWEST
    return pooled


def _pool(
    align: RoiAlign, x: Tensor, scaled: Boxes, rows: Size, columns: Size, sample: Sample
) -> Value:
    """Sample each bin at rows × columns places, and give (R, C, bins)."""
    b, dtype, bins, count = scaled.x.builder, scaled.x.dtype, math.prod(align.bins), rows * columns
    batch, channels, height, width = (b.size((x, axis)) for axis in range(4))
    across, down = _positions(align, scaled, rows, columns)
    inside = boxes.inside(across, width) * boxes.inside(down, height) * scaled.active
    across = across.clip(0, number(width - 1, dtype)) * inside + (1 - inside) * _OUTSIDE
    down = down.clip(0, number(height - 1, dtype))

    # The images lie one below another, with a row of zeros between them so that no tap crosses.
    image = label(b.pixels(x), c=channels, s=height * width)
    tall = height if batch == 1 else height + 1
    if batch != 1:
        stacked = label(b.pixels(x).cast(dtype), b=batch, c=channels, s=height * width)
        spaced = b.concat(
            [stacked.arrange("b", "s", "c"), b.zeros([batch, width, channels], dtype)], 1
        )
        image = label(spaced, s=batch * tall * width, c=channels)
    first_row = 0 if batch == 1 else scaled.index * number(tall, dtype)

    def sampling(across: Value, down: Value, points: Size, terms: Size) -> Sampling:
        at = label(b.concat([across, down + first_row], 0), r=2, p=points, g=terms)
        level = Level((Axis(width), Axis(batch * tall)), terms)
        usual = USUAL_BOXES * static_product(bins, count) // (static_product(terms) or 1)
        return Sampling(image, (level,), at, dtype, usual_points=usual, stacked=batch != 1)

    points = scaled.count * bins
    if align.pooling == "mean":
        pooled = sample(sampling(across, down, points, count)).split("p", b=scaled.count, p=bins)
        return pooled.arrange("b", "c", "p") / number(count, dtype)

    if align.pooling == "largest corner":  # each corner is a point of its own
        shape, count = (scaled.count, bins * count, 1), count * 4
        across, wx = _corners(across.reshape(*shape), width, (0, 1, 0, 1))
        down, wy = _corners(down.reshape(*shape), height, (0, 0, 1, 1))
        across, down = (u.reshape(scaled.count, bins * count) for u in (across, down))
        s = sampling(across, down, points * count, 1)
        s = replace(s, mode="nearest", weights=label(wx * wy, p=points * count))
    else:
        s = sampling(across, down, points * count, 1)

    def largest(samples: Value, runs: Size) -> Value:
        return samples.reshape(runs, count, channels).max(1)

    if isinstance(count, int):
        result = sample(replace(s, merge=Merge(count, channels, largest))).arrange("p", "c")
    else:
        result = largest(sample(s).arrange("p", "c"), bins)
    return label(result, b=scaled.count, p=bins, c=channels).arrange("b", "c", "p")


def _corners(position: Value, size: Size, steps: tuple[int, ...]) -> tuple[Value, Value]:
    """The pixels that lie these steps above a position's floor, and their weights."""
    up = position.builder.constant([[steps]], position.dtype)
    pixel = (position.floor() + up).at_most(number(size - 1, position.dtype))
    return pixel, abs(position - position.floor() + (up - 1))


def _positions(align: RoiAlign, scaled: Boxes, rows: Size, columns: Size) -> tuple[Value, Value]:
    """Each sample's x and y, as (R, bins·samples)."""
    b, dtype, shape = scaled.x.builder, scaled.x.dtype, (*align.bins, rows, columns)

    def in_bins(axis: int) -> Value:
        bins, samples = (
            [size if a == at else 1 for a, size in enumerate(shape)] for at in (axis, axis + 2)
        )
        within = (b.arange(shape[axis + 2], dtype) + 0.5) / number(shape[axis + 2], dtype)
        places = b.arange(shape[axis], dtype).reshape(*bins) + within.reshape(*samples)
        return places.expand(*shape).reshape(1, multiply(shape))

    u, v = in_bins(1) * (scaled.width / align.bins[1]), in_bins(0) * (scaled.height / align.bins[0])
    if scaled.angle is None:
        return scaled.x + u, scaled.y + v
    u, v = u - scaled.width * 0.5, v - scaled.height * 0.5
    cos, sin = (scaled.angle.cast(FLOAT32).apply(name).cast(dtype) for name in ("Cos", "Sin"))
    return scaled.x + u * cos + v * sin, scaled.y - u * sin + v * cos
