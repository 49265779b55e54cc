import numpy as np

from gsrewrite.model.tensors import INT64
from gsrewrite.operators.probing import Probe, shape_or, size_or
from gsrewrite.operators.roi_align.description import RoiAlign


def draw(probe: Probe, align: RoiAlign) -> None:
    """Boxes on every map: inside it, over its edges, and beyond them."""
    batch, channels = (
        size_or(2, *((x, 0) for x in align.maps)),
        size_or(3, *((x, 1) for x in align.maps)),
    )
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
