import numpy as np

from gsrewrite.model.tensors import INT64
from gsrewrite.operators.aggregation.description import Aggregation
from gsrewrite.operators.probing import Probe, entries_or, levels_or, shape_or, size_or


def draw(probe: Probe, sampler: Aggregation) -> None:
    shapes = levels_or(sampler.shapes, sampler.cameras * sampler.levels, sampler.features.static(1))
    areas, each = shapes.prod(1), (sampler.cameras, sampler.levels)
    starts = entries_or(sampler.starts, (areas.cumsum() - areas).tolist())
    batch = size_or(2, (sampler.features, 0), (sampler.locations, 0), (sampler.weights, 0))
    lead = [batch, *(size_or(3, (sampler.locations, a), (sampler.weights, a)) for a in (1, 2))]
    probe.values(
        sampler.features,
        shape_or(sampler.features, [batch, int(max(starts + areas)), 2 * sampler.groups]),
    )
    probe.put(sampler.shapes, shapes.reshape(*each, 2), INT64)
    probe.put(sampler.starts, np.reshape(starts, each), INT64)
    probe.put(sampler.locations, probe.points(shapes.max(0).tolist(), [*lead, sampler.cameras]))
    probe.put(sampler.weights, probe.rng.random([*lead, *each, sampler.groups]) / lead[2])
