"""Compute a node of static shapes at a lower rank, between two Reshapes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from gsrewrite.emit.graph import Builder, Value, static_product
from gsrewrite.emit.layout import label
from gsrewrite.emit.semantics import ELEMENTWISE, is_static, shapes_of


def within_rank(result: Value, most: int) -> Value:
    """A copy of the graph with no tensor of more axes, as far as that is possible.

    The Reshapes that lead from one node back to the high rank, and on to the next, merge.
    """
    b = Builder()

    def make(op_type: str, inputs: list[Value], **attributes: Any) -> list[Value]:
        if inputs and op_type != "Reshape":
            results = shapes_of(op_type, inputs, attributes)
            shapes = [*results, *(x.shape for x in inputs)]
            too_high = max(map(len, shapes)) > most and all(map(is_static, shapes))
            if too_high and (outputs := _lowered(op_type, inputs, attributes, results[0])):
                return [x.reshape(*shape) for x, shape in zip(outputs, results)]
        return b.node(op_type, inputs, **attributes)

    return b.copy(result, make)


def _lowered(
    op_type: str, inputs: list[Value], attributes: dict[str, Any], shape: Sequence[int]
) -> list[Value]:
    x, *others = inputs
    if op_type in ELEMENTWISE:
        return x.builder.node(op_type, _merged(inputs, shape), **attributes)
    if op_type == "Transpose":
        return [transposed(x, attributes["perm"])]
    if op_type == "Gather" and not attributes["axis"]:
        return [x.reshape(x.shape[0], math.prod(x.shape[1:])).gather(others[0].reshape(-1))]
    if op_type not in ("Concat", "ReduceMax", "ReduceSum", "Slice", "Split"):
        return []
    axis = attributes["axis"] if "axis" in attributes else others[-1].entries[0]

    def around(x: Value) -> Value:
        return x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))

    if op_type == "Concat":
        return [x.builder.concat(list(map(around, inputs)), 1)]
    if op_type == "Split":
        return around(x).split(1, others[0].entries)
    return [around(x).apply(op_type, *others[:-1], x.builder.vector([1]), **attributes)]


def _merged(operands: list[Value], shape: Sequence[int]) -> list[Value]:
    """Neighbouring axes become one where the same operands broadcast along them."""
    padded = [(1,) * (len(shape) - len(x.shape)) + x.shape for x in operands]
    long = (axis for axis, size in enumerate(shape) if size != 1)
    groups = itertools.groupby(long, lambda axis: [sizes[axis] == 1 for sizes in padded])
    runs = [list(axes) for _, axes in groups] or [[]]
    return [
        x.reshape(*(math.prod(sizes[axis] for axis in run) for run in runs)) if x.shape else x
        for x, sizes in zip(operands, padded)
    ]


def transposed(x: Value, perm: Sequence[int]) -> Value:
    """Bring one run of axes forward at a time, each by a Transpose of four axes."""
    sizes, order = x.sizes, list(range(len(perm)))

    def product(axes: Sequence[int]) -> Any:
        return math.prod(sizes[axis] for axis in axes)

    for place, axis in enumerate(perm):
        start = stop = order.index(axis)
        while stop < len(order) and order[stop] == perm[place + stop - start]:
            stop += 1
        placed, passed, moved, rest = (
            order[:place],
            order[place:start],
            order[start:stop],
            order[stop:],
        )
        if product(passed) != 1 and product(moved) != 1:
            x = x.reshape(*map(product, (placed, passed, moved, rest))).transpose(0, 2, 1, 3)
        order = placed + moved + passed + rest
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
    return source.reshape(*(shape[a] for a in order)).transpose(
        *map(order.index, range(len(shape)))
    )
