"""A GridSample that reads a window around each centre, as the lookups of RAFT and its kin do.

    position = centre + constant steps, all of whole pixels

With dynamic sizes, the grid's scaling must cancel the sampler's at every size.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import BFLOAT16, FLOAT16, FLOAT64, Array, Dim, Tensor
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.patterns.expressions import Arithmetic, Expression, Leaf, Place, sources
from gsrewrite.patterns.linear import Linear, compact, in_pixels
from gsrewrite.patterns.matcher import Match, Matcher, Mismatch, require
from gsrewrite.patterns.moves import RULES
from gsrewrite.patterns.tracing import Places, Tracer
from gsrewrite.patterns.warp import Steps, Warp, as_match, standard_sampler

TITLE = "a window"
ROOTS = None
_MOST_POINTS = 4096  # in a window
_FLATTENED_SIDES = {side * side: side for side in range(2, 18)}
_ROUNDING: dict[int, float] = {FLOAT16: 2e-3, BFLOAT16: 1.6e-2}  # relative, of a few operations
_NONLINEAR = ("Abs", "Ceil", "Clip", "Floor", "Max", "Min", "Mod", "Relu", "Round", "Tanh")


def match(m: Matcher, root: int) -> Match:
    return as_match(m, root, find(m, root)[0])


def find(m: Matcher, root: int) -> tuple[Warp, list[Linear]]:
    """The window, and its centre in pixels on each axis of the image."""
    sampler = standard_sampler(m, root)
    require(sampler.rank <= 3, "it has more than three spatial axes")
    squares = [axis for axis in sampler.point_axes if sampler.grid.dims[axis] in _FLATTENED_SIDES]
    reasons = []
    for flattened in (None, *squares):
        attempt = Matcher(m.scope, m.samplers)
        try:
            found = _find(attempt, root, sampler, flattened)
        except Mismatch as reason:
            reasons += [reason] if attempt.suspects else []
            m.suspects.update(attempt.suspects)
        else:
            m.inner.update(attempt.inner)
            m.suspects.add(root)
            return found
    raise reasons[0] if reasons else Mismatch("it has no window")


def tolerance(m: Matcher, positions: Array) -> float:
    """How far, in pixels, rounding in the matched nodes' own types may have moved constants."""
    nodes = map(m.node, m.inner)
    rounding = max((_ROUNDING.get(x.dtype, 0) for n in nodes for x in n.inputs if x), default=0)
    return min(1e-5 + max(rounding, 1e-6) * float(abs(positions).max()), 1 / 16)


