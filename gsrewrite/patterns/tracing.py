"""Trace one coordinate of a grid back through the nodes that only move it, and through arithmetic.

Each rule maps the indices at which a node's output is read to those of its inputs. Where a step is
not proven, that tensor is a leaf, so every trace is right however far it gets.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    Dim,
    Symbolic,
    Tensor,
    product,
)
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
from gsrewrite.patterns.matcher import Matcher

Places = tuple[Place, ...]
HALVES = {FLOAT16, BFLOAT16}
_NARROW = {*HALVES, FLOAT32}
_REPLAYED = ("warp", "nearest")
_MOST_NODES = 96  # in one trace, which also bounds its recursion


@dataclass
class Tracer:
    """A warp replays the traced arithmetic, in nearest mode bit for bit. A window analyses it."""

    matcher: Matcher
    sizes: Sequence[Dim]  # of the grid's axes
    rules: "Mapping[str, Rule]"
    purpose: Literal["warp", "nearest", "window", "indices"]
    visited: int = 0
    shared: str = ""  # the one result that is computed again although others read it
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
        if index is None or tensor.quantization_scale is not None or self.visited > _MOST_NODES:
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
        if any(old != 1 for old, _, _ in grown) or (dynamic and self.purpose in _REPLAYED):
            return False
        self.broadcasts |= dynamic
        return True

    def computes_in(self, dtype: int) -> bool:
        """Whether float32 may stand in for the type. A window refuses float64 with a reason."""
        if self.purpose == "window":
            return dtype in FLOATS
        return dtype == FLOAT32 or (self.purpose == "warp" and dtype in HALVES)

    def is_per_point(self, places: Places) -> bool:
        """Whether a tensor at these places has every point axis of the grid."""
        axes = {axis for place in places if isinstance(place, tuple) for axis in place}
        return all(axis in axes for axis, size in enumerate(self.sizes) if axis and size != 1)


def _cast(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    x = node.input(0) or Tensor("")
    if x.dtype == result.dtype or (t.purpose == "warp" and {x.dtype, result.dtype} <= _NARROW):
        return t.trace(x, places)
    if t.purpose != "window" or result.dtype not in FLOATS:
        return None
    # A float64 centre may need its precision until the Cast.
    wide = x.dtype == FLOAT64 and not t.is_per_point(places)
    known = x.stored() is not None or (x.dtype in FLOATS and not wide)
    return t.trace(x, places) if known else None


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
        # In half precision, the last such sum is often pixels plus flow, and too coarse to read.
        if t.purpose != "warp" or result.dtype not in HALVES or t.shared not in ("", result.name):
            return None
        t.shared = result.name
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
    if x is None or x.rank != len(places) + 1 or len(axes) != 1 or not t.computes_in(result.dtype):
        return None
    if not -len(x.dims) <= axes[0] < len(x.dims) or (count := x.static(axes[0])) not in (2, 3, 4):
        return None
    axis = axes[0] % len(x.dims)
    return _total([t.trace(x, (*places[:axis], k, *places[axis:])) for k in range(count or 0)])


def _affine(t: Tracer, affine: AffineGrid, places: Places) -> Expression | None:
    batch, *points, row = places
    if not isinstance(row, int) or not t.computes_in(affine.theta.dtype):
        return None
    terms = [t.trace(affine.theta, (batch, row, affine.rank))]
    for axis, place in enumerate(points):  # outermost first, so that the sums grow last
        factor = t.trace(affine.theta, (batch, row, affine.rank - 1 - axis))
        if factor is not None and isinstance(place, tuple) and len(place) == 1:
            centres = Centres(affine.size, 2 + axis, place[0], affine.aligned)
            terms.append(Arithmetic("Mul", factor, centres))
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
ARITHMETIC: dict[str, Rule] = {
    **dict.fromkeys(["Cast", "Identity"], _cast),
    **dict.fromkeys(OPERATIONS, _arithmetic),
    "Neg": _negate,
    "ReduceSum": _sum,
}
