"""Weighted sums of samples from several levels of one channels-last tensor.

The caller's weights are folded into the taps' weights, and a tap outside its level gets weight 0,
so the values must be finite.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from gsrewrite.emit import quirks
from gsrewrite.emit.builder import Builder, Size, Value, add, cast, stride
from gsrewrite.model.tensors import Tensor
from gsrewrite.sampling import Lowered
from gsrewrite.sampling.forms import rows
from gsrewrite.sampling.precision import index_type
from gsrewrite.sampling.taps import Axis, corners
from gsrewrite.sampling.tiles import describe, known, tile

MOST_TILES = 128  # of two nodes each


@dataclass(frozen=True)
class Level:
    """Coordinates and weights are (P, N·M, Q): the long axis is last, where it is fast."""

    axes: list[Axis]
    weights: Value
    start: Size  # the level's first row of value
    points: Size


def attend(
    b: Builder, value: Tensor, levels: Sequence[Level], batch: Size, heads: Size, queries: Size
) -> Lowered:
    """Return (N·M, Q, D). Pixel p of image n, head m is row (n·S + p)·M + m of the table."""
    length, depth, images = b.size((value, 1)), b.size((value, 3)), batch * heads
    itype, run = index_type(b.profile, batch, length, heads), images * queries
    table = b.pixels(value).reshape(batch * length * heads, depth)
    first = b.arange(heads, itype).reshape(1, heads)
    if batch != 1:
        each = b.arange(batch, itype, stride(itype, length, heads)).reshape(batch, 1)
        first = quirks.outer_sum(each, first, batch, heads)
    first = first.reshape(1, images, 1)

    reads = []  # (index, weight, P) for each corner of each level
    for level in levels:
        starts = first + cast(level.start * heads, itype)
        for tap in corners(level.axes, "linear", itype, starts, heads).taps:
            reads.append((tap.index, level.weights * tap.weight, level.points))

    per_query = known(depth) * sum(known(points) for *_, points in reads)
    tiles = tile(b.profile.tuning, batch, heads * queries, per_query, MOST_TILES)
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
        return b.concat([rows.weighted_sum(table, i, w) for i, w in pairs], 0)

    total = add(weigh(group) for group in groups).reshape(images, queries, depth)
    return Lowered(total, "row Gather, MatMul" + describe(tiles))
