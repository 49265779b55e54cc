from gsrewrite.model.tensors import INT64
from gsrewrite.operators.attention_block.description import AttentionBlock
from gsrewrite.operators.probing import Probe, entries_or, shape_or, size_or


def draw(probe: Probe, block: AttentionBlock) -> None:
    batch, depth = size_or(2, (block.value, 0)), block.depth
    heads = block.heads if isinstance(block.heads, int) else 2
    queries, counts, rows = size_or(5, (block.weights, 2)), 0, 0
    for level in block.levels:
        shape = entries_or(level.shape, [batch * heads, depth, 2, 3])
        probe.put(level.shape, shape, INT64)
        points = size_or(4, (level.grid, 2))
        probe.put(level.grid, 2 * probe.points(shape[2:], [batch * heads, queries, points]) - 1)
        counts, rows = counts + points, rows + shape[2] * shape[3]
    width = [heads, depth] if block.value.rank == 4 else [heads * depth]
    probe.values(block.value, shape_or(block.value, [batch, rows, *width]))
    probe.put(block.weights, probe.rng.random([batch * heads, 1, queries, counts]) * 2 / counts)
