"""Compute a node of static shapes at a lower rank, between two Reshapes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from gsrewrite.emit.graph import Value, static_product
from gsrewrite.emit.layout import label
from gsrewrite.emit.semantics import ELEMENTWISE, Shape, is_static, shapes_of


def lowered(
    op_type: str, inputs: list[Value], attributes: dict[str, Any], most: int
) -> list[Value]:
    """The node's outputs, from nodes of at most so many axes. Empty if there is no need or no way.

    The Reshapes that lead from one node back to the high rank, and on to the next, merge.
    """
    if not inputs or op_type == "Reshape" or most < 3:
        return []
    results = shapes_of(op_type, inputs, attributes)
    shapes = [*results, *(x.shape for x in inputs)]
    if max(map(len, shapes)) <= most or not all(map(is_static, shapes)):
        return []
    outputs = _lowered(op_type, inputs, attributes, results[0], most)
    return [x.reshape(*shape) for x, shape in zip(outputs, results)]


def _lowered(
    op_type: str, inputs: list[Value], attributes: dict[str, Any], shape: Shape, most: int
) -> list[Value]:
    (x, *others), b = inputs, inputs[0].builder
    if op_type in ELEMENTWISE:
        return b.node(op_type, _merged(inputs, shape, most), **attributes)
    match op_type:
        case "Concat":
            return [b.concat([_around(each, attributes["axis"]) for each in inputs], 1)]
        case "Expand":
            return [_expanded(x, shape)]
        case "Gather":
            axis, index = attributes["axis"], others[0].reshape(math.prod(others[0].shape))
            if axis:
                return [_around(x, axis).gather(index, 1)]
            return [x.reshape(x.shape[0], math.prod(x.shape[1:])).gather(index)]
        case "MatMul":
            left, right = (_in_one_batch(each, shape[:-2]) for each in inputs)
            return [left @ right]
        case "Pad":
            pads, rank = others[0].entries, len(shape)
            for axis in range(rank):
                widths = b.vector([0, pads[axis], 0, 0, pads[rank + axis], 0])
                padded = _around(x, axis).apply("Pad", widths)
                x = padded.reshape(*shape[: axis + 1], *x.shape[axis + 1 :])
            return [x]
        case "ReduceMax" | "ReduceSum" | "Slice":
            axis = others[-1].entries[0]
            return [_around(x, axis).apply(op_type, *others[:-1], b.vector([1]), **attributes)]
        case "Softmax":  # along the last axis
            return [x.reshape(math.prod(shape[:-1]), shape[-1]).apply(op_type, axis=1)]
        case "Split":
            return _around(x, attributes["axis"]).split(1, others[0].entries)
        case "Transpose":
            return [transposed(x, attributes["perm"], most)]
    return []


def _around(x: Value, axis: int) -> Value:
    return x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _expanded(x: Value, shape: Shape) -> Value:
    """One axis at a time."""
    sizes = list(_padded(x.shape, len(shape)))
    for axis, size in enumerate(shape):
        x = _around(x.reshape(*sizes), axis).expand(1, size, 1)
        sizes[axis] = size
    return x.reshape(*sizes)


def _in_one_batch(x: Value, batch: Shape) -> Value:
    """A MatMul's operand as a stack of matrices: only one, or one for each of the batch."""
    matrix = x.shape[-2:]
    if math.prod(x.shape[:-2]) == 1:
        return x.reshape(1, *matrix)
    return _expanded(x, (*batch, *matrix)).reshape(math.prod(batch), *matrix)


def _merged(operands: list[Value], shape: Shape, most: int) -> list[Value]:
    """Neighbouring axes become one where the same operands broadcast along them.

    If too many are left, the operands are expanded along the first few, which then become one.
    """
    padded = [_padded(x.shape, len(shape)) for x in operands]
    long = (axis for axis, size in enumerate(shape) if size != 1)
    groups = itertools.groupby(long, lambda axis: [sizes[axis] == 1 for sizes in padded])
    runs = [list(axes) for _, axes in groups] or [[]]
    if len(runs) > most:
        cut = runs[1 - most][0]
        expanded = [
            x if math.prod(sizes[:cut]) == 1 else _expanded(x, shape[:cut] + sizes[cut:])
            for x, sizes in zip(operands, padded)
        ]
        return _merged(expanded, shape, most)
    return [
        x.reshape(*(math.prod(sizes[axis] for axis in run) for run in runs)) if x.shape else x
        for x, sizes in zip(operands, padded)
    ]


def transposed(x: Value, perm: Sequence[int], most: int = 4) -> Value:
    """Bring one run of axes forward at a time, by a Transpose of four axes or by two of three."""
    sizes, order = x.sizes, list(range(len(perm)))

    def product(axes: Sequence[int]) -> Any:
        return math.prod(sizes[axis] for axis in axes)

    for place, axis in enumerate(perm):
        start = stop = order.index(axis)
        while stop < len(order) and order[stop] == perm[place + stop - start]:
            stop += 1
        done, passed = order[:place], order[place:start]
        moved, rest = order[start:stop], order[stop:]
        a, b, c, d = map(product, (done, passed, moved, rest))
        if b != 1 and c != 1 and most > 3:
            x = x.reshape(a, b, c, d).transpose(0, 2, 1, 3)
        elif b != 1 and c != 1:
            x = x.reshape(a, b, c * d).transpose(0, 2, 1)
            x = x if d == 1 else x.reshape(a * c, d, b).transpose(0, 2, 1)
        order = done + moved + passed + rest
    return x.reshape(*(sizes[axis] for axis in perm))


def transposed_in_two_steps(x: Value, perm: Sequence[int]) -> Value | None:
    """One step swaps the last axis with its neighbours, and the other moves whole rows."""
    order = [axis for axis in perm if x.shape[axis] != 1]
    axes, sizes = sorted(order), x.sizes
    if not order or order[-1] == axes[-1]:
        return None

    def step(x: Value, before: list[int], after: list[int]) -> Value:
        shaped = label(x, **{chr(65 + axis): sizes[axis] for axis in before})
        return shaped.arrange(*(chr(65 + axis) for axis in after))

    def length(axis: int) -> float:
        return static_product(sizes[axis]) or math.inf

    # The rows are moved while the longer of the two last axes is last.
    if length(order[-1]) >= length(axes[-1]):
        place = axes.index(order[-1])
        between = axes[:place] + axes[place + 1 :] + [order[-1]]
    else:
        between = [axis for axis in order if axis != axes[-1]] + [axes[-1]]
    if between in (axes, order):
        return None
    return step(step(x, axes, between), between, order).reshape(*(sizes[axis] for axis in perm))


def transposed_into(x: Value, shape: Sequence[Any]) -> Value | None:
    """Where a Reshape only splits the axes of a Transpose's result, split them beforehand."""
    assert x.producer is not None
    (source,), perm = x.operands("Transpose"), x.producer.attrs["perm"]
    long = [(axis, size) for axis, size in zip(perm, x.shape) if size != 1]
    homes = []  # for each new axis, the source's axis that it is a part of
    for size in shape:
        if size == 1:  # the first axis stays where it is, and others of size 1 follow it
            homes.append(-1)
        elif long and long[0][1] % size == 0:
            (axis, rest), *long = long
            homes.append(axis)
            long = long if rest == size else [(axis, rest // size), *long]
        else:
            return None
    first = homes[0] == min(home for home in homes if home >= 0)
    order = sorted(range(len(shape)), key=lambda a: (not (first and a == 0), homes[a]))
    split = source.reshape(*(shape[a] for a in order))
    return split.transpose(*map(order.index, range(len(shape))))
