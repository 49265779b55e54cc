import numpy as np

from gsrewrite.model.tensors import INT64
from gsrewrite.operators.attention.description import Attention
from gsrewrite.operators.probing import Probe, entries_or, levels_or, shape_or, size_or


def draw(probe: Probe, attention: Attention) -> None:
    shapes = levels_or(attention.shapes, attention.levels, attention.value.static(1))
    areas = shapes.prod(axis=1)
    starts = entries_or(attention.starts, (areas.cumsum() - areas).tolist())
    batch, heads = (
        size_or(2, (attention.value, a), (attention.locations, a), (attention.weights, a))
        for a in (0, 2)
    )
    queries, points = (size_or(3, (attention.locations, a), (attention.weights, a)) for a in (1, 4))
    probe.values(
        attention.value, shape_or(attention.value, [batch, int(max(starts + areas)), heads, 4])
    )
    probe.put(attention.shapes, shapes, INT64)
    probe.put(attention.starts, starts, INT64)
    levels = [probe.points(size, [batch, queries, heads, points]) for size in shapes.tolist()]
    probe.put(attention.locations, np.stack(levels, 3))
    probe.put(
        attention.weights,
        probe.rng.random([batch, queries, heads, attention.levels, points]) / points,
    )
