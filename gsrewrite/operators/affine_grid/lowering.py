"""AffineGrid: theta times (x, y, z, 1), summed by broadcasting so that no base grid is stored."""

import numpy as np

from gsrewrite.emit import quirks
from gsrewrite.emit.builder import LONGEST_STORED_RANGE, Builder, Size, Value, multiply
from gsrewrite.operators.affine_grid.description import AffineGrid
from gsrewrite.sampling import Lowered
from gsrewrite.sampling.precision import real_type


def lower(b: Builder, affine: AffineGrid) -> Lowered:
    dtype, batch, ones = real_type(b, affine.theta), b.size((affine.theta, 0)), [1] * affine.rank
    theta = b.coordinates(affine.theta).cast(dtype).split(2, [1] * (affine.rank + 1))
    total, *columns = (column.reshape(batch, affine.rank, *ones) for column in reversed(theta))
    sizes = [b.entry(affine.size, 2 + axis) for axis in range(affine.rank)]
    for axis, (size, column) in enumerate(zip(sizes, columns)):  # outermost first: z, y, x
        centres = _centres(b, size, affine.aligned, dtype)
        total = total + column * centres.reshape(1, 1, *ones[:axis], size, *ones[axis + 1 :])
    total = quirks.channels_last(total, batch, affine.rank, sizes, multiply(sizes))
    return Lowered(total.cast(affine.theta.dtype), "Mul and Add")


def _centres(b: Builder, size: Size, aligned: bool, dtype: int) -> Value:
    """Each pixel's centre in [-1, 1]. A single pixel sits at 0, as in PyTorch."""
    if isinstance(size, int) and size <= LONGEST_STORED_RANGE:
        return b.constant((2 * np.arange(size) + 1 - size) / max(size - aligned, 1), dtype)
    length = b.vector([size]).cast(dtype)
    return (b.arange(size, dtype, 2) + (1 - length)) / (length - int(aligned)).at_least(1)
