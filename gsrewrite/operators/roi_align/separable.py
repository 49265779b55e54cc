"""The mean of an upright bin, with as many samples as it is long: rows · X · columnsᵀ.

Samples are then more than half a pixel apart, or alone. So few of them touch any one pixel, and
its weight needs no loop and no bound on the box's size. The work grows with boxes × pixels.
"""

import math

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.emit.graph import Size, Value, add, number, static_product
from gsrewrite.emit.layout import label
from gsrewrite.model.tensors import Tensor
from gsrewrite.operators.roi_align.boxes import Boxes, inside, samples_along
from gsrewrite.operators.roi_align.description import RoiAlign

NEARBY = 5  # samples that may lie within a pixel of one pixel
TILE = 2**24  # entries of rows · X that exist at once
MOST_TILES = 32


def mean(align: RoiAlign, x: Tensor, boxes: Boxes, usual_count: int) -> Value:
    b, dtype, (rows, columns) = boxes.x.builder, boxes.x.dtype, align.bins
    batch, channels, height, width = (b.size((x, axis)) for axis in range(4))
    down = _weights(boxes.y, boxes.height, boxes.count, rows, height)
    down = down.reshape(boxes.count, rows * height) * boxes.active
    down = down.reshape(boxes.count * rows, height)
    across = _weights(boxes.x, boxes.width, boxes.count, columns, width).transpose(0, 2, 1)

    total = static_product(channels)
    per_channel = usual_count * rows * (static_product(batch) or 1) * (static_product(width) or 256)
    step = max(TILE // per_channel, math.ceil(total / MOST_TILES), 1)
    sizes: list[Size] = [min(step, total - start) for start in range(0, total, step)] or [channels]
    # A weight of 0 would spread a NaN or Inf pixel everywhere. So it passes the MatMuls as the
    # largest float, and a result that shows a trace of that becomes NaN.
    largest = float(np.finfo(tensor_dtype_to_np_dtype(dtype)).max)
    pixels, tiles = b.pixels(x).cast(dtype).apply("ReplaceHuge", largest, largest / 2), []
    for size, part in zip(sizes, pixels.split(1, sizes)):
        lines = down @ label(part, n=batch, c=size, h=height, w=width).arrange("h", "ncw")
        bins = lines.reshape(boxes.count, rows * batch * size, width) @ across
        bins = _own_image(bins, boxes, rows, batch, size * columns)
        tiles.append(label(bins, b=boxes.count, h=rows, c=size, w=columns).arrange("b", "c", "hw"))
    return b.concat(tiles, 1).apply("ReplaceHuge", largest * 2.0**-28, np.nan)


def _own_image(bins: Value, boxes: Boxes, rows: int, batch: Size, length: Size) -> Value:
    """Every box has pooled every image. Keep the result of the one that it names."""
    if batch == 1:
        return bins
    images = bins.builder.arange(batch, bins.dtype).reshape(1, 1, batch, 1)
    is_own = 1 - abs(boxes.index.reshape(boxes.count, 1, 1, 1) - images)
    return bins.reshape(boxes.count, rows, batch, length).where(is_own).sum(2)


def _weights(start: Value, side: Value, count: Size, bins: int, size: Size) -> Value:
    """Each pixel's share of each bin's mean along one axis, as (R, bins, size)."""
    b, dtype = start.builder, start.dtype
    samples = samples_along(side, bins).reshape(count, 1, 1, 1)
    length = (side / bins).reshape(count, 1, 1, 1)
    gap = (length / samples.at_least(1)).at_least(2**-14)
    first = start.reshape(count, 1, 1, 1) + length * b.arange(bins, dtype).reshape(1, 1, bins, 1)
    pixel = b.arange(size, dtype).reshape(1, 1, 1, size)
    earliest = ((pixel - 1 - first) / gap - 0.5).at_least(0).at_most(samples).floor()

    def share(sample: Value) -> Value:
        position = first + (sample + 0.5) * gap
        clamped = position.at_least(0).at_most(number(size - 1, dtype))
        weight = (1 - abs(clamped - pixel)).at_least(0)
        return weight * inside(position, size) * (samples - sample).above(0)

    nearby = earliest + b.arange(NEARBY, dtype).reshape(1, NEARBY, 1, 1)
    shares = share(nearby).split(1, [1] * NEARBY)
    return (add(shares) / samples.at_least(1)).reshape(count, bins, size)
