from gsrewrite.emit.builder import Builder, Size, cast
from gsrewrite.operators.attention_block.description import AttentionBlock
from gsrewrite.sampling import Lowered
from gsrewrite.sampling.levels import Level, attend
from gsrewrite.sampling.precision import real_type
from gsrewrite.sampling.taps import Axis


def lower(b: Builder, block: AttentionBlock) -> Lowered:
    dtype = real_type(b, block.value, *(level.grid for level in block.levels))
    batch, heads, queries = (
        b.size((block.value, 0)),
        b.size((block.value, 2)),
        b.size((block.weights, 2)),
    )
    counts = [b.size((level.grid, 2)) for level in block.levels]
    run = batch * heads * queries
    weights = b.pixels(block.weights).cast(dtype).reshape(batch * heads, queries, sum(counts))

    levels: list[Level] = []
    start: Size = 0
    for level, points, part in zip(
        block.levels, counts, weights.transpose(2, 0, 1).split(0, counts)
    ):
        grid = b.coordinates(level.grid).cast(dtype).reshape(1, run, points * 2)
        x, y = grid.transpose(0, 2, 1).reshape(points, 2, run).split(1, [1, 1])
        height, width = b.entry(level.shape, 2), b.entry(level.shape, 3)
        axes = [
            Axis(s, c.reshape(points, batch * heads, queries), half, half - 0.5)
            for s, c in ((height, y), (width, x))
            for half in [cast(s, dtype) * 0.5]
        ]
        levels.append(Level(axes, part, start, points))
        start = start + height * width

    total, method = attend(b, block.value, levels, batch, heads, queries)
    return Lowered(total.transpose(0, 2, 1).cast(block.value.dtype), method)
