"""A coordinate in pixels, as a sum of run-time terms and a constant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from gsrewrite.model.inference.symbolic import difference
from gsrewrite.model.tensors import FLOATS, Array, Dim, Symbolic, Tensor
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.patterns.expressions import OPERATIONS, Arithmetic, Expression, Leaf, select
from gsrewrite.patterns.matcher import RESHAPES, Matcher, require

_DEEPEST = 6  # nodes that compute a number from a size
# Two quotients of polynomials, as so few nodes give, are the same if they agree at so many sizes.
_LENGTHS = np.array([640, *range(2, 64), 127, 4001], float)


@dataclass(frozen=True)
class Linear:
    """Σ factor·term + constant. The constant has the grid's axes."""

    terms: Mapping[Expression, float]
    constant: Array

    @property
    def number(self) -> float | None:
        return None if self.terms or self.constant.size > 1 else float(self.constant.item())

    def times(self, factor: float) -> "Linear":
        return Linear({x: f * factor for x, f in self.terms.items()}, self.constant * factor)

    def plus(self, other: "Linear") -> "Linear":
        both = {**self.terms, **other.terms}
        terms = {x: self.terms.get(x, 0) + other.terms.get(x, 0) for x in both}
        return Linear(terms, self.constant + other.constant)

    def equals(self, other: "Linear") -> bool:
        if self.terms.keys() != other.terms.keys() or self.constant.shape != other.constant.shape:
            return False
        factors = all(abs(f - other.terms[x]) <= 1e-9 * abs(f) for x, f in self.terms.items())
        return factors and bool(abs(self.constant - other.constant).max() <= 1e-6)

    def expression(self) -> Expression:
        """For a constant that is one number."""
        total: Expression = round(float(self.constant.item()), 9)
        for term, factor in self.terms.items():
            total = Arithmetic("Add", Arithmetic("Mul", term, float(np.float32(factor))), total)
        return total


def compact(array: Array) -> Array:
    """Shrink to 1 each axis along which the entries only repeat."""
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array


def in_pixels(
    m: Matcher,
    coordinate: Expression,
    dims: Sequence[Dim],
    sampler: GridSample,
    axis: int,
    tables: bool = True,
) -> Iterator[Linear]:
    """Unnormalize a coordinate for an axis of the image, at many lengths if that is dynamic.

    Without `tables`, a stored tensor that varies is a term, so the constant is one number.
    """
    static = sampler.image.static(axis)
    lengths = _LENGTHS if static is None else np.array([static], float)

    def constant(value: float) -> Linear:
        return Linear({}, np.full([1] * len(dims), value, float))

    @cache
    def known(leaf: Leaf) -> list[Linear]:
        """The leaf at each length, or nothing if it is known only at run time."""
        if (stored := leaf.tensor.stored()) is not None:
            entries = compact(select(leaf, stored, dims)).astype(float)
            return [Linear({}, entries)] * len(lengths) if tables or entries.size == 1 else []
        entry = sum(place for place in leaf.places if isinstance(place, int))
        number = None if leaf.axes else _number(m, leaf.tensor, entry, sampler.image.dims[axis])
        return [] if number is None else [*map(constant, np.resize(number, len(lengths)))]

    def linear(x: Expression, trial: int) -> Linear:
        if isinstance(x, float):
            return constant(x)
        if isinstance(x, Leaf) and known(x):
            return known(x)[trial]
        if isinstance(x, Arithmetic):
            left, right = linear(x.left, trial), linear(x.right, trial)
            apply = OPERATIONS[x.op_type]
            if not left.terms and not right.terms:
                return Linear({}, apply(left.constant, right.constant))
            if x.op_type in ("Add", "Sub"):
                return left.plus(right.times(apply(0, 1)))
            if right.number or (right.number == 0 and x.op_type == "Mul"):
                return left.times(apply(1, right.number))
            if left.number is not None and x.op_type == "Mul":
                return right.times(left.number)
        return Linear({x: 1}, constant(0).constant)

    for trial, length in enumerate(lengths.tolist()):
        with np.errstate(all="ignore"):
            x = linear(coordinate, trial).times((length - sampler.aligned) / 2)
        finite = np.isfinite([*x.terms.values()]).all() and np.isfinite(x.constant).all()
        require(finite, "its grid is not finite")
        yield Linear(x.terms, compact(x.constant + (length - 1) / 2))


def _number(
    m: Matcher, tensor: Tensor | None, entry: int, size: Dim, depth: int = 0
) -> Array | None:
    """An entry of a vector with `size` at each of `_LENGTHS`, if it follows from that alone."""
    if tensor is None or depth > _DEEPEST or not (length := _vector_length(tensor)):
        return None
    entry = entry if length > 1 else 0  # it is broadcast
    content = None if tensor.content is None else tensor.content.ravel().tolist()[entry]
    if isinstance(content, int | float):
        return np.array(content, float)
    if isinstance(content, Symbolic) and (more := difference(content, size)) is not None:
        return np.asarray(_LENGTHS + more)
    if (op_type := m.peek(tensor)) is None:
        return None
    inputs, real = m.producer(tensor).inputs, tensor.dtype in FLOATS
    if op_type == "Concat" and [x and _vector_length(x) for x in inputs] == [1] * length:
        return _number(m, inputs[entry], 0, size, depth + 1)
    if inputs and (op_type in RESHAPES or (op_type in ("Cast", "Reciprocal") and real)):
        x = _number(m, inputs[0], entry, size, depth + 1)
        return 1 / x if x is not None and op_type == "Reciprocal" else x
    if op_type not in OPERATIONS or len(inputs) != 2 or (op_type == "Div" and not real):
        return None
    left, right = (_number(m, x, entry, size, depth + 1) for x in inputs)
    return None if left is None or right is None else np.asarray(OPERATIONS[op_type](left, right))


def _vector_length(tensor: Tensor) -> int | None:
    """The number of entries, if the shape is static and at most one axis is longer than 1."""
    first, *others = [size for size in tensor.shape or () if size != 1] or [1]
    return first if tensor.shape is not None and isinstance(first, int) and not others else None
