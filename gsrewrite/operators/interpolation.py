"""What the references share: sampling in float64 NumPy. Shares no code with the lowerings.

PyTorch is the definition. Where its 4-D and 5-D kernels disagree, on coordinates that are not
finite, zeros padding gives 0 and the other paddings read NaN as the axis's low edge.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def grid_sample(
    x: Array, grid: Array, mode: str, padding: str, align_corners: bool, precision: Any = np.float64
) -> Array:
    """Sample x (N, C, *sizes) at grid (N, *points, rank), whose last axis runs (x, y, z).

    Pixel positions are rounded to `precision`, which decides near-ties in nearest mode.
    """
    if len(x) != len(grid):  # NumPy would broadcast
        raise ValueError(f"a sampler's input has a batch of {len(x)}, but its grid of {len(grid)}")
    positions = []
    for size, g in zip(x.shape[2:], np.moveaxis(grid.astype(precision), -1, 0)[::-1]):
        with np.errstate(all="ignore"):
            positions.append(
                (g + 1) / 2 * (size - 1) if align_corners else ((g + 1) * size - 1) / 2
            )
    return interpolate(x, positions, mode, padding, align_corners)


def as_type(result: Array, dtype: np.dtype) -> Array:
    """Cast as the standard does: integers are truncated, here after shedding rounding errors."""
    if dtype.kind in "iu":
        result = np.clip(result.round(9), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return result.astype(dtype)


def interpolate(
    x: Array,
    positions: Sequence[Array],
    mode: str = "linear",
    padding: str = "zeros",
    aligned: bool = False,
) -> Array:
    """Read x (N, C, *sizes) at pixel positions, one (N, *points) array per axis."""
    sizes, shape = x.shape[2:], positions[0].shape
    batch = np.arange(len(x)).reshape(-1, *[1] * (len(shape) - 1))
    pixels = np.moveaxis(x, 1, -1)
    result = np.zeros((*shape, x.shape[1]))
    with np.errstate(all="ignore"):
        axes = [_neighbours(u, size, mode, padding, aligned) for u, size in zip(positions, sizes)]
        for corner in itertools.product(*axes):
            inside = np.all([(i >= 0) & (i < s) for (i, _), s in zip(corner, sizes)], axis=0)
            index = [np.where(inside, i, 0).astype(np.int64) for i, _ in corner]
            weight = np.prod([w for _, w in corner], axis=0)
            term = pixels[(batch, *index)].astype(np.float64) * weight[..., None]
            result += np.where(inside[..., None], term, 0)
    return np.moveaxis(result, -1, 1)


def _neighbours(
    u: Array, size: int, mode: str, padding: str, aligned: bool
) -> list[tuple[Array, Array]]:
    """List the (pixel, weight) pairs that position u reads along one axis."""

    def pad(v: Array) -> Array:
        if padding == "reflection":
            low, span = (0, size - 1) if aligned else (-0.5, size)
            flips, rest = np.divmod(np.abs(v - low), span)
            v = low + np.where(flips % 2 == 0, rest, span - rest)
        return v if padding == "zeros" else np.clip(np.nan_to_num(v), 0, size - 1)

    if mode == "nearest":
        return [(np.rint(pad(u)), np.ones_like(u))]
    if mode == "linear":
        v = pad(u)
        return [(np.floor(v), 1 - v % 1), (np.floor(v) + 1, v % 1)]
    pairs = []
    for step in (-1, 0, 1, 2):
        d = np.abs(np.nan_to_num(u % 1) - step)
        near, far = 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * d**3 + 3.75 * d**2 - 6 * d + 3
        pairs.append((pad(np.floor(u) + step), np.where(d <= 1, near, far)))
    return pairs
