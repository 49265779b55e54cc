"""Einsum, written out as Transpose, Reshape, ReduceSum and MatMul."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from onnx import NodeProto

from gsrewrite.errors import Refusal
from gsrewrite.model.editing.fragment import Fragment
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Tensor

_ELLIPSIS_LABELS = "0123456789"  # for the axes that "..." stands for, aligned on the last


@dataclass(frozen=True)
class _Operand:
    name: str
    labels: str  # one for each axis
    sizes: dict[str, int | None]  # by label; None if dynamic


_Axis = tuple[_Operand, str]


def einsum(new: Fragment, node: Node) -> list[NodeProto]:
    """Contract the operands in pairs, from the left."""
    operands, output = _parse(node)
    result, *rest = operands
    while rest:
        other = rest.pop(0)
        result = _contract(new, result, other, output + "".join(each.labels for each in rest))
    result = _transpose(new, _sum(new, result, output), output)
    if not new.nodes:
        new.add("Identity", result.name)
    return new.finish()


def _parse(node: Node) -> tuple[list[_Operand], str]:
    terms, arrow, output = node.attribute("equation").replace(" ", "").partition("->")
    tensors = filter(None, node.inputs)
    operands = [_operand(*pair) for pair in zip(tensors, terms.split(","), strict=True)]
    labels = "".join(each.labels for each in operands)
    if not arrow:
        output = "..." + "".join(sorted(c for c in labels if c.isalpha() and labels.count(c) == 1))
    return operands, output.replace("...", "".join(c for c in _ELLIPSIS_LABELS if c in labels))


def _operand(tensor: Tensor, term: str) -> _Operand:
    if "..." in term:
        if tensor.rank is None:
            raise Refusal("Einsum must be written out, but the rank of an input is unknown")
        count = tensor.rank - len(term.replace("...", ""))
        term = term.replace("...", _ELLIPSIS_LABELS[len(_ELLIPSIS_LABELS) - count :])
    if len(set(term)) < len(term):
        raise Refusal("this Einsum takes a diagonal, which is not written out")
    return _Operand(tensor.name, term, {c: tensor.static(axis) for axis, c in enumerate(term)})


def _contract(new: Fragment, a: _Operand, b: _Operand, needed: str) -> _Operand:
    """(batch..., rows, inner) times (batch..., inner, columns). The batch axes broadcast."""
    shared = [c for c in a.labels if c in b.labels]
    batch = "".join(c for c in shared if c in needed)
    # An axis of size 1 broadcasts, so the sum over it factors into one for each operand.
    inner = "".join(c for c in shared if c not in needed and 1 not in (a.sizes[c], b.sizes[c]))
    a, b = (_sum(new, each, needed + inner) for each in (a, b))
    rows, columns = ("".join(c for c in x.labels if c not in batch + inner) for x in (a, b))

    left = _as_matrices(new, a, batch, rows, inner)
    right = _as_matrices(new, b, batch, inner, columns)
    product = new.add("MatMul" if inner else "Mul", left, right)
    sizes = a.sizes | b.sizes | {c: a.sizes[c] for c in batch if b.sizes[c] == 1}
    if len(rows) != 1 or len(columns) != 1:
        matrices = _Operand(product, batch, sizes)
        parts = (matrices, batch), (a, rows), (b, columns)
        product = _reshape(new, product, [[(x, c)] for x, labels in parts for c in labels])
    return _Operand(product, batch + rows + columns, sizes)


def _sum(new: Fragment, x: _Operand, kept: str) -> _Operand:
    axes = [axis for axis, c in enumerate(x.labels) if c not in kept]
    if not axes:
        return x
    name = new.add("ReduceSum", x.name, np.array(axes, np.int64), keepdims=0)
    return _Operand(name, "".join(c for c in x.labels if c in kept), x.sizes)


def _transpose(new: Fragment, x: _Operand, labels: str) -> _Operand:
    if labels == x.labels:
        return x
    name = new.add("Transpose", x.name, perm=[x.labels.index(c) for c in labels])
    return _Operand(name, labels, x.sizes)


def _as_matrices(new: Fragment, x: _Operand, batch: str, rows: str, columns: str) -> str:
    x = _transpose(new, x, batch + rows + columns)
    if len(rows) == len(columns) == 1:
        return x.name
    return _reshape(new, x.name, [[(x, c) for c in group] for group in [*batch, rows, columns]])


def _reshape(new: Fragment, name: str, groups: Sequence[Sequence[_Axis]]) -> str:
    """Each size of the result is the product of one group's."""

    def size(x: _Operand, label: str) -> str:
        if (static := x.sizes[label]) is not None:
            return new.constant(np.array([static], np.int64))
        axis = np.array([x.labels.index(label)], np.int64)
        return new.add("Gather", new.add("Shape", x.name), axis)

    def product(group: Sequence[_Axis]) -> str:
        if not group:
            return new.constant(np.ones(1, np.int64))
        return reduce(partial(new.add, "Mul"), [size(*axis) for axis in group])

    if all(x.sizes[c] is not None for group in groups for x, c in group):
        sizes = [math.prod(x.sizes[c] or 0 for x, c in group) for group in groups]
        shape = new.constant(np.array(sizes, np.int64))
    else:
        shape = new.add("Concat", *map(product, groups), axis=0)
    return new.add("Reshape", name, shape, allowzero=1)
