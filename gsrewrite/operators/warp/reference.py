import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.grid_sample import reference as plain
from gsrewrite.operators.interpolation import grid_sample, interpolate
from gsrewrite.operators.warp.description import Arithmetic, Centres, Expression, Leaf, Warp

OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
}


def evaluate(warp: Warp, feeds: Feeds) -> Array:
    sampler, x, grid = warp.sampler, feeds[warp.sampler.image.name], _grid(warp, feeds)
    if not warp.window:
        return grid_sample(x, grid, sampler.mode, sampler.padding, sampler.aligned, grid.dtype.type)
    positions = []
    for centre, steps in zip(np.moveaxis(grid, -1, 0), warp.window):
        along = [-1 if axis == steps.axis else 1 for axis in range(centre.ndim)]
        positions.append(centre + np.reshape(steps.pixels, along))
    return interpolate(x, positions[::-1], sampler.mode, sampler.padding, sampler.aligned)


def near_ties(warp: Warp, feeds: Feeds, half: bool) -> Iterator[Array]:
    feeds = {**feeds, warp.sampler.grid.name: _grid(warp, feeds)}
    return plain.near_ties(warp.sampler, feeds, half)


def _grid(warp: Warp, feeds: Feeds) -> Array:
    """Nearest mode's is computed in the precision that decides its ties."""
    sampler, x = warp.sampler, feeds[warp.sampler.image.name]
    sizes = [len(x), *(sampler.grid.static(axis) or -1 for axis in sampler.point_axes)]
    narrow = sampler.rounds and np.float64 not in [array.dtype for array in feeds.values()]
    precision = np.float32 if narrow else np.float64
    with np.errstate(all="ignore"):
        values = [compute(each, feeds, sizes, precision) for each in warp.coordinates]
    shape = np.broadcast_shapes(tuple(map(abs, sizes)), *(value.shape for value in values))
    return np.stack([np.broadcast_to(value, shape) for value in values], -1)


def compute(expression: Expression, feeds: Feeds, sizes: Sequence[int], precision: Any) -> Array:
    """An array with the grid's axes, of size 1 where the expression does not vary."""
    if isinstance(expression, Arithmetic):
        left, right = (
            compute(x, feeds, sizes, precision) for x in (expression.left, expression.right)
        )
        return np.asarray(OPERATIONS[expression.op_type](left, right))
    if isinstance(expression, Centres):
        length = int(feeds[expression.size.name][expression.entry])
        reach = 1 if expression.aligned and length > 1 else 1 - 1 / max(length, 1)
        along = [length if axis == expression.axis else 1 for axis in range(len(sizes))]
        return np.linspace(-reach, reach, length).reshape(along).astype(precision)
    if isinstance(expression, Leaf):
        stored = expression.tensor.stored()
        array = feeds[expression.tensor.name] if stored is None else stored
        return select(expression, array, sizes).astype(precision)
    return np.full([1] * len(sizes), expression, precision)


def select(leaf: Leaf, array: Array, sizes: Sequence[int]) -> Array:
    """The leaf's entries, with the grid's axes. `sizes` matter where one axis holds several."""
    picked = array[
        (*(place if isinstance(place, int) else slice(None) for place in leaf.places), ...)
    ]
    runs = zip((place for place in leaf.places if isinstance(place, tuple)), picked.shape)
    shape = [sizes[axis] if len(run) > 1 else length for run, length in runs for axis in run]
    ordered = picked.reshape(shape).transpose(np.argsort(leaf.axes).tolist())
    return np.expand_dims(ordered, [axis for axis in range(len(sizes)) if axis not in leaf.axes])
