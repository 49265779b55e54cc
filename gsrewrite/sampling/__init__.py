"""Read an image at pixel positions and sum with weights: the core of every lowering.

    y[n, h, p, c] = Σ over g of  weight[n, h, p, g] · X[n, h, c](position[n, h, p, g])

The letters name axes throughout: n the batch, h heads or groups that have an image each, c the
channels, s an image's pixels, p the points, g the terms of a point, and r its coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import Labelled, label
from gsrewrite.emit.value import Operand, Size, Value, cast, known, multiply, quotient

Mode = Literal["linear", "nearest", "cubic"]
Padding = Literal["zeros", "border", "reflection"]
TAPS: dict[Mode, int] = {
    "nearest": 1,
    "linear": 2,
    "cubic": 4,
}  # pixels that a point reads per axis


@dataclass(frozen=True)
class Axis:
    """An axis of an image, read at the pixel position coordinate·scale + shift."""

    size: Size
    scale: Operand = 1
    shift: Operand = 0
    lead: float = 0  # is added to the coordinate first, where the order decides ties

    @classmethod
    def of_grid(
        cls, size: Size, aligned: bool, dtype: int, scale: float = 1, shift: float = 0
    ) -> "Axis":
        """-1 and 1 are the centres of the edge pixels if aligned, else their outer edges."""
        middle = cast(size - 1, dtype) * 0.5
        half = middle if aligned else cast(size, dtype) * 0.5
        return cls(size, half * scale, middle + half * shift if shift else middle)

    def in_grid_units(self, aligned: bool, dtype: int) -> "Axis":
        """The scale and shift that give GridSample's coordinate, in place of the position."""
        span = cast(self.size - int(aligned), dtype)
        span = span.at_least(1) if isinstance(span, Value) else max(span, 1)
        shift = self.shift + self.lead * self.scale - cast(self.size - 1, dtype) * 0.5
        return Axis(self.size, self.scale * 2 / span, shift * 2 / span)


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

    def apply(self, rows: Value, images: Size, points: Size, channels: Size) -> Value:
        runs = quotient(points, self.count)
        merged = self.combine(rows.reshape(images * runs, channels * self.count), images * runs)
        return merged.reshape(images, runs, self.channels)

    def result(self, rows: Value, s: "Sampling") -> Labelled:
        at = s.coordinates
        return label(rows, n=at["n"], h=at["h"], p=quotient(at["p"], self.count), c=self.channels)


@dataclass(frozen=True)
class Sampling:
    """With more than one term, a tap outside is read and given weight 0, so X must be finite."""

    image: Labelled  # n, h, c, s
    levels: tuple[Level, ...]
    coordinates: Labelled  # n, h, p, g, r
    dtype: int  # of the result
    mode: Mode = "linear"
    padding: Padding | Literal["margin"] = "zeros"  # margin: X has zeros around it that taps fit in
    aligned: bool = False  # reflection is about the edge pixels' centres, not their outer edges
    weights: Labelled | None = None  # n, h, p, g
    merge: Merge | None = None
    usual_points: int = 0  # where their number is dynamic, how many to cut tiles for
    columns: Size | None = None  # the points lie in rows of so many, which an NPU had best keep

    @property
    def builder(self) -> Builder:
        return self.image.value.builder

    @property
    def rank(self) -> int:
        return len(self.levels[0].axes)

    @property
    def reads(self) -> int:
        """The pixels that one point reads, with a dynamic number of terms taken as 1."""
        terms = known(self.coordinates["g"]) or 1
        return terms * int(TAPS[self.mode] ** self.rank)


class Samples(NamedTuple):
    result: Labelled  # n, h, p, c
    method: str
    merged: bool = False  # the form has applied the merge itself


class Lowered(NamedTuple):
    value: Value
    method: str  # in words, for the report
