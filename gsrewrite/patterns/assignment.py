"""Trace through `grid[:, k] = ...`, which exporters write as ScatterND or ScatterElements."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Dim, Tensor
from gsrewrite.patterns.expressions import Expression, Leaf, Place, select
from gsrewrite.patterns.matcher import Matcher
from gsrewrite.patterns.tracing import RULES, Places, Tracer


@dataclass(frozen=True)
class _Written:
    """Which entries along one axis of the data are written."""

    along: int | None  # the axis of the indices on which they lie side by side
    entries: list[int] | None  # None: all of them, in order


def scatter(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    data, indices, updates = (node.input(index) for index in range(3))
    if node.attribute("reduction", "none") != "none" or not (indices and indices.shape and updates):
        return None
    if node.op_type == "ScatterND":
        *shape, count = indices.dims
        if not isinstance(count, int) or count > len(places):
            return None
        axes = [_written(t, indices, (k,), shape, result.dims[k]) for k in range(count)]
    else:
        shape, axis = list(indices.dims), node.attribute("axis", 0)
        if len(shape) != len(places) or axis not in range(-len(shape), len(shape)):
            return None
        axes = [
            _Written(a, None) if shape[a] == result.dims[a] else None for a in range(len(shape))
        ]
        axes[axis] = _written(t, indices, (), shape, result.dims[axis])

    # Each axis of the indices must belong to one axis of the data, so that they form a block.
    owned = [
        each.along for each in axes if each and each.along is not None and shape[each.along] != 1
    ]
    if None in axes or sorted(owned) != [axis for axis, size in enumerate(shape) if size != 1]:
        return None
    source: list[Place] = [0] * len(shape)
    for place, each in zip(places, filter(None, axes)):
        if each.entries is not None:
            if not isinstance(place, int):
                return None
            if place not in each.entries:
                return t.trace(data, places)
            place = each.entries.index(place)
        if each.along is not None:
            source[each.along] = place
    return t.trace(updates, (*source, *places[len(axes) :]))


def _written(
    t: Tracer, indices: Tensor, tail: Places, shape: Sequence[Dim], length: Dim
) -> _Written | None:
    tracer = Tracer(Matcher(t.matcher.scope, {}), shape, t.rules, "indices", t.visited)
    found = tracer.trace(indices, (*((axis,) for axis in range(len(shape))), *tail))
    if isinstance(found, float):
        return _listed(None, [int(found)], length)
    if not isinstance(found, Leaf):
        return None
    if (stored := found.tensor.stored()) is not None:
        entries = select(found, stored, shape)
        varying = [a for a in range(entries.ndim) if (entries != entries.take([0], a)).any()]
        line = np.moveaxis(entries, varying[0], -1)[(0,) * (entries.ndim - 1)]
        return _listed(varying[0], line.tolist(), length) if len(varying) == 1 else None
    if t.matcher.peek(found.tensor) == "Range" and len(found.axes) == 1:
        counts = t.matcher.node(t.matcher.scope.producers[found.tensor.name])
        whole = counts.numbers("", 0) == [0] and counts.numbers("", 2) == [1]
        return _Written(found.axes[0], None) if whole and found.tensor.dims == (length,) else None
    return None


def _listed(along: int | None, entries: list[int], length: Dim) -> _Written | None:
    if not isinstance(length, int) or not all(-length <= entry < length for entry in entries):
        return None
    entries = [entry % length for entry in entries]
    if entries == list(range(length)):
        return _Written(along, None)
    return _Written(along, entries) if len(set(entries)) == len(entries) else None


ALL_RULES = RULES | dict.fromkeys(["ScatterND", "ScatterElements"], scatter)
