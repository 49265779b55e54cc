import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.model.tensors import FLOAT32
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.operators.probing import SIZES, Probe, shape_or, size_or


def draw(probe: Probe, sampler: GridSample) -> None:
    batch = size_or(2, (sampler.image, 0), (sampler.grid, 0))
    shape = shape_or(sampler.image, [batch, 3, *SIZES[: sampler.rank]])
    points = [size_or(4 + axis, (sampler.grid, axis)) for axis in sampler.point_axes]
    probe.values(sampler.image, shape)
    grid = (2 * probe.points(shape[2:], [batch, *points]) - 1) * sampler.grid_span
    if sampler.mode == "nearest":  # a tie may fall either way, so move those to the first pixel
        stored = grid.astype(tensor_dtype_to_np_dtype(sampler.grid.dtype or FLOAT32)).astype(float)
        sizes = np.array(shape[:1:-1])
        position = stored / sampler.grid_span * (sizes - sampler.aligned) / 2 + (sizes - 1) / 2
        tie = np.abs(position % 1 - 0.5) < np.minimum(1e-6 * (sizes + 100), 0.25)
        grid = np.where(tie, sampler.grid_span * (-1 if sampler.aligned else -1 + 1 / sizes), grid)
    probe.put(sampler.grid, np.moveaxis(grid, -1, sampler.grid_axis))
