"""Each level of each camera is a level of deformable attention, and each group a head."""

import numpy as np

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import label
from gsrewrite.emit.value import cast, quotient
from gsrewrite.operators.aggregation.description import Aggregation
from gsrewrite.sampling import Axis, Level, Lowered, Sampling
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import real_type


def lower(b: Builder, sampler: Aggregation) -> Lowered:
    features, dtype = sampler.features, real_type(b, sampler.features, sampler.locations)
    batch, anchors, points = (
        b.size((sampler.locations, a), (sampler.weights, a)) for a in range(3)
    )
    cameras, groups, count = sampler.cameras, sampler.groups, sampler.cameras * sampler.levels

    def level(number: int) -> Level:
        sizes = (b.entry(sampler.shapes, 2 * number + axis) for axis in (1, 0))
        axes = tuple(Axis(size, cast(size, dtype), -0.5) for size in sizes)
        return Level(axes, points, b.entry(sampler.starts, number))

    # The terms run over cameras (k), levels (l) and points (t). What is outside moves far out.
    each = {"n": batch, "p": anchors, "t": points, "k": cameras}
    at = label(b.coordinates(sampler.locations).cast(dtype), **each, r=2).arrange(
        "rk", "", "tn", "p"
    )
    inside = at.above(0) * (1 - at).above(0)
    at = at.clip(0, 1) - 2 * (1 - inside)
    for_levels, for_groups = (
        b.constant(np.ones((1, n, 1, 1)), dtype) for n in (sampler.levels, groups)
    )
    at = (at * for_levels).reshape(2 * count * points * batch, 1, 1, anchors) * for_groups
    coordinates = label(at, r=2, g=count * points, n=batch, h=groups, p=anchors)
    weights = label(b.pixels(sampler.weights).cast(dtype), **each, l=sampler.levels, h=groups)

    depth = quotient(b.size((features, 2)), groups)
    image = label(b.pixels(features), n=batch, s=b.size((features, 1)), h=groups, c=depth)
    levels, weights = tuple(map(level, range(count))), weights.relabel(g="klt", n="n", h="h", p="p")
    samples = sample(Sampling(image, levels, coordinates, dtype, weights=weights))
    return Lowered(samples.result.arrange("n", "p", "hc").cast(features.dtype), samples.method)
