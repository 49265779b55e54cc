"""What the references share: sampling in float64 NumPy. Shares no code with the lowerings.

PyTorch is the definition. Where its 4-D and 5-D kernels disagree, on coordinates that are not
finite, zeros padding gives 0 and the other paddings read NaN as the axis's low edge.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_PIECE = 2**17  # values of the result


def grid_sample(
    x: Array, grid: Array, mode: str, padding: str, align_corners: bool, precision: Any = np.float64
) -> Array:
    """Sample x (N, C, *sizes) at grid (N, *points, rank), whose last axis runs (x, y, z).

    Pixel positions are rounded to `precision`, which decides near-ties in nearest mode.
    """
    if len(x) != len(grid):  # NumPy would broadcast
        raise ValueError(f"a sampler's input has a batch of {len(x)}, but its grid of {len(grid)}")
    points = grid.reshape(len(grid), math.prod(grid.shape[1:-1]), grid.shape[-1])

    def positions(part: slice) -> list[Array]:
        axes = zip(x.shape[2:], np.moveaxis(points[:, part].astype(precision), -1, 0)[::-1])
        return [(g + 1) / 2 * (n - 1) if align_corners else ((g + 1) * n - 1) / 2 for n, g in axes]

    return _in_pieces(x, grid.shape[1:-1], positions, mode, padding, align_corners)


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
    batch, *shape = positions[0].shape
    flat = [u.reshape(batch, math.prod(shape)) for u in positions]
    return _in_pieces(x, shape, lambda part: [u[:, part] for u in flat], mode, padding, aligned)


def _in_pieces(
    x: Array,
    shape: Sequence[int],
    positions: Callable[[slice], list[Array]],
    mode: str,
    padding: str,
    aligned: bool,
) -> Array:
    """Sample a few points at a time, so that only the result is large."""
    sizes, batch = x.shape[2:], np.arange(len(x))[:, None]
    pixels, result = np.moveaxis(x, 1, -1), np.zeros((*x.shape[:2], math.prod(shape)))
    step = max(_PIECE // max(math.prod(x.shape[:2]), 1), 1)
    for part in (slice(start, start + step) for start in range(0, result.shape[2], step)):
        total = np.moveaxis(result[:, :, part], 1, -1)
        with np.errstate(all="ignore"):
            axes = [
                neighbours(u, n, mode, padding, aligned) for u, n in zip(positions(part), sizes)
            ]
            for corner in itertools.product(*axes):
                inside = np.all([(i >= 0) & (i < n) for (i, _), n in zip(corner, sizes)], axis=0)
                index = [np.where(inside, i, 0).astype(np.int64) for i, _ in corner]
                weight = np.prod([w for _, w in corner], axis=0)
                term = pixels[(batch, *index)].astype(np.float64) * weight[..., None]
                total += np.where(inside[..., None], term, 0)
    return result.reshape(*x.shape[:2], *shape)


def neighbours(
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
