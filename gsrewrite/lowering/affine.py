"""AffineGrid: theta times (x, y, z, 1), summed by broadcasting so that no base grid is stored."""

import numpy as np

from gsrewrite.builder import LONGEST_STORED_RANGE, Builder, Size, Value
from gsrewrite.description import AffineGrid
from gsrewrite.lowering.precision import real_type
from gsrewrite.lowering.sampling import Lowered


def lower_affine_grid(b: Builder, op: AffineGrid) -> Lowered:
    dtype, batch, ones = real_type(b, op.theta), b.size((op.theta, 0)), [1] * op.rank
    theta = b.coordinates(op.theta).cast(dtype).split(2, [1] * (op.rank + 1))
    total, *columns = (column.reshape(batch, op.rank, *ones) for column in reversed(theta))
    for axis, column in enumerate(columns):  # outermost first: z, y, x
        size = b.entry(op.size, 2 + axis)
        centres = _centres(b, size, op.aligned, dtype)
        total = total + column * centres.reshape(1, 1, *ones[:axis], size, *ones[axis + 1 :])
    return total.transpose(0, *range(2, op.rank + 2), 1).cast(op.theta.dtype), "Mul and Add"


def _centres(b: Builder, size: Size, aligned: bool, dtype: int) -> Value:
    """Each pixel's centre in [-1, 1]. A single pixel sits at 0, as in PyTorch."""
    if isinstance(size, int) and size <= LONGEST_STORED_RANGE:
        return b.constant((2 * np.arange(size) + 1 - size) / max(size - aligned, 1), dtype)
    length = b.vector([size]).cast(dtype)
    return (b.arange(size, dtype, 2) + (1 - length)) / (length - int(aligned)).at_least(1)
