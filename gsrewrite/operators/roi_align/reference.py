"""The definition in NumPy, and inputs that put a replacement to the test."""

import math

import numpy as np

from gsrewrite.model.tensors import INT64, Array, Feeds
from gsrewrite.operators.interpolation import interpolate
from gsrewrite.operators.probing import Probe, shape_or, size_or
from gsrewrite.operators.roi_align.description import RoiAlign

_LOWEST = float(np.finfo(np.float32).min)


def evaluate(align: RoiAlign, feeds: Feeds) -> Array:
    """Boxes are scaled in float32, as the kernels do, since that decides the number of samples."""
    boxes, maps = feeds[align.boxes.name], [feeds[x.name] for x in align.maps]
    boxes = boxes.astype(np.result_type(boxes, np.float32))
    if align.indices:
        indices = feeds[align.indices.name]
    else:
        indices, boxes = boxes[:, 0], boxes[:, 1:]
    result = np.zeros((len(boxes), maps[0].shape[1], *align.bins))
    for number, (index, box) in enumerate(zip(indices, boxes)):
        sides = box[2:4] if align.turns else box[2:] - box[:2]
        ratio = math.sqrt(max(sides.prod(), 0)) / (align.finest or 1) + 1e-6
        level = min(max(math.floor(math.log2(ratio)), 0), len(maps) - 1)
        scale = box.dtype.type(align.scales[level])
        result[number] = _pool(align, maps[level][int(index)], box, scale)
    return result


def _pool(align: RoiAlign, image: Array, box: Array, scale: float) -> Array:
    half, factor = box.dtype.type(0.5), box.dtype.type(align.enlarges)
    if align.turns:
        origin = box[:2] * scale - half * align.aligned
        sides = box[2:4] * (factor if factor > 0 else 1) * scale
    else:
        low, high = box[:2], box[2:]
        if factor > 0:
            centre, side = (low + high) * half, (high - low) * factor
            low, high = centre - side * half, centre + side * half
        origin, end = (corner * scale - half * align.aligned for corner in (low, high))
        sides = end - origin
    sides = sides if align.shortest is None else np.maximum(sides, box.dtype.type(align.shortest))
    bins = np.array(align.bins[::-1], box.dtype)
    counts = [align.samples or max(math.ceil(side), 0) for side in sides / bins]
    if 0 in counts:
        return np.full((len(image), *align.bins), _LOWEST * (align.pooling == "largest sample"))

    u, v = (
        (np.arange(n * k).reshape(n, k) + 0.5) / (n * k) * side
        for n, k, side in zip(align.bins[::-1], counts, sides)
    )
    u, v = np.broadcast_arrays(u[None, :, None, :], v[:, None, :, None])
    if align.turns:
        u, v, angle = u - sides[0] / 2, v - sides[1] / 2, float(box[4]) * align.turns
        u, v = u * math.cos(angle) + v * math.sin(angle), v * math.cos(angle) - u * math.sin(angle)
    (height, width), x, y = image.shape[1:], u + origin[0], v + origin[1]
    inside = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
    x, y = x.clip(0, width - 1), y.clip(0, height - 1)
    if align.pooling != "largest corner":
        samples = interpolate(image[None], [y[None], x[None]], padding="border")[0] * inside
        return np.asarray(samples.mean((3, 4)) if align.pooling == "mean" else samples.max((3, 4)))
    terms = []
    for down, across in np.ndindex(2, 2):
        row, column = np.floor(y) + down, np.floor(x) + across
        place = row.clip(0, height - 1).astype(int), column.clip(0, width - 1).astype(int)
        pixels = image[:, place[0], place[1]]
        terms.append(pixels * ((1 - abs(y - row)) * (1 - abs(x - column)) * inside))
    return np.asarray(np.max(terms, (0, 4, 5)))


def draw(probe: Probe, align: RoiAlign) -> None:
    """Boxes on every map: inside it, over its edges, and beyond them."""
    batch = size_or(2, *((x, 0) for x in align.maps))
    channels = size_or(3, *((x, 1) for x in align.maps))
    count = size_or(24, (align.boxes, 0), *[(align.indices, 0)] if align.indices else [])
    shapes = [shape_or(x, [batch, channels, 11, 14]) for x in align.maps]
    for x, shape in zip(align.maps, shapes):
        probe.values(x, shape)
    levels = probe.rng.integers(len(shapes), size=count)
    scales, sizes = np.take(align.scales, levels)[:, None], np.array(shapes)[levels, :1:-1]
    scales = np.where(scales == 0, 1, scales)
    jitter = probe.rng.uniform(0, 0.01, (count, 2))  # no sample may lie on the very cut-off
    centres = (probe.points([max(shapes[0][2:])] * 2, [count]) * sizes + jitter) / scales
    sides = probe.rng.uniform(0.02, 1, (count, 2)) * np.minimum(sizes, 24) / scales
    if len(shapes) > 1:
        sides = probe.rng.uniform(1.1, 1.9, (count, 2)) * align.finest * 2.0 ** levels[:, None]
    if align.turns:
        boxes = np.hstack([centres, sides, probe.rng.uniform(-3, 3, (count, 1))])
    else:
        boxes = np.hstack([centres - sides / 2, centres + sides / 2])
    indices = probe.rng.integers(batch, size=count)
    if align.indices:
        probe.put(align.indices, indices, INT64)
    probe.put(align.boxes, boxes if align.indices else np.column_stack([indices, boxes]))
