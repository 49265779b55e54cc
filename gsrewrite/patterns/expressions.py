"""A grid as one expression for each coordinate. The grid's axes are numbered: 0 is the batch."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsrewrite.model.tensors import Array, Dim, Tensor

# Where a tensor is read on one of its axes: at a fixed index, or along some of the grid's axes.
# Several leading axes may hold the batch together.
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


OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
}


def select(leaf: Leaf, array: Array, sizes: Sequence[Dim]) -> Array:
    """The leaf's entries, with the grid's axes. `sizes` matter where one axis holds several."""
    index = (place if isinstance(place, int) else slice(None) for place in leaf.places)
    picked = array[(*index, ...)]
    runs = zip((place for place in leaf.places if isinstance(place, tuple)), picked.shape)
    static = [size if isinstance(size, int) else -1 for size in sizes]
    lengths: dict[int, int] = {}
    for run, length in runs:
        for axis in run:
            lengths[axis] = lengths.get(axis, 1) * (static[axis] if len(run) > 1 else length)
    ordered = picked.reshape([*lengths.values()]).transpose(np.argsort([*lengths]).tolist())
    return np.expand_dims(ordered, [axis for axis in range(len(sizes)) if axis not in lengths])
