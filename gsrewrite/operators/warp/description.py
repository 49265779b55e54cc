"""A grid as one expression for each coordinate. The grid's axes are numbered: 0 is the batch."""

from collections.abc import Iterator
from dataclasses import dataclass

from gsrewrite.model.tensors import Tensor
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.operators.record import Description

# Where a tensor is read on one of its axes: at a fixed index, or along some of the grid's axes.
Place = int | tuple[int, ...]


@dataclass(frozen=True)
class Leaf:
    tensor: Tensor
    places: tuple[Place, ...]

    @property
    def axes(self) -> list[int]:
        """The grid's axes along which it varies, in its own order."""
        return [axis for place in self.places if isinstance(place, tuple) for axis in place]


@dataclass(frozen=True)
class Centres:
    """Each pixel's centre in [-1, 1] along one axis, whose length is an entry of `size`."""

    size: Tensor
    entry: int
    axis: int
    aligned: bool

    @property
    def axes(self) -> list[int]:
        return [self.axis]


@dataclass(frozen=True)
class Arithmetic:
    op_type: str  # Add, Sub, Mul or Div
    left: "Expression"
    right: "Expression"


Expression = float | Leaf | Centres | Arithmetic


def sources(*expressions: Expression) -> Iterator[Leaf | Centres]:
    for each in expressions:
        if isinstance(each, Arithmetic):
            yield from sources(each.left, each.right)
        elif not isinstance(each, float):
            yield each


@dataclass(frozen=True)
class Steps:
    """How many whole pixels a window's points lie from its centre, on one axis of the image."""

    pixels: tuple[int, ...] = (0,)
    axis: int | None = None  # of the grid, along which they lie


@dataclass(frozen=True)
class Warp(Description):
    """The sampler, with expressions for its grid, or for its window's centre in pixels."""

    sampler: GridSample
    coordinates: tuple[Expression, ...]  # x, y, z
    window: tuple[Steps, ...] = ()
    inlines: bool = False  # the grid is a constant that goes, and its pixels are worked out at once

    @property
    def result(self) -> Tensor:
        return self.sampler.result

    @property
    def rounds(self) -> bool:
        return self.sampler.rounds

    def __str__(self) -> str:
        return str(self.sampler)
