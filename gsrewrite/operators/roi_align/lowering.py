"""Each map pools every box, and a box's size says which result counts."""

import functools
import math
from dataclasses import replace

import numpy as np

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import label
from gsrewrite.emit.value import Operand, Size, Value, add, cast, known, multiply
from gsrewrite.errors import Refusal
from gsrewrite.model.tensors import FLOAT32, INT64, Tensor
from gsrewrite.operators.roi_align import boxes, separable
from gsrewrite.operators.roi_align.boxes import Boxes
from gsrewrite.operators.roi_align.description import RoiAlign
from gsrewrite.sampling import Axis, Level, Lowered, Merge, Sampling
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import real_type

USUAL_BOXES = 1000  # where their number is dynamic
_LOWEST = float(np.finfo(np.float32).min)


def lower(b: Builder, align: RoiAlign) -> Lowered:
    dtype, parts = real_type(b, *align.maps, align.boxes), []
    for x, (scaled, chosen) in zip(align.maps, boxes.by_level(b, align, dtype)):
        if align.samples:
            pooled, method = _pool(align, x, scaled, align.samples, align.samples)
        elif align.pooling == "mean" and not align.turns:
            pooled, method = separable.mean(align, x, scaled, known(scaled.count) or USUAL_BOXES)
        else:
            pooled, method = _box_by_box(align, x, scaled, chosen)
        parts.append(pooled.reshape(scaled.count, b.size((x, 1)) * math.prod(align.bins)) * chosen)
    result = add(parts).reshape(scaled.count, b.size((x, 1)), *align.bins)
    return Lowered(result.cast(align.result.dtype), method)


def _box_by_box(align: RoiAlign, x: Tensor, scaled: Boxes, chosen: Operand) -> Lowered:
    """Each box has its own number of samples, which only a loop can follow."""
    b = scaled.x.builder
    if not b.has("Loop", INT64):
        raise Refusal(
            f"with sampling_ratio 0 it needs a Loop, which target {b.profile.name} lacks; export "
            "with a fixed sampling_ratio, or choose another --target"
        )
    counts = [
        boxes.samples_along(side, bins) * chosen
        for side, bins in zip((scaled.height, scaled.width), align.bins)
    ]

    def pool(number: Value) -> Value:
        rows, columns = (
            count.at_least(1).gather(number).cast(INT64).reshape(1) for count in counts
        )
        return _pool(align, x, scaled.pick(number), rows, columns).value.reshape(
            b.size((x, 1)) * math.prod(align.bins)
        )

    pooled = b.loop(scaled.count, pool).reshape(
        scaled.count, b.size((x, 1)) * math.prod(align.bins)
    )
    sampled = counts[0].above(0) * counts[1].above(0)
    without_samples = (1 - sampled) * _LOWEST if align.pooling == "largest sample" else 0
    return Lowered(pooled * sampled + without_samples, "a Loop over the boxes")


def _pool(align: RoiAlign, x: Tensor, scaled: Boxes, rows: Size, columns: Size) -> Lowered:
    """Sample each bin at rows × columns places, and give (R, C, bins)."""
    b, dtype, bins, count = scaled.x.builder, scaled.x.dtype, math.prod(align.bins), rows * columns
    batch, channels, height, width = (b.size((x, axis)) for axis in range(4))
    across, down = _positions(align, scaled, rows, columns)
    weights = boxes.inside(across, width) * boxes.inside(down, height)
    across, down = (
        u.at_least(0).at_most(cast(size - 1, dtype))
        for u, size in ((across, width), (down, height))
    )
    # The images lie one below another. A position is inside its own by now.
    first_row = 0 if batch == 1 else scaled.index * cast(height, dtype)
    image = label(b.pixels(x), b=batch, c=channels, s=height * width).relabel(s="bs", c="c")
    if known(channels) < b.profile.tuning.rows_from and batch == 1:
        image = label(b.pixels(x), c=channels, s=height * width)
    level, points = Level((Axis(width), Axis(batch * height))), scaled.count * bins

    def sampling(across: Value, down: Value, weights: Value, points: Size, terms: Size) -> Sampling:
        at = label(b.concat([across, down + first_row], 0), r=2, p=points, g=terms)
        levels, weighed = (replace(level, terms=terms),), label(weights, p=points, g=terms)
        return Sampling(image, levels, at, dtype, padding="border", weights=weighed)

    if align.pooling == "mean":
        s = sampling(across, down, weights / cast(count, dtype), points, count)
        samples = sample(replace(s, usual_points=USUAL_BOXES * bins if align.samples else 0))
        return Lowered(
            samples.result.split("p", b=scaled.count, p=bins).arrange("b", "c", "p"), samples.method
        )

    if align.pooling == "largest corner":  # each corner is a point of its own
        shape, count = (scaled.count, bins * count, 1), count * 4
        across, wx = _corners(across.reshape(*shape), width, (0, 1, 0, 1))
        down, wy = _corners(down.reshape(*shape), height, (0, 0, 1, 1))
        weights = wx * wy * weights.reshape(*shape)
        across, down = (u.reshape(scaled.count, bins * count) for u in (across, down))
    s = sampling(across, down, weights, points * count, 1)
    s = replace(s, mode="nearest") if align.pooling == "largest corner" else s

    def largest(rows: Value, runs: Size) -> Value:
        rows = rows.reshape(runs, count, channels)
        if rows.has("ReduceMax"):
            return rows.reduce("ReduceMax", 1)
        return functools.reduce(Value.at_least, rows.split(1, [1] * known(count)))

    if isinstance(count, int):
        samples = sample(
            replace(
                s, merge=Merge(count, channels, largest), usual_points=USUAL_BOXES * bins * count
            )
        )
        pooled = samples.result.arrange("p", "c")
    else:
        samples = sample(s)
        pooled = largest(samples.result.arrange("p", "c"), bins)
    return Lowered(
        label(pooled, b=scaled.count, p=bins, c=channels).arrange("b", "c", "p"), samples.method
    )


def _corners(position: Value, size: Size, steps: tuple[int, ...]) -> tuple[Value, Value]:
    """The pixels that lie these steps above a position's floor, and their weights."""
    up = position.builder.constant([[steps]], position.dtype)
    pixel = (position.floor() + up).at_most(cast(size - 1, position.dtype))
    return pixel, abs(position - position.floor() + (up - 1))


def _positions(align: RoiAlign, scaled: Boxes, rows: Size, columns: Size) -> tuple[Value, Value]:
    """Each sample's x and y, as (R, bins·samples)."""
    b, dtype, shape = scaled.x.builder, scaled.x.dtype, (*align.bins, rows, columns)

    def in_bins(axis: int) -> Value:
        bins, samples = (
            [size if a == at else 1 for a, size in enumerate(shape)] for at in (axis, axis + 2)
        )
        within = (b.arange(shape[axis + 2], dtype) + 0.5) / cast(shape[axis + 2], dtype)
        places = b.arange(shape[axis], dtype).reshape(*bins) + within.reshape(*samples)
        return places.expand(*shape).reshape(1, multiply(shape))

    u, v = in_bins(1) * (scaled.width / align.bins[1]), in_bins(0) * (scaled.height / align.bins[0])
    if scaled.angle is None:
        return scaled.x + u, scaled.y + v
    u, v = u - scaled.width * 0.5, v - scaled.height * 0.5
    cos, sin = (scaled.angle.cast(FLOAT32).apply(name).cast(dtype) for name in ("Cos", "Sin"))
    return scaled.x + u * cos + v * sin, scaled.y - u * sin + v * cos
