"""Deformable attention: rows are gathered straight from the value tensor and summed by MatMul.

Attention weights are folded into the taps' weights, and a tap outside its level gets weight 0, so
the values must be finite.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from gsrewrite.description import Attention, AttentionBlock
from gsrewrite.emit.builder import Builder, Size, Value, add, cast, stride
from gsrewrite.model.tensors import Tensor
from gsrewrite.sampling import Lowered, corners
from gsrewrite.sampling.choice import describe, known, tile
from gsrewrite.sampling.precision import index_type, real_type
from gsrewrite.sampling.taps import Axis

MOST_TILES = 128  # of two nodes each


@dataclass(frozen=True)
class _Level:
    """Coordinates and weights are (P, N·M, Q): the long axis is last, where it is fast."""

    axes: list[Axis]
    weights: Value
    start: Size  # the level's first row of value
    points: Size


def lower_attention(b: Builder, op: Attention) -> Lowered:
    dtype = real_type(b, op.value, op.locations)
    batch, heads = (b.size((op.value, a), (op.locations, a)) for a in (0, 2))
    queries, points = (b.size((op.locations, a), (op.weights, a)) for a in (1, 4))
    depth, each = b.size((op.value, 3)), [1] * op.levels

    def by_level(tensor: Value, per_point: int) -> list[Value]:
        tensor = tensor.cast(dtype).reshape(batch, queries, heads, points * (op.levels * per_point))
        tensor = tensor.transpose(3, 0, 2, 1)
        return tensor.reshape(op.levels, points, per_point, batch * heads * queries).split(0, each)

    levels, shape = [], (points, batch * heads, queries)
    tensors = by_level(b.coordinates(op.locations), 2), by_level(b.pixels(op.weights), 1)
    for i, (locations, weights) in enumerate(zip(*tensors)):
        x, y = (coordinate.reshape(*shape) for coordinate in locations.split(2, [1, 1]))
        sizes = b.entry(op.shapes, 2 * i), b.entry(op.shapes, 2 * i + 1)
        axes = [Axis(size, c, cast(size, dtype), -0.5) for size, c in zip(sizes, (y, x))]
        levels.append(_Level(axes, weights.reshape(*shape), b.entry(op.starts, i), points))

    total, method = _attend(b, op.value, levels, batch, heads, queries)
    total = total.reshape(batch, heads, queries, depth).transpose(0, 2, 1, 3)
    total = total.reshape(batch, queries, heads * depth) if op.merge_heads else total
    return total.cast(op.value.dtype), method


def lower_attention_block(b: Builder, op: AttentionBlock) -> Lowered:
    dtype = real_type(b, op.value, *(level.grid for level in op.levels))
    batch, heads, queries = b.size((op.value, 0)), b.size((op.value, 2)), b.size((op.weights, 2))
    counts = [b.size((level.grid, 2)) for level in op.levels]
    run = batch * heads * queries
    weights = b.pixels(op.weights).cast(dtype).reshape(batch * heads, queries, sum(counts))

    levels: list[_Level] = []
    start: Size = 0
    for level, points, part in zip(op.levels, counts, weights.transpose(2, 0, 1).split(0, counts)):
        grid = b.coordinates(level.grid).cast(dtype).reshape(1, run, points * 2)
        x, y = grid.transpose(0, 2, 1).reshape(points, 2, run).split(1, [1, 1])
        height, width = b.entry(level.shape, 2), b.entry(level.shape, 3)
        axes = [
            Axis(s, c.reshape(points, batch * heads, queries), half, half - 0.5)
            for s, c in ((height, y), (width, x))
            for half in [cast(s, dtype) * 0.5]
        ]
        levels.append(_Level(axes, part, start, points))
        start = start + height * width

    total, method = _attend(b, op.value, levels, batch, heads, queries)
    return total.transpose(0, 2, 1).cast(op.value.dtype), method


def _attend(
    b: Builder, value: Tensor, levels: Sequence[_Level], batch: Size, heads: Size, queries: Size
) -> Lowered:
    """Return (N·M, Q, D). Pixel p of image n, head m is row (n·S + p)·M + m of the table."""
    length, depth, images = b.size((value, 1)), b.size((value, 3)), batch * heads
    itype, run = index_type(b.target, batch, length, heads), images * queries
    table = b.pixels(value).reshape(batch * length * heads, depth)
    first = b.arange(heads, itype).reshape(1, heads)
    if batch != 1:
        each = b.arange(batch, itype, stride(itype, length, heads)).reshape(batch, 1)
        first = each.expand(batch, heads) + first  # or onnx2tf loses a dynamic batch
    first = first.reshape(1, images, 1)

    reads = []  # (index, weight, P) for each corner of each level
    for level in levels:
        starts = first + cast(level.start * heads, itype)
        for tap in corners(level.axes, "linear", itype, starts, heads).taps:
            reads.append((tap.index, level.weights * tap.weight, level.points))

    per_query = known(depth) * sum(known(points) for *_, points in reads)
    tiles = tile(b.target, batch, heads * queries, per_query, MOST_TILES)
    # A tile's taps fit the cache and are read at once. Otherwise, a quarter of them at a time.
    groups = [reads] if len(tiles) > 1 else [reads[i::4] for i in range(min(4, len(reads)))]

    def weigh(group: Sequence[tuple[Value, Value, Size]]) -> Value:
        indices, weights, counts = zip(*group)
        taps = sum(counts)
        index, weight = (
            b.concat(parts, 0).reshape(1, taps, run).transpose(0, 2, 1)
            for parts in (indices, weights)
        )
        pairs = zip(
            index.reshape(run, taps).split(0, tiles), weight.reshape(run, 1, taps).split(0, tiles)
        )
        return b.concat([w @ table.gather(i).cast(w.dtype) for i, w in pairs], 0)

    total = add(weigh(group) for group in groups).reshape(images, queries, depth)
    return total, "row Gather, MatMul" + describe(tiles)
