"""A coordinate in pixels, as a sum of run-time terms and a constant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gsrewrite.model.tensors import FLOATS, Array, Dim, Tensor
from gsrewrite.patterns.expressions import OPERATIONS, Arithmetic, Expression, Leaf, select
from gsrewrite.patterns.matcher import RESHAPES, Matcher, require

_DEEPEST = 6  # nodes that compute a number from a size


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
    size: Dim,
    length: int,
    aligned: bool,
    tables: bool = True,
) -> Linear:
    """Unnormalize a coordinate for an image axis of `size`, taken as `length` if it is dynamic.

    Without `tables`, a stored tensor that varies is a term, so the constant is one number.
    """
    length = size if isinstance(size, int) else length

    def constant(value: float) -> Linear:
        return Linear({}, np.full([1] * len(dims), value, float))

    def linear(x: Expression) -> Linear:
        if isinstance(x, float):
            return constant(x)
        if isinstance(x, Leaf) and (stored := x.tensor.stored()) is not None:
            entries = compact(select(x, stored, dims))
            if tables or entries.size == 1:
                return Linear({}, entries.astype(float))
        elif isinstance(x, Leaf) and not x.axes:
            entry = sum(place for place in x.places if isinstance(place, int))
            if (number := _number(m, x.tensor, entry, {size: length})) is not None:
                return constant(number)
        elif isinstance(x, Arithmetic):
            left, right, apply = linear(x.left), linear(x.right), OPERATIONS[x.op_type]
            if not left.terms and not right.terms:
                return Linear({}, apply(left.constant, right.constant))
            if x.op_type in ("Add", "Sub"):
                return left.plus(right.times(apply(0, 1)))
            if right.number:
                return left.times(apply(1, right.number))
            if left.number and x.op_type == "Mul":
                return right.times(left.number)
        return Linear({x: 1}, constant(0).constant)

    with np.errstate(all="ignore"):
        position = linear(coordinate).times((length - aligned) / 2).plus(constant((length - 1) / 2))
    finite = np.isfinite([*position.terms.values()]).all() and np.isfinite(position.constant).all()
    require(finite, "its grid is not finite")
    return Linear(position.terms, compact(position.constant))


def _number(
    m: Matcher, tensor: Tensor | None, entry: int, sizes: Mapping[Dim, int], depth: int = 0
) -> float | None:
    """An entry of a vector, if it follows from constants and these sizes alone."""
    if tensor is None or tensor.shape is None or depth > _DEEPEST:
        return None
    if not (length := _vector_length(tensor)):
        return None
    entry = entry if length > 1 else 0  # it is broadcast
    content = None if tensor.content is None else tensor.content.ravel().tolist()[entry]
    if isinstance(content := sizes.get(content, content), int | float):  # type: ignore[arg-type]
        return float(content)
    if (op_type := m.peek(tensor)) is None:
        return None
    inputs, real = m.producer(tensor).inputs, tensor.dtype in FLOATS
    if op_type == "Concat" and [x and _vector_length(x) for x in inputs] == [1] * length:
        return _number(m, inputs[entry], 0, sizes, depth + 1)
    if inputs and (op_type in RESHAPES or (op_type in ("Cast", "Reciprocal") and real)):
        x = _number(m, inputs[0], entry, sizes, depth + 1)
        return x if op_type != "Reciprocal" else 1 / x if x else None
    if op_type not in OPERATIONS or len(inputs) != 2 or (op_type == "Div" and not real):
        return None
    left, right = (_number(m, x, entry, sizes, depth + 1) for x in inputs)
    return None if left is None or not right else float(OPERATIONS[op_type](left, right))


def _vector_length(tensor: Tensor) -> int | None:
    """The number of entries, if the shape is static and at most one axis is longer than 1."""
    first, *others = [size for size in tensor.shape or () if size != 1] or [1]
    return first if tensor.shape is not None and isinstance(first, int) and not others else None
