"""The tensor that a Gather reads, and the place of each pixel in it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gsrewrite.emit.graph import Operand, Size, Value, multiply, number
from gsrewrite.emit.layout import Labelled, combine, join, label
from gsrewrite.model.tensors import FLOATS, INT32
from gsrewrite.sampling.float16 import EXACT
from gsrewrite.sampling.spec import Axes, Sampling


@dataclass(frozen=True)
class Table:
    """On each level, a pixel lies along s at start + Σ its coordinates times their strides."""

    entries: Labelled  # n, h, c, s, and q for the corners that are packed into a row
    starts: tuple[Size, ...]
    strides: tuple[tuple[Size, ...], ...]

    @property
    def row(self) -> str:
        """The axes that one index reads together."""
        return self.entries.order.partition("s")[2].replace("h", "")

    def step(self, letter: str) -> Size:
        """By how much an index grows from one entry of this axis to the next."""
        return self.entries["".join(x for x in self.entries.around(letter)[2] if x not in self.row)]


def plain(s: Sampling) -> Table:
    strides = (_strides([axis.size for axis in level.axes]) for level in s.levels)
    return Table(s.image, tuple(level.start for level in s.levels), tuple(strides))


def with_margin(s: Sampling, width: int, packed: Sequence[Sequence[int]] = ()) -> Table:
    """A copy with zeros around each level, so that a tap outside needs no mask.

    `packed` has steps for the first few axes. Each row then holds the pixels at all those steps.
    """
    parts, starts, strides = [], [], []
    length: Size = 0
    before, _, after = s.image.around("s")
    inner = [] if s.image[after] == 1 else [s.image[after]]
    for level in s.levels:
        pixels = s.image.cast(s.dtype).slice("s", level.start, level.pixels)
        padded = pixels.arrange(before, "s", after).reshape(s.image[before], *level.sizes, *inner)
        padded = padded.pad([0, *[width] * s.rank, *[0] * len(inner)])
        sizes = [axis.size + 2 * width for axis in level.axes]
        part = Labelled(padded, {**s.image.sizes, "s": multiply(sizes)})
        strides.append(_strides(sizes))
        starts.append(length + width * sum(strides[-1]))
        if packed:
            moves = distances(packed, strides[-1])
            part = _pack(part, [move - moves[0] for move in moves])
            starts[-1] += moves[0]
        parts.append(part)
        length += part["s"]
    return Table(join(parts, "s", length), tuple(starts), tuple(strides))


def _pack(image: Labelled, moves: Sequence[Size]) -> Labelled:
    """Shifted copies, stacked where that is cheap: beside channels that are last, or else first."""
    b, count = image.value.builder, len(moves)
    copies = [image.slice("s", move, image["s"] - moves[-1]) for move in moves]
    sizes = copies[0].sizes
    if image.order.endswith("c"):
        rest = "".join(sizes).replace("c", "")
        stacked = b.concat([copy.arrange(rest, "c") for copy in copies], 1)
        return Labelled(stacked, {**{x: sizes[x] for x in rest}, "q": count, "c": sizes["c"]})
    stacked = b.concat([copy.along("s") for copy in copies], 0)
    return Labelled(stacked, {"q": count, **sizes})


def with_zero_entry(table: Table, dtype: int) -> Table:
    """A copy with a pixel of zeros before all others, which the index 0 reads."""
    entries = table.entries.cast(dtype)
    shape = [entries[axes] if axes != "s" else 1 for axes in entries.around("s")]
    zero = Labelled(entries.value.builder.zeros(shape, dtype), {**entries.sizes, "s": 1})
    starts = tuple(start + 1 for start in table.starts)
    return Table(join([zero, entries], "s", entries["s"] + 1), starts, table.strides)


def as_rows(table: Table) -> Table:
    """Channels last, so that an index reads all of them."""
    entries = table.entries
    if set("qc") & set(entries.order) <= set(table.row):
        return table
    return replace(table, entries=entries.ordered("nhsqc"))


def distances(steps: Sequence[Sequence[int]], strides: Sequence[Size]) -> list[Size]:
    """From a pixel to those at these steps on each axis, with x varying fastest."""
    moves = [[step * stride for step in each] for each, stride in zip(steps, strides)]
    return [sum(move) for move in itertools.product(*reversed(moves))]


def _strides(sizes: Sequence[Size]) -> tuple[Size, ...]:
    """An axis of size 1 has no share in an index."""
    return tuple(0 if size == 1 else multiply(sizes[:axis]) for axis, size in enumerate(sizes))


def axis_offsets(
    s: Sampling,
    table: Table,
    axes: Axes,
    pixel: Value,
    dtype: int,
    beyond: tuple[int, int] = (0, 0),
) -> tuple[Value, Operand]:
    """Each axis's part of the index, and what to add to their sum, as (1, 1, terms, 1).

    The pixels lie at most so far `beyond` the first and the last. Where float16 would not hold
    their numbers, they are clipped again as integers, so that no index is ever out of range.
    """
    step = table.step("s")
    strides = s.per_level([[number(x * step, dtype) for x in row] for row in table.strides], dtype)
    start = s.per_level([[number(x * step, dtype)] for x in table.starts], dtype)
    first, index = axes.first, pixel.cast(dtype)
    if isinstance(first, Value) or isinstance(strides, Value):
        index, first = index - (first.cast(dtype) if isinstance(first, Value) else first), 0
    else:
        start = start - (first * strides).sum(1, keepdims=True)  # type: ignore[union-attr]
    ends: list[Any] = [axes.first, axes.last]
    exact = (
        not isinstance(ends[1], Value)
        and max(np.max(np.abs(x)) for x in ends) + max(beyond) <= EXACT
    )
    if not exact and dtype not in FLOATS:
        index = index.at_least(first - beyond[0]).at_most(s.sizes(dtype) + (first - 1 + beyond[1]))
    return index * strides, start


def first_indices(table: Table, dtype: int) -> Labelled:
    """Where each image (i) begins."""
    entries, b = table.entries, table.entries.value.builder

    def along(letter: str) -> Value:
        count = entries[letter]
        return b.arange(count, dtype) * (number(table.step(letter), dtype) if count != 1 else 1)

    batch, heads = entries["n"], entries["h"]
    first = along("n").reshape(batch, 1) + along("h").reshape(1, heads)
    return label(first, i=batch * heads)


def read(table: Table, index: Labelled) -> Labelled:
    """The pixels at these indices, in all channels."""
    entries, b = table.entries, index.value.builder
    row = {letter: entries[letter] for letter in table.row}
    if "c" in row or entries["c"] == 1:
        rest = "".join(x for x in entries.order if x not in row)
        rows = entries.arrange(rest, table.row) if row else entries.arrange(rest)
        found = rows.gather(_as_integers(index.arrange(*_two_axes(index))))
        return Labelled(found, {**index.sizes, **row})
    if entries.order == "cs":
        found = entries.arrange("c", "s").gather(_as_integers(index.arrange(*_two_axes(index))), 1)
        return Labelled(found, {"c": entries["c"], **index.sizes})
    dtype = index.value.dtype
    channels = label(b.arange(entries["c"], dtype) * number(table.step("c"), dtype), c=entries["c"])
    index = combine(Value.__add__, index, channels, "".join(index.sizes).replace("i", "ic"))
    return Labelled(entries.arrange(entries.order).gather(_as_integers(index.value)), index.sizes)


def _as_integers(index: Value) -> Value:
    """Where a target has no integer arithmetic, an index stays a float until it is read."""
    return index.cast(INT32) if index.dtype in FLOATS else index


def _two_axes(index: Labelled) -> tuple[str, str]:
    """The corners and terms, and the points: the shape in which the pixels are weighed."""
    letters = "".join(index.sizes)
    cut = letters.index("i") or letters.index("p") + 1
    return letters[:cut], letters[cut:]
