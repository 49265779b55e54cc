"""Rows are gathered straight from the value tensor, which is neither cut nor transposed."""

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import label
from gsrewrite.emit.value import quotient
from gsrewrite.operators.attention_block.description import AttentionBlock
from gsrewrite.sampling import Axis, Level, Lowered, Sampling
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import real_type


def lower(b: Builder, block: AttentionBlock) -> Lowered:
    value, grids = block.value, [level.grid for level in block.levels]
    dtype = real_type(b, value, *grids)
    batch, length, heads = (b.size((value, axis)) for axis in range(3))
    heads = heads if value.rank == 4 else quotient(heads, block.depth)

    levels: list[Level] = []
    for level in block.levels:
        axes = tuple(Axis.of_grid(b.entry(level.shape, axis), False, dtype) for axis in (3, 2))
        levels.append(Level(axes, b.size((level.grid, 2)), sum(each.pixels for each in levels)))

    each = {"n": batch, "h": heads, "p": b.size((block.weights, 2))}
    each["g"] = sum(level.terms for level in levels)
    samples = sample(
        Sampling(
            label(b.pixels(value), n=batch, s=length, h=heads, c=block.depth),
            tuple(levels),
            label(b.concat([b.coordinates(grid).cast(dtype) for grid in grids], 2), **each, r=2),
            dtype,
            weights=label(b.pixels(block.weights).cast(dtype), **each),
        )
    )
    return Lowered(samples.result.arrange("nh", "c", "p").cast(value.dtype), samples.method)
