"""A GridSample that reads a window around each centre, as the lookups of RAFT and its kin do.

    position = centre + constant steps, all of whole pixels

With dynamic sizes, the grid's scaling must cancel the sampler's at every size.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gsrewrite.model.tensors import FLOAT32, FLOAT64, FLOATS, Array, Dim, Symbolic, Tensor
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.patterns.expressions import OPERATIONS, Arithmetic, Expression, Leaf, select, sources
from gsrewrite.patterns.matcher import Match, Matcher, require
from gsrewrite.patterns.warp import Steps, Warp, as_match, traced

TITLE = "a window"
ROOTS = None
_MOST_CHANNELS = 8  # with more, rows of channels are the faster way to read
_WIDEST = 4096  # points in a window
_DEEPEST = 4  # nodes that compute a number from a size
# Two quotients of polynomials, as so few nodes give, are the same if they agree at so many sizes.
_SIZES = (*range(2, 64), 127, 640, 4001)


@dataclass(frozen=True)
class _Linear:
    """Σ factor·term + constant. The constant has the grid's axes."""

    terms: Mapping[Expression, float]
    constant: Array

    @property
    def number(self) -> float | None:
        return None if self.terms or self.constant.size > 1 else float(self.constant.item())

    def times(self, factor: float) -> "_Linear":
        return _Linear({x: f * factor for x, f in self.terms.items()}, self.constant * factor)

    def plus(self, other: "_Linear") -> "_Linear":
        terms = {
            x: self.terms.get(x, 0) + other.terms.get(x, 0) for x in {**self.terms, **other.terms}
        }
        return _Linear(terms, self.constant + other.constant)


def match(m: Matcher, root: int) -> Match:
    sampler, coordinates = traced(m, root)
    small = (x.tensor.stored() for x in sources(*coordinates) if isinstance(x, Leaf))
    require(
        m.inner and sampler.rank <= 3 and all(x is None or x.size <= 3 * _WIDEST for x in small),
        "it has no window",
    )
    sizes = sampler.image.dims[:1:-1]
    positions = [_in_pixels(m, sampler, x, size, _SIZES[-2]) for x, size in zip(coordinates, sizes)]
    along = [
        [a for a in range(x.constant.ndim) if np.ptp(x.constant, axis=a).any()] for x in positions
    ]
    spanned = [axis for axes in along for axis in axes]
    moving = {axis for x in positions for source in sources(*x.terms) for axis in source.axes}
    require(
        spanned
        and 0 not in spanned
        and any(x.terms for x in positions)
        and moving.isdisjoint(spanned),
        "it has no window",
    )

    m.suspects.add(root)
    require(
        sampler.mode == "linear" and sampler.padding != "reflection",
        "only linear mode with zeros or border is",
    )
    require(
        0 < (sampler.image.static(1) or 0) <= _MOST_CHANNELS, "it has too many channels to gain"
    )
    require(
        len(set(spanned)) == len(spanned) and max(map(len, along)) == 1,
        "its steps do not form a rectangle",
    )
    centres, window = [], []
    for coordinate, size, position, axes in zip(coordinates, sizes, positions, along):
        for other in _SIZES if isinstance(size, Symbolic) else ():
            same = _agree(position, _in_pixels(m, sampler, coordinate, size, other))
            require(same, "its steps in pixels depend on the image's size")
        line = np.moveaxis(position.constant, axes[0], 0) if axes else position.constant
        line = line.reshape(len(line), -1)[: None if axes else 1, 0]
        middle = float(line[len(line) // 2])
        steps = np.round(line - middle)
        require(np.allclose(line - middle, steps, 1e-6, 1e-5), "its steps are not whole pixels")
        centres.append(_expression(position.terms, middle))
        window.append(Steps(tuple(steps.astype(int).tolist()), *axes))
    reads = math.prod(len({*each.pixels, *(step + 1 for step in each.pixels)}) for each in window)
    points = math.prod(len(each.pixels) for each in window)
    require(reads < points * 2**sampler.rank, "its points share no pixels")
    return as_match(m, root, Warp(sampler, tuple(centres), tuple(window)))


def _in_pixels(
    m: Matcher, sampler: GridSample, coordinate: Expression, size: Dim, guess: int
) -> _Linear:
    """The position on an axis, which has the length `guess` if it is dynamic."""
    length, lengths = (
        size if isinstance(size, int) else guess,
        [s if isinstance(s, int) else -1 for s in sampler.grid.dims[:-1]],
    )

    def constant(value: float) -> _Linear:
        return _Linear({}, np.full([1] * len(lengths), value))

    def linear(x: Expression) -> _Linear:
        if isinstance(x, float):
            return constant(x)
        if isinstance(x, Leaf) and (stored := x.tensor.stored()) is not None:
            return _Linear({}, select(x, stored, lengths).astype(float))
        if (
            isinstance(x, Leaf)
            and not x.axes
            and (number := _number(m, x.tensor, size, length)) is not None
        ):
            return constant(number)
        if isinstance(x, Arithmetic):
            left, right = linear(x.left), linear(x.right)
            if x.op_type in ("Add", "Sub"):
                return left.plus(right.times(1 if x.op_type == "Add" else -1))
            if right.number:
                return left.times(OPERATIONS[x.op_type](1, right.number))
            if left.number and x.op_type == "Mul":
                return right.times(left.number)
        return _Linear({x: 1}, constant(0).constant)

    position = (
        linear(coordinate).times((length - sampler.aligned) / 2).plus(constant((length - 1) / 2))
    )
    require(
        np.isfinite([*position.terms.values(), *position.constant.flat]).all(), "it is not finite"
    )
    return position


def _number(
    m: Matcher, tensor: Tensor | None, size: Dim, length: int, depth: int = 0
) -> float | None:
    """The one entry of a tensor that follows from `size` alone, when that is `length`."""
    if tensor is None or tensor.shape is None or set(tensor.dims) - {1} or depth > _DEEPEST:
        return None
    entry = None if tensor.content is None else tensor.content.item()
    if entry == size or isinstance(entry, int | float):
        return float(length if entry == size else entry or 0)
    if (op_type := m.peek(tensor)) is None:
        return None
    node = m.node(m.scope.producers[tensor.name])
    if op_type in ("Reshape", "Squeeze", "Unsqueeze") or (
        op_type == "Cast" and tensor.dtype in (FLOAT32, FLOAT64)
    ):
        return _number(m, node.input(0), size, length, depth + 1)
    if (
        op_type not in OPERATIONS
        or len(node.inputs) != 2
        or (op_type == "Div" and tensor.dtype not in FLOATS)
    ):
        return None
    left, right = (_number(m, x, size, length, depth + 1) for x in node.inputs)
    return None if left is None or not right else float(OPERATIONS[op_type](left, right))


def _agree(a: _Linear, b: _Linear) -> bool:
    if a.terms.keys() != b.terms.keys() or a.constant.shape != b.constant.shape:
        return False
    factors = np.allclose([a.terms[x] for x in a.terms], [b.terms[x] for x in a.terms], 1e-9, 0)
    return factors and np.allclose(a.constant, b.constant, 0, 1e-6)


def _expression(terms: Mapping[Expression, float], constant: float) -> Expression:
    total: Expression = round(constant, 9)
    for term, factor in terms.items():
        total = Arithmetic("Add", Arithmetic("Mul", term, float(np.float32(factor))), total)
    return total
