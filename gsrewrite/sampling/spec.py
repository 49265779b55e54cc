"""Read an image at some points and sum with weights: what every lowering asks for.

    y[n, h, p, c] = Σ over g of  weight[n, h, p, g] · X[n, h, c](coordinates[n, h, p, g])

The letters name axes throughout: n the batch, h heads or groups that have an image each, c the
channels, s an image's pixels, p the points, g the terms of a point, and r its coordinates. Inside a
form, i stands for n and h together, and k for the corners of a point.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gsrewrite.emit.graph import Builder, Operand, Size, Value, multiply, number, static_product
from gsrewrite.emit.layout import Labelled, label

Mode = Literal["linear", "nearest", "cubic"]
Padding = Literal["zeros", "border", "reflection"]
WINDOW_AXES = "xyz"


@dataclass(frozen=True)
class Axis:
    """An axis of an image, which is read at coordinate·scale + shift."""

    size: Size
    scale: float = 1
    shift: float = 0


@dataclass(frozen=True)
class Level:
    """One of the images that lie end to end along s."""

    axes: tuple[Axis, ...]  # innermost first, as coordinates are: x, y, z
    terms: Size = 1  # how many of a point's terms read it
    start: Size = 0

    @property
    def sizes(self) -> list[Size]:
        """Outermost first, as in a shape."""
        return [axis.size for axis in reversed(self.axes)]

    @property
    def pixels(self) -> Size:
        pixels: Size = multiply(self.sizes)
        return pixels


@dataclass(frozen=True)
class Merge:
    """Turns each run of `count` points into one, while they are still in the cache."""

    count: int
    channels: Size  # of the result
    combine: Callable[[Value, Size], Value]  # (runs, count·C) and runs -> (runs, channels)

    def apply(self, samples: Labelled) -> Labelled:
        images, points = samples["i"], samples["p"] // self.count
        rows = samples.arrange("ip", "c").reshape(images * points, samples["c"] * self.count)
        return label(self.combine(rows, images * points), i=images, p=points, c=self.channels)


@dataclass(frozen=True)
class Sampling:
    image: Labelled  # n, h, c, s
    levels: tuple[Level, ...]
    coordinates: Labelled  # n, h, p, g, r
    dtype: int  # of the result
    mode: Mode = "linear"
    padding: Padding = "zeros"
    normalized: bool = False  # an image spans [-1, 1], as for GridSample; otherwise it has pixels
    aligned: bool = False  # align_corners: ±1 are the edge pixels' centres, not their outer edges
    weights: Labelled | None = None  # n, h, p, g
    # For each axis, whole pixels to add to each position. The result then has the axes x, y and z
    # too, and keeps the levels apart on its axis g.
    window: tuple[tuple[int, ...], ...] = ()
    merge: Merge | None = None
    usual_points: int = 0  # where their number is dynamic, how many to expect
    stacked: bool = False  # a batch of images lies along the outermost axis, one below another
    columns: Size | None = None  # the result is an image (C, rows, columns) of so many

    @property
    def builder(self) -> Builder:
        return self.image.value.builder

    @property
    def rank(self) -> int:
        return len(self.levels[0].axes)

    @property
    def terms(self) -> Size:
        return sum(level.terms for level in self.levels)

    def per_level(self, rows: Sequence[Sequence[Operand]], dtype: int) -> Operand:
        """From a row for each level to (1, row, terms, 1), which broadcasts over the points."""
        b, width = self.builder, len(rows[0])
        counts = [level.terms for level in self.levels] if len(rows) > 1 else [1]
        if static_product(*counts):
            terms = [row for row, count in zip(rows, counts) for _ in range(static_product(count))]
            entries = [entry for column in zip(*terms) for entry in column]
            return b.table(entries, (1, width, len(terms), 1), dtype)
        parts = (b.vector(row, dtype).reshape(1, width, 1, 1) for row in rows)
        return b.concat([part.expand(1, width, count, 1) for part, count in zip(parts, counts)], 2)

    def per_axis(self, entry: Callable[[Axis], Operand], dtype: int) -> Operand:
        return self.per_level([list(map(entry, level.axes)) for level in self.levels], dtype)

    def sizes(self, dtype: int) -> Operand:
        return self.per_axis(lambda axis: number(axis.size, dtype), dtype)


Sample = Callable[[Sampling], Labelled]  # gives the axes n, h, p and c


@dataclass(frozen=True)
class Axes:
    """All axes of a Sampling together, each field as (1, axes, terms, 1).

    A position is (coordinate + lead)·scale + shift. The pixels have the numbers `first` to `last`.
    """

    size: Operand
    scale: Operand
    shift: Operand
    aligned: bool = False
    lead: float = 0
    first: Operand = 0

    @property
    def last(self) -> Operand:
        return self.size + (self.first - 1)

    def numbered_from(self, first: Operand) -> "Axes":
        return Axes(self.size, self.scale, self.shift + first, self.aligned, self.lead, first)


def along_taps(numbers: Sequence[float]) -> Operand:
    return np.reshape(numbers, (-1, 1, 1, 1))


def unnormalize(size: Any, scale: Any, shift: Any, aligned: bool) -> tuple[Any, Any]:
    """From the scale and shift that give a coordinate in [-1, 1] to those that give pixels."""
    half, middle = (size - int(aligned)) * 0.5, (size - 1) * 0.5
    is_shifted = isinstance(shift, Value) or np.any(shift)
    return half * scale, half * shift + middle if is_shifted else middle


def normalize(size: Any, scale: Any, shift: Any, aligned: bool) -> tuple[Any, Any]:
    """The reverse. An aligned axis of one pixel takes any coordinate for that pixel."""
    span = size - int(aligned)
    span = span.at_least(1) if isinstance(span, Value) else max(span, 1)
    return scale * 2 / span, (shift * 2 + 1 - size) / span
