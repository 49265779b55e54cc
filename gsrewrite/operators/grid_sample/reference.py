import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.operators.interpolation import grid_sample


def evaluate(sampler: GridSample, feeds: Feeds) -> Array:
    x, grid = (
        feeds[sampler.image.name],
        np.moveaxis(feeds[sampler.grid.name], sampler.grid_axis, -1),
    )
    narrow = sampler.mode == "nearest" and np.float64 not in (x.dtype, grid.dtype)
    precision: Any = np.float32 if narrow else np.float64
    grid = grid.astype(precision) / precision(sampler.grid_span)
    return grid_sample(x, grid, sampler.mode, sampler.padding, sampler.aligned, precision)


def near_ties(sampler: GridSample, feeds: Feeds, half: bool) -> Iterator[Array]:
    """With the grid moved by a rounding error each way. An exact tie has a right answer."""
    grid = feeds[sampler.grid.name]
    grid = np.moveaxis(grid, sampler.grid_axis, -1).astype(np.result_type(grid, np.float32))
    steps = (2e-3 if half else 1e-6) * np.maximum(np.abs(grid), sampler.grid_span)
    for axis, size in enumerate(() if half else feeds[sampler.image.name].shape[:1:-1]):
        scale = (size - sampler.aligned) / 2 / sampler.grid_span
        position = grid[..., axis].astype(np.float64) * scale + (size - 1) / 2
        steps[..., axis] *= position % 1 != 0.5
    for signs in itertools.product((-1, 1), repeat=sampler.rank):
        moved = np.moveaxis(grid + steps * np.array(signs, grid.dtype), -1, sampler.grid_axis)
        yield evaluate(sampler, {**feeds, sampler.grid.name: moved})