def _find(
    m: Matcher, root: int, sampler: GridSample, flattened: int | None
) -> tuple[Warp, list[Linear]]:
    """The grid's axis `flattened` is taken as a square, whose columns are one more axis."""
    dims, sizes = list(sampler.grid.dims[:-1]), sampler.image.dims[:1:-1]
    places: list[Place] = [(axis,) for axis in range(len(dims))]
    if flattened:
        places[flattened] = (flattened, len(dims))
        dims[flattened] = _FLATTENED_SIDES[sampler.grid.static(flattened) or 0]
        dims.append(dims[flattened])
    rules, grid = RULES | dict.fromkeys(_NONLINEAR, _skip), m.scope.tensors[sampler.grid.name]
    tracers = [Tracer(m, dims, rules, "window") for _ in sizes]
    traced = [tracer.trace(grid, (*places, k)) for k, tracer in enumerate(tracers)]
    coordinates = [each for each in traced if each is not None]
    require(len(coordinates) == len(sizes), "the shape of its grid is not known")

    trials = [in_pixels(m, x, dims, sampler, len(sizes) + 1 - k) for k, x in enumerate(coordinates)]
    positions = [next(each) for each in trials]
    if any(_has_scaled_steps(each) for each in positions):
        m.suspects.add(root)
        raise Mismatch("its steps are scaled by a tensor that is known only at run time")
    moving = {0, *(axis for x in positions for leaf in sources(*x.terms) for axis in leaf.axes)}
    lengths = np.broadcast_shapes(*(x.constant.shape for x in positions))
    middle = {a: length // 2 for a, length in enumerate(lengths) if length > 1 and a not in moving}
    computed = any(x.terms for x in positions)
    small = math.prod(lengths[axis] for axis in middle) <= _MOST_POINTS
    require(middle and small and (computed or lengths[0] > 1), "it has no window")
    if computed and sampler.grid.dims[1:-1] != sampler.image.dims[2:]:  # else it is a plain warp
        m.suspects.add(root)

    m.inner.add(root)
    _require_linear(m, sampler)
    window, centres = [_steps(m, x.constant, middle) for x in positions], []
    m.inner.remove(root)
    axes = [steps.axis for steps in window if steps.axis]
    require(len(set(axes)) == len(axes), "its steps do not form a rectangle")
    require(not flattened or {flattened, len(dims) - 1} <= {*axes}, "it is not a square")
    reads = math.prod(len({*each.pixels, *(step + 1 for step in each.pixels)}) for each in window)
    points = math.prod(len(each.pixels) for each in window)
    require(reads < points * 2**sampler.rank, "its points share no pixels")

    for k, size in enumerate(sizes):
        same = all(map(positions[k].equals, trials[k]))
        require(same, "its steps in pixels are not known to be the same at every image size")
        centre = Linear(positions[k].terms, compact(_at(positions[k].constant, middle)))
        if centre.constant.size > 1:
            pinned = _pin(coordinates[k], middle, dims)
            centre = next(in_pixels(m, pinned, dims, sampler, len(sizes) + 1 - k, tables=False))
        if (size, centre.number, window[k]) != (1, 0, Steps()):  # else the axis is not sampled
            leaves = [leaf for leaf in sources(*centre.terms) if isinstance(leaf, Leaf)]
            spans = {pair for leaf in leaves for pair in zip(leaf.places, leaf.tensor.dims)}
            require(tracers[k].broadcasts <= spans, "its centres are broadcast to a dynamic size")
        centres.append(centre)
    window = [Steps(s.pixels, flattened, True) if s.axis == len(places) else s for s in window]
    return Warp(sampler, tuple(x.expression() for x in centres), tuple(window)), centres


def _skip(t: Tracer, node: Node, result: Tensor, places: Places) -> Expression | None:
    """Look past a nonlinear node, only so that the window behind it gets a reason."""
    return t.trace(node.input(0), places) if t.is_per_point(places) else None


def _require_linear(m: Matcher, sampler: GridSample) -> None:
    require(sampler.mode == "linear", f"its mode is {sampler.mode}, and only linear is supported")
    require(sampler.padding != "reflection", "reflection padding is not supported")
    for node in map(m.node, sorted(m.inner)):
        require(node.op_type not in _NONLINEAR, f"a {node.op_type} node moves its points")
        computed = [x for x in node.inputs if x and x.constant is None and not x.load]
        require(all(x.dtype != FLOAT64 for x in computed), "it is computed in float64")


def _has_scaled_steps(position: Linear) -> bool:
    """Whether the whole numbers -r..r are a factor of a term, as with a learned dilation."""
    leaves = [leaf for leaf in sources(*position.terms) if isinstance(leaf, Leaf)]
    tables = {leaf: x for leaf in leaves if (x := leaf.tensor.stored()) is not None}
    moving = {axis for leaf in leaves if leaf not in tables for axis in leaf.axes}
    for leaf, table in tables.items():
        if len({*leaves} - {*tables}) > 1 and moving.isdisjoint({*leaf.axes} - {0}):
            values = np.unique(table).tolist()
            if len(values) > 2 and values == list(range(-(len(values) // 2), len(values) // 2 + 1)):
                return True
    return False


def _at(array: Array, indices: Mapping[int, int]) -> Array:
    for axis, index in indices.items():
        array = array.take([index if array.shape[axis] > 1 else 0], axis)
    return array


def _steps(m: Matcher, positions: Array, middle: Mapping[int, int]) -> Steps:
    offsets = positions - _at(positions, middle)
    whole = abs(offsets - offsets.round()).max() <= tolerance(m, positions)
    require(whole and abs(offsets).max() < 2**24, "its steps are not whole pixels")
    steps = compact(offsets.round().astype(int))
    axes = [axis for axis, length in enumerate(steps.shape) if length > 1]
    if len(axes) > 1:
        raise Mismatch("its steps do not form the same rectangle around every centre")
    return Steps(tuple(steps.ravel().tolist()), axes[0] if axes else None)


def _pin(x: Expression, indices: Mapping[int, int], dims: Sequence[Dim]) -> Expression:
    """The expression at fixed indices on some of the grid's axes."""
    if isinstance(x, Arithmetic):
        return Arithmetic(x.op_type, _pin(x.left, indices, dims), _pin(x.right, indices, dims))
    if not isinstance(x, Leaf):
        return x
    places = list(x.places)
    for axis, place in enumerate(x.places):
        if isinstance(place, tuple) and not indices.keys().isdisjoint(place):
            require(indices.keys() >= {*place}, "one axis of a constant holds centres and steps")
            lengths = [length for a in place if isinstance(length := dims[a], int)]
            places[axis] = int(np.ravel_multi_index([indices[a] for a in place], lengths))
    return Leaf(x.tensor, tuple(places))
