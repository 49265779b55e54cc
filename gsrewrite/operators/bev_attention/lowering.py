"""position = anchor·size + offset - 0.5, and the weights are a softmax over all levels' points."""

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import label
from gsrewrite.emit.value import cast
from gsrewrite.model.tensors import FLOAT32
from gsrewrite.operators.bev_attention.description import BevAttention
from gsrewrite.sampling import Axis, Level, Lowered, Sampling
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import real_type


def lower(b: Builder, attention: BevAttention) -> Lowered:
    value, dtype = attention.value, real_type(b, attention.value, attention.offsets)
    batch, queries = b.size((value, 0), (attention.anchors, 0)), b.size((attention.anchors, 1))
    heads, terms = b.size((value, 2)), attention.levels * attention.points

    levels: list[Level] = []
    for number in range(attention.levels):
        axes = tuple(Axis(b.entry(attention.shapes, 2 * number + a), 1, -0.5) for a in (1, 0))
        levels.append(Level(axes, attention.points, sum(level.pixels for level in levels)))
    sizes = [
        cast(axis.size, dtype)
        for level in levels
        for _ in range(attention.points)
        for axis in level.axes
    ]
    anchors = (
        b.coordinates(attention.anchors)
        .cast(dtype)
        .reshape(batch, queries, 1, 2 * attention.anchor_count)
    )
    anchors = b.concat([anchors] * (terms // attention.anchor_count), 3)
    offsets = b.coordinates(attention.offsets).cast(dtype).reshape(batch, queries, heads, 2 * terms)
    positions = offsets + anchors * b.array(sizes, (1, 1, 1, 2 * terms), dtype)
    logits = b.pixels(attention.logits).cast(FLOAT32).reshape(batch, queries, heads, terms)

    each = {"n": batch, "p": queries, "h": heads, "g": terms}
    image = label(b.pixels(value), n=batch, s=b.size((value, 1)), h=heads, c=b.size((value, 3)))
    weights = label(logits.apply("Softmax", axis=3).cast(dtype), **each)
    samples = sample(
        Sampling(image, tuple(levels), label(positions, **each, r=2), dtype, weights=weights)
    )
    return Lowered(samples.result.arrange("n", "p", "h", "c").cast(value.dtype), samples.method)
