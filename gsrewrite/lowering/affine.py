"""AffineGrid: theta times (x, y, z, 1), summed by broadcasting so that no base grid is stored."""

import numpy as np

from gsrewrite.description import AffineGrid
from gsrewrite.emit.builder import LONGEST_STORED_RANGE, Builder, Size, Value, multiply
from gsrewrite.sampling import Lowered
from gsrewrite.sampling.precision import real_type


def lower_affine_grid(b: Builder, op: AffineGrid) -> Lowered:
    dtype, batch, ones = real_type(b, op.theta), b.size((op.theta, 0)), [1] * op.rank
    theta = b.coordinates(op.theta).cast(dtype).split(2, [1] * (op.rank + 1))
    total, *columns = (column.reshape(batch, op.rank, *ones) for column in reversed(theta))
    sizes = [b.entry(op.size, 2 + axis) for axis in range(op.rank)]
    for axis, (size, column) in enumerate(zip(sizes, columns)):  # outermost first: z, y, x
        centres = _centres(b, size, op.aligned, dtype)
        total = total + column * centres.reshape(1, 1, *ones[:axis], size, *ones[axis + 1 :])
    # onnx2tf would take a final Transpose for a change of layout, and drop it.
    total = total.reshape(batch, op.rank, multiply(sizes)).transpose(0, 2, 1)
    return total.reshape(batch, *sizes, op.rank).cast(op.theta.dtype), "Mul and Add"


def _centres(b: Builder, size: Size, aligned: bool, dtype: int) -> Value:
    """Each pixel's centre in [-1, 1]. A single pixel sits at 0, as in PyTorch."""
    if isinstance(size, int) and size <= LONGEST_STORED_RANGE:
        return b.constant((2 * np.arange(size) + 1 - size) / max(size - aligned, 1), dtype)
    length = b.vector([size]).cast(dtype)
    return (b.arange(size, dtype, 2) + (1 - length)) / (length - int(aligned)).at_least(1)
