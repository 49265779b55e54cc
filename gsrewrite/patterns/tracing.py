"""Trace one coordinate of a grid back through the nodes that only move it, and through arithmetic.

A trace asks for a tensor at some places, and hands the question on to the node's inputs. Where a
step is not proven, that tensor is a leaf, so every trace is right however far it gets.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import FLOAT32, FLOAT64, FLOATS, Dim, Symbolic, Tensor, product
from gsrewrite.operators.affine_grid import AffineGrid
from gsrewrite.patterns.expressions import (
    OPERATIONS,
    Arithmetic,
    Centres,
    Expression,
    Leaf,
    Place,
    select,
)
from gsrewrite.patterns.matcher import RESHAPES, Matcher

Places = tuple[Place, ...]
MOST_NODES = 96  # in one trace, which also bounds its recursion


@dataclass
class Tracer:
    """A warp replays the arithmetic that is traced, and a window only analyses it."""

    matcher: Matcher
    sizes: Sequence[Dim]  # of the grid's axes
    rules: "Mapping[str, Rule]"
    purpose: Literal["warp", "window", "indices"] = "warp"
    visited: int = 0
    broadcasts: set[tuple[Place, Dim]] = field(default_factory=set)  # dynamic ones, passed through

    def trace(self, tensor: Tensor | None, places: Sequence[Place]) -> Expression | None:
        """None if the tensor's shape is not known to fit the places."""
        if tensor is None or tensor.rank != len(places) or 0 in tensor.dims:
            return None
        places = tuple(0 if size == 1 else place for size, place in zip(tensor.dims, places))
        for axis, place in enumerate(places):
            if isinstance(place, int) and not 0 <= place < (tensor.static(axis) or 0):
                return None
        leaf, index = Leaf(tensor, places), self.matcher.scope.producers.get(tensor.name)
        if (stored := tensor.stored()) is not None:
            entries = select(leaf, stored, self.sizes)
            return float(entries.flat[0]) if (entries == entries.flat[0]).all() else leaf
        self.visited += 1
        if index is None or tensor.quantization_scale is not None or self.visited > MOST_NODES:
            return leaf
        before, node = set(self.matcher.inner), self.matcher.node(index)
        fill = self.matcher.fill(tensor)
        if fill is not None and self.may_broadcast((), tensor, places):
            found: Expression | None = fill
        elif isinstance(affine := self.matcher.samplers.get(index), AffineGrid):
            found = _affine(self, affine, places)
        else:
            rule = self.rules.get(self.matcher.peek(tensor) or "")
            found = rule(self, node, tensor, places) if rule and node.input(0) else None
        if found is None:
            self.matcher.inner.intersection_update(before)
            return leaf
        self.matcher.inner.add(index)
        return found

    def may_broadcast(self, source: Sequence[Dim], result: Tensor, places: Places) -> bool:
        """The size of a dynamic point axis is read off the expression, so it must not get lost."""
        padded = [1] * (len(places) - len(source)) + list(source)
        grown = [each for each in zip(padded, result.dims, places) if each[0] != each[1]]
        dynamic = {(p, new) for _, new, p in grown if isinstance(new, Symbolic) and p != (0,)}
        if any(old != 1 for old, _, _ in grown) or (dynamic and self.purpose == "warp"):
            return False
        self.broadcasts |= dynamic
        return True

    def computes_in(self, dtype: int) -> bool:
        """Other types round differently from float32, which only a window may ignore."""
        return dtype in FLOATS if self.purpose == "window" else dtype == FLOAT32

    def is_per_point(self, places: Places) -> bool:
        """Whether a tensor at these places has every point axis of the grid."""
        axes = {axis for place in places if isinstance(place, tuple) for axis in place}
        return all(axis in axes for axis, size in enumerate(self.sizes) if axis and size != 1)


def _axis(node: Node, rank: int) -> int | None:
    axis = node.attribute("axis", 0)
    return axis % rank if isinstance(axis, int) and -rank <= axis < rank else None


def _with(places: Places, axis: int, *new: Place) -> Places:
    return (*places[:axis], *new, *places[axis + 1 :])


