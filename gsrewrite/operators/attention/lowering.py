"""Each query and head is a point whose terms are all its samples, on every level."""

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import label
from gsrewrite.emit.value import cast
from gsrewrite.operators.attention.description import Attention
from gsrewrite.sampling import Axis, Level, Lowered, Sampling
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import real_type


def lower(b: Builder, attention: Attention) -> Lowered:
    value, locations, weights = attention.value, attention.locations, attention.weights
    dtype = real_type(b, value, locations)
    batch, heads = (b.size((value, axis), (locations, axis)) for axis in (0, 2))
    queries, points = (b.size((locations, axis), (weights, axis)) for axis in (1, 4))

    def level(number: int) -> Level:
        sizes = (b.entry(attention.shapes, 2 * number + axis) for axis in (1, 0))
        axes = tuple(Axis(size, cast(size, dtype), -0.5) for size in sizes)
        return Level(axes, points, b.entry(attention.starts, number))

    each = {"n": batch, "p": queries, "h": heads, "g": points * attention.levels}
    samples = sample(
        Sampling(
            label(b.pixels(value), n=batch, s=b.size((value, 1)), h=heads, c=b.size((value, 3))),
            tuple(map(level, range(attention.levels))),
            label(b.coordinates(locations).cast(dtype), **each, r=2),
            dtype,
            weights=label(b.pixels(weights).cast(dtype), **each),
        )
    )
    result = samples.result.arrange("n", "p", *(["hc"] if attention.merge_heads else "hc"))
    return Lowered(result.cast(value.dtype), samples.method)
