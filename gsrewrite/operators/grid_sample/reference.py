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