def _cast(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    x = node.input(0) or Tensor("")
    if x.dtype == result.dtype:
        return t.trace(x, places)
    if t.purpose != "window" or result.dtype not in FLOATS:
        return None
    # A float64 centre may need its precision until the Cast.
    wide = x.dtype == FLOAT64 and not t.is_per_point(places)
    known = x.stored() is not None or (x.dtype in FLOATS and not wide)
    return t.trace(x, places) if known else None


def _transpose(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    order = node.numbers("perm", 1) or list(reversed(range(len(places))))
    if sorted(order) != list(range(len(places))):
        return None
    return t.trace(node.input(0), [places[order.index(axis)] for axis in range(len(places))])


def _reshape(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    """Axes of size 1 may come and go, and the result may split static axes."""
    x, new = node.input(0), list[Place]()
    if x is None or x.shape is None:
        return None
    pending = list[tuple[Dim, Place]]()
    for size, place in zip(result.dims, places):
        if isinstance(place, tuple) and len(place) > 1:
            pending += [(t.sizes[axis], (axis,)) for axis in place]
        elif size != 1:
            pending.append((size, place))
    for size in x.dims:
        counts = (n for n in range(len(pending) + 1) if product(s for s, _ in pending[:n]) == size)
        if (count := next(counts, None)) is None:
            return None
        run, pending = [place for _, place in pending[:count]], pending[count:]
        axes = tuple(axis for place in run if isinstance(place, tuple) for axis in place)
        if count > 1 and not (isinstance(size, int) and product(t.sizes[a] for a in axes) == size):
            return None
        new.append(0 if not run else run[0] if count == 1 else axes)
    return None if pending else t.trace(x, new)


def _broadcast(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    """Expand, and a Tile of axes of size 1."""
    x = node.input(0)
    if (
        x is None
        or x.shape is None
        or len(x.dims) > len(places)
        or not t.may_broadcast(x.dims, result, places)
    ):
        return None
    return t.trace(x, places[len(places) - len(x.dims) :])


def _concat(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    if (axis := _axis(node, len(places))) is None or not isinstance(place := places[axis], int):
        return None
    for part in node.inputs:
        if part is None or part.rank != len(places) or (size := part.static(axis)) is None:
            return None
        if place < size:
            return t.trace(part, _with(places, axis, place))
        place -= size
    return None


def _split(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    if (axis := _axis(node, len(places))) is None or not isinstance(place := places[axis], int):
        return None
    names = [output.name for output in node.outputs]
    for name in names[: names.index(result.name)]:
        earlier = t.matcher.scope.tensors.get(name)
        if earlier is None or earlier.rank != len(places) or (size := earlier.static(axis)) is None:
            return None
        place += size
    return t.trace(node.input(0), _with(places, axis, place))


def _slice(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    x, starts = node.input(0), node.numbers("starts", 1)
    if x is None or x.rank != len(places) or starts is None:
        return None
    axes = (
        node.numbers("axes", 3)
        if node.input(3) or "axes" in node.attributes
        else range(len(starts))
    )
    strides = node.numbers("steps", 4) if node.input(4) else [1] * len(starts)
    if (
        axes is None
        or strides is None
        or not all(-len(places) <= axis < len(places) for axis in axes)
    ):
        return None
    for axis, start, stride in zip(axes, starts, strides):
        place, size = places[axis], x.static(axis)
        if isinstance(place, int) and size and stride:
            place = slice(start, None, stride).indices(size)[0] + place * stride
        elif stride != 1 or x.dims[axis] != result.dims[axis]:
            return None
        places = _with(places, axis % len(places), place)
    return t.trace(x, places)


def _gather(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    x, index = node.input(0), node.input(1)
    if x is None or not x.shape or index is None or index.constant is None:
        return None
    if (axis := _axis(node, len(x.dims))) is None or len(places) != len(
        x.dims
    ) - 1 + index.constant.ndim:
        return None
    after, size = axis + index.constant.ndim, x.static(axis)
    fixed = tuple(place for place in places[axis:after] if isinstance(place, int))
    if (
        not size
        or len(fixed) != index.constant.ndim
        or not -size <= (place := int(index.constant[fixed])) < size
    ):
        return None
    return t.trace(x, (*places[:axis], place % size, *places[after:]))


def _gather_nd(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    x, index = node.input(0), node.input(1)
    if (
        index is None
        or index.constant is None
        or node.attribute("batch_dims", 0)
        or not index.shape
    ):
        return None
    outer = index.constant.ndim - 1
    fixed = tuple(place for place in places[:outer] if isinstance(place, int))
    return (
        t.trace(x, (*index.constant[fixed].tolist(), *places[outer:]))
        if len(fixed) == outer
        else None
    )


def _arithmetic(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    operands = [x for x in node.inputs if x and x.shape is not None and len(x.dims) <= len(places)]
    if not t.computes_in(result.dtype) or len(operands) != 2:
        return None
    # A result that others read is there anyway, and an iteration's sums would lead far back.
    if t.purpose == "window":
        worth_tracing = t.is_per_point(places)
    else:
        worth_tracing = bool(places) and isinstance(places[-1], int) and result.dims[-1] != 1
    large = all(
        product(x.dims) != 1 and x.constant is None and not x.load and t.matcher.fill(x) is None
        for x in operands
    )
    if large and not worth_tracing and t.matcher.scope.readers[result.name] > 1:
        return None
    left, right = (t.trace(x, places[len(places) - len(x.dims) :]) for x in operands)
    if isinstance(left, float) and isinstance(right, float):
        with np.errstate(all="ignore"):
            return float(OPERATIONS[node.op_type](np.float32(left), np.float32(right)))
    return None if left is None or right is None else Arithmetic(node.op_type, left, right)


def _negate(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    x = t.trace(node.input(0), places) if t.computes_in(result.dtype) else None
    return None if x is None else -x if isinstance(x, float) else Arithmetic("Mul", x, -1.0)


def _sum(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    """The dynamo exporter writes affine_grid's product so."""
    x, axes = node.input(0), node.numbers("axes", 1) or []
    if x is None or x.rank != len(places) + 1 or len(axes) != 1 or result.dtype != FLOAT32:
        return None
    if not -len(x.dims) <= axes[0] < len(x.dims) or (count := x.static(axes[0])) not in (2, 3, 4):
        return None
    axis = axes[0] % len(x.dims)
    return _total([t.trace(x, (*places[:axis], k, *places[axis:])) for k in range(count or 0)])


def _affine(t: Tracer, affine: AffineGrid, places: Places) -> Expression | None:
    batch, *points, row = places
    if not isinstance(row, int) or affine.theta.dtype != FLOAT32:
        return None
    terms = [t.trace(affine.theta, (batch, row, affine.rank))]
    for axis, place in enumerate(points):  # outermost first, so that the sums grow last
        factor = t.trace(affine.theta, (batch, row, affine.rank - 1 - axis))
        if factor is not None and isinstance(place, tuple) and len(place) == 1:
            terms.append(
                Arithmetic("Mul", factor, Centres(affine.size, 2 + axis, place[0], affine.aligned))
            )
        elif affine.result.dims[1 + axis] != 1:  # a single pixel sits at 0
            return None
    return _total(terms)


def _total(terms: Sequence[Expression | None]) -> Expression | None:
    total, *others = terms
    for term in others:
        if total is None or term is None:
            return None
        both = isinstance(total, float) and isinstance(term, float)
        total = total + term if both else Arithmetic("Add", total, term)  # type: ignore[operator]
    return total


Rule = Callable[[Tracer, Node, Tensor, Places], Expression | None]
RULES: dict[str, Rule] = {
    **dict.fromkeys(["Cast", "Identity"], _cast),
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(["Expand", "Tile"], _broadcast),
    **dict.fromkeys(["Add", "Sub", "Mul", "Div"], _arithmetic),
    "Concat": _concat,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Neg": _negate,
    "ReduceSum": _sum,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
}
