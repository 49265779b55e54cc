"""theta times (x, y, z, 1), summed by broadcasting so that no base grid is stored."""

from collections.abc import Sequence

import numpy as np

from gsrewrite.emit.builder import LONGEST_STORED_RANGE, Builder
from gsrewrite.emit.labelled import Labelled, label
from gsrewrite.emit.value import Size, Value, multiply
from gsrewrite.operators.affine_grid.description import AffineGrid
from gsrewrite.sampling import Lowered
from gsrewrite.sampling.precision import real_type


def lower(b: Builder, affine: AffineGrid) -> Lowered:
    sizes = [b.entry(affine.size, 2 + axis) for axis in range(affine.rank)]
    grid = _planes(b, affine, sizes)
    result = grid.arrange("n", "p", "r").reshape(grid["n"], *sizes, affine.rank)
    return Lowered(result.cast(affine.theta.dtype), "Mul and Add")


def _planes(b: Builder, affine: AffineGrid, sizes: Sequence[Size]) -> Labelled:
    """The grid with one plane for each coordinate."""
    dtype, batch, ones = real_type(b, affine.theta), b.size((affine.theta, 0)), [1] * affine.rank
    theta = b.coordinates(affine.theta).cast(dtype).split(2, [1] * (affine.rank + 1))
    total, *columns = (column.reshape(batch * affine.rank, *ones) for column in reversed(theta))
    for axis, (size, column) in enumerate(zip(sizes, columns)):  # outermost first: z, y, x
        places = centres(b, size, affine.aligned, dtype)
        total = total + column * places.reshape(1, *ones[:axis], size, *ones[axis + 1 :])
    return label(total, n=batch, r=affine.rank, p=multiply(sizes))


def centres(b: Builder, size: Size, aligned: bool, dtype: int) -> Value:
    """Each pixel's centre in [-1, 1]. A single pixel sits at 0, as in PyTorch."""
    if isinstance(size, int) and size <= LONGEST_STORED_RANGE:
        return b.constant((2 * np.arange(size) + 1 - size) / max(size - aligned, 1), dtype)
    length = b.vector([size]).cast(dtype)
    return (b.arange(size, dtype, 2) + (1 - length)) / (length - int(aligned)).at_least(1)
