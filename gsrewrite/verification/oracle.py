"""Hold a sampler's result to the NumPy reference, allowing for what rounding may decide."""

import itertools
from collections.abc import Iterator

import numpy as np

from gsrewrite.model.tensors import INTEGERS, Array, Feeds
from gsrewrite.operators import operator_of
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.operators.interpolation import as_type
from gsrewrite.operators.probing import stored
from gsrewrite.operators.record import Description
from gsrewrite.operators.warp.description import Warp
from gsrewrite.verification import tolerance
from gsrewrite.verification.compare import Bounds, Difference, difference

NAME = "NumPy reference"


def jumps(sampler: Description) -> bool:
    """Whether a rounding error can change its result by a whole step."""
    return _is_nearest(sampler) or sampler.result.dtype in INTEGERS


def judge(
    sampler: Description, feeds: Feeds, actual: Array, longest: int, half: bool
) -> Difference:
    exact, dtype = (
        operator_of(sampler).reference(sampler, feeds),
        stored(0, sampler.result.dtype).dtype,
    )
    bounds = tolerance.for_sampler(exact, sampler.result.dtype, longest, half)
    if dtype.kind in "iu" and actual.shape == exact.shape:
        # Integers are truncated, so only a value close to a whole number may fall either way.
        low, high = (as_type(exact + slack, dtype) for slack in (-bounds.atol, bounds.atol))
        expected = as_type(exact, dtype) if _is_nearest(sampler) else np.clip(actual, low, high)
        bounds = Bounds()
    else:
        expected = as_type(exact, dtype)
    del exact
    found = difference(actual, expected, bounds)
    if not (found.differs and isinstance(sampler, GridSample) and _is_nearest(sampler)):
        return found
    for grid in _nudged(sampler, feeds, half) if actual.shape == expected.shape else ():
        other = operator_of(sampler).reference(sampler, {**feeds, sampler.grid.name: grid})
        other = as_type(other, dtype)
        np.copyto(expected, other, where=np.isclose(actual, other, bounds.rtol, 0))
    return difference(actual, expected, bounds)


def _is_nearest(sampler: Description) -> bool:
    plain = sampler.sampler if isinstance(sampler, Warp) else sampler
    return isinstance(plain, GridSample) and plain.mode == "nearest"


def _nudged(sampler: GridSample, feeds: Feeds, half: bool) -> Iterator[Array]:
    """The grid, moved by a rounding error in each direction. An exact tie has a right answer."""
    grid = feeds[sampler.grid.name]
    grid = np.moveaxis(grid, sampler.grid_axis, -1).astype(np.result_type(grid, np.float32))
    steps = (2e-3 if half else 1e-6) * np.maximum(np.abs(grid), sampler.grid_span)
    for axis, size in enumerate(() if half else feeds[sampler.image.name].shape[:1:-1]):
        scale = (size - sampler.aligned) / 2 / sampler.grid_span
        position = grid[..., axis].astype(np.float64) * scale + (size - 1) / 2
        steps[..., axis] *= position % 1 != 0.5
    for signs in itertools.product((-1, 1), repeat=sampler.rank):
        yield np.moveaxis(grid + steps * np.array(signs, grid.dtype), -1, sampler.grid_axis)
