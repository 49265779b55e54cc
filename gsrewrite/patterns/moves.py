"""The tracer's rules for the nodes that only move a tensor's entries."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Array, Dim, Tensor, product
from gsrewrite.patterns.expressions import Expression, Leaf, Place, select, sources
from gsrewrite.patterns.matcher import RESHAPES, Matcher
from gsrewrite.patterns.tracing import ARITHMETIC, Places, Rule, Tracer


def _axis(node: Node, rank: int) -> int | None:
    axis = node.attribute("axis", 0)
    return axis % rank if isinstance(axis, int) and -rank <= axis < rank else None


def _with(places: Places, axis: int, *new: Place) -> Places:
    return (*places[:axis], *new, *places[axis + 1 :])


def _transpose(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    order = node.numbers("perm", 1) or list(reversed(range(len(places))))
    if sorted(order) != list(range(len(places))):
        return None
    # Axes that hold one axis of the grid together must keep their order.
    pairs = itertools.combinations(zip(places, order), 2)
    if any(isinstance(p, tuple) and p == q and a > b for (p, a), (q, b) in pairs):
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
            return _merged(t, x, result, places)
        run, pending = [place for _, place in pending[:count]], pending[count:]
        axes = tuple(axis for place in run if isinstance(place, tuple) for axis in place)
        if count > 1 and not (isinstance(size, int) and product(t.sizes[a] for a in axes) == size):
            return None
        new.append(0 if not run else run[0] if count == 1 else axes)
    return None if pending else t.trace(x, new)


def _merged(t: Tracer, x: Tensor, result: Tensor, places: Places) -> Expression | None:
    """A Reshape that makes the batch of several leading axes, after a window's steps were added."""
    count = len(x.dims) - len(places) + 1
    if t.purpose != "window" or not t.is_per_point(places) or places[:1] != ((0,),):
        return None
    if count < 2 or x.dims[count:] != result.dims[1:]:
        return None
    found = t.trace(x, (*[(0,)] * count, *places[1:]))
    for source in sources(found or 0.0):
        if 0 not in source.axes:
            continue
        if not isinstance(source, Leaf) or any(source.axes[: source.axes.count(0)]):
            return None
        parts = (size for size, place in zip(source.tensor.dims, source.places) if place == (0,))
        if product(parts) != product(x.dims[:count]):
            return None
    return found


def _broadcast(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    """Expand, and a Tile of axes of size 1."""
    x = node.input(0)
    if x is None or x.shape is None or len(x.dims) > len(places):
        return None
    if not t.may_broadcast(x.dims, result, places):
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
    has_axes = node.input(3) or "axes" in node.attributes
    axes = node.numbers("axes", 3) if has_axes else range(len(starts))
    strides = node.numbers("steps", 4) if node.input(4) else [1] * len(starts)
    if axes is None or strides is None or not {*axes} <= {*range(-len(places), len(places))}:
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
    x, indices = node.input(0), _constant(node.input(1))
    if x is None or not x.shape or indices is None or (axis := _axis(node, len(x.dims))) is None:
        return None
    after, size = axis + indices.ndim, x.static(axis) or 0
    if len(places) != len(x.dims) - 1 + indices.ndim:
        return None
    if (fixed := _fixed(places[axis:after])) is None or not -size <= indices[fixed] < size:
        return None
    return t.trace(x, (*places[:axis], int(indices[fixed]) % size, *places[after:]))


def _gather_nd(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    indices = _constant(node.input(1))
    if indices is None or not 0 < indices.ndim <= len(places) + 1:
        return None
    outer = indices.ndim - 1
    if node.attribute("batch_dims", 0) or (fixed := _fixed(places[:outer])) is None:
        return None
    return t.trace(node.input(0), (*indices[fixed].tolist(), *places[outer:]))


def _constant(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else tensor.constant


def _fixed(places: Places) -> tuple[int, ...] | None:
    """The places, unless one of them runs along the grid."""
    indices = tuple(place for place in places if isinstance(place, int))
    return indices if indices == places else None


@dataclass(frozen=True)
class _Written:
    """Which entries along one axis of the data are written."""

    along: int | None  # the axis of the indices on which they lie side by side
    entries: list[int] | None  # None: all of them, in order


def _scatter(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    """Exporters write `grid[:, k] = ...` as ScatterND or ScatterElements."""
    data, indices, updates = (node.input(index) for index in range(3))
    if node.attribute("reduction", "none") != "none" or not (indices and indices.shape and updates):
        return None
    if places.count((0,)) > 1:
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
        axes = [_Written(a, None) if n == result.dims[a] else None for a, n in enumerate(shape)]
        axes[axis] = _written(t, indices, (), shape, result.dims[axis])

    # Each axis of the indices must belong to one axis of the data, so that they form a block.
    long = [axis for axis, size in enumerate(shape) if size != 1]
    owned = [each.along for each in axes if each and each.along in long]
    if None in axes or Counter(owned) != Counter(long):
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
        counts = t.matcher.producer(found.tensor)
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


RULES: dict[str, Rule] = {
    **ARITHMETIC,
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(["Expand", "Tile"], _broadcast),
    **dict.fromkeys(["ScatterND", "ScatterElements"], _scatter),
    "Concat": _concat,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
}
