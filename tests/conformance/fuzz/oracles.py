"""The samplers in float64, written from their definitions. They share no code with gsrewrite.

A NaN in a result accepts any value: the point read a pixel that is not finite, its position is not
finite, or rounding may decide which pixel it reads.
"""

import itertools

import numpy as np


def grid_sample(x, grid, mode="linear", padding="zeros", aligned=False, margin=0.0):
    """`margin` is the distance in pixels by which rounding may move a point."""
    sizes, grid = np.array(x.shape[2:]), grid[..., ::-1].astype(np.float64)
    finite = (np.abs(grid) < 1e20).all(-1)
    grid = np.where(finite[..., None], grid, 0)
    positions = (grid + 1) / 2 * (sizes - 1) if aligned else ((grid + 1) * sizes - 1) / 2
    y = read(x, positions, mode, padding, aligned)
    for axis, step in itertools.product(range(len(sizes)), (-margin, margin)):
        if margin and (mode == "nearest" or not np.isfinite(x).all()):
            moved = read(x, positions + step * np.eye(len(sizes))[axis], mode, padding, aligned)
            y = np.where(moved != y if mode == "nearest" else np.isnan(moved), np.nan, y)
    return np.where(finite[:, None], y, np.nan)


def read(x, positions, mode="linear", padding="zeros", aligned=False):
    """X is (N, C, *sizes), and the positions are (N, *points, axes) in pixels, in X's order."""
    x = np.moveaxis(np.where(np.isfinite(x), x, np.nan), 1, -1)
    sizes, total = x.shape[1:-1], 0.0
    images = np.arange(len(x)).reshape(-1, *[1] * (positions.ndim - 2))
    axes = [_taps(positions[..., a], size, mode, padding, aligned) for a, size in enumerate(sizes)]
    for corner in itertools.product(*axes):
        pixels, weights = zip(*corner)
        inside = np.all([(p >= 0) & (p < size) for p, size in zip(pixels, sizes)], 0)
        index = [np.clip(p, 0, size - 1).astype(int) for p, size in zip(pixels, sizes)]
        values = x[(images, *index)] * np.prod(weights, 0)[..., None]
        total = total + np.where(inside[..., None], values, 0)
    return np.moveaxis(total, -1, 1)


def _taps(position, size, mode, padding, aligned):
    if mode == "cubic":  # pads each tap, where the other modes pad the position
        pixels = [np.floor(position) + step for step in (-1, 0, 1, 2)]
        return [(_pad(p, size, padding, aligned), _keys(abs(position - p))) for p in pixels]
    position = _pad(position, size, padding, aligned)
    if mode == "nearest":
        return [(np.rint(position), np.ones_like(position))]
    low = np.floor(position)
    return [(low, low + 1 - position), (low + 1, position - low)]


def _keys(d, a=-0.75):
    return np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4))


def _pad(position, size, padding, aligned):
    if padding == "reflection":
        start, span = (0, max(size - 1, 1)) if aligned else (-0.5, size)
        position = start + span - abs((position - start) % (2 * span) - span)
    return position if padding == "zeros" else np.clip(position, 0, size - 1)


def affine_grid(theta, sizes, aligned):
    """As in PyTorch, an axis of one pixel lies at 0."""
    axes = [np.linspace(-1, 1, n) * (1 if aligned else (n - 1) / n) * (n > 1) for n in sizes]
    base = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sizes)], -1)
    return np.einsum("...k,njk->n...j", base, theta)


def deform_conv(x, w, offset, bias, mask, strides, pads, dilations, group, offset_group):
    batch, out, kernel = len(x), offset.shape[2:], w.shape[2:]
    taps = np.indices(kernel).reshape(2, -1).T * dilations - pads[:2]
    origins = np.moveaxis(np.indices(out), 0, -1) * strides
    moves = np.moveaxis(offset.reshape(batch * offset_group, len(taps), 2, *out), 2, -1)
    images = x.reshape(batch * offset_group, -1, *x.shape[2:])
    columns = read(images, origins + taps[:, None, None] + moves)
    if mask is not None:
        columns = columns * mask.reshape(batch * offset_group, 1, len(taps), *out)
    columns = columns.reshape(batch, group, -1, *out)
    y = np.einsum("ngkhw,gfk->ngfhw", columns, w.reshape(group, -1, columns.shape[2]))
    return y.reshape(batch, -1, *out) + (0 if bias is None else bias[:, None, None])
