"""What each sampler computes, in float64 NumPy. Shares no code with the lowering.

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
    return _interpolate(x, positions, mode, padding, align_corners)


def affine_grid(theta: Array, size: Sequence[int], align_corners: bool) -> Array:
    """Apply theta (N, rank, rank + 1) to the pixel centres of an image of shape `size`."""
    axes = []
    for length in size[2:]:
        reach = 1 - 1 / max(length, 1) if length == 1 or not align_corners else 1
        axes.append(np.linspace(-reach, reach, length))
    mesh = np.meshgrid(*axes, indexing="ij")
    points = np.stack([*mesh[::-1], np.ones_like(mesh[0])], axis=-1)
    return np.asarray(np.einsum("...k,njk->n...j", points, theta.astype(np.float64)))


def correlation_lookup(volume: Array, coords: Array, radius: int) -> Array:
    """Read each row of volume (B, H, W, W2) around coords (B, 1, H, W): (B, 2r + 1, H, W)."""
    batch, height, width, length = volume.shape
    rows = volume.reshape(batch * height * width, 1, length)
    positions = coords[:, 0].astype(np.float64).reshape(-1, 1) + np.arange(-radius, radius + 1)
    window = _interpolate(rows, [positions]).reshape(batch, height, width, 2 * radius + 1)
    return window.transpose(0, 3, 1, 2)


def deformable_attention(
    value: Array, shapes: Array, starts: Array, locations: Array, weights: Array
) -> Array:
    """Sum weighted samples of value (N, S, M, D) at locations (N, Q, M, L, P, 2): (N, Q, M, D)."""
    batch, _, heads, depth = value.shape
    result = np.zeros((batch, locations.shape[1], heads, depth))
    for level, ((height, width), start) in enumerate(zip(shapes, starts)):
        for head in range(heads):
            pixels = value[:, start : start + height * width, head]
            image = pixels.transpose(0, 2, 1).reshape(batch, depth, height, width)
            grid = 2 * locations[:, :, head, level].astype(np.float64) - 1
            samples = grid_sample(image, grid, "linear", "zeros", False)
            result[:, :, head] += np.einsum("ndqp,nqp->nqd", samples, weights[:, :, head, level])
    return result


def deform_conv(
    x: Array,
    weight: Array,
    offset: Array,
    bias: Array | None,
    mask: Array | None,
    *,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    offset_groups: int,
) -> Array:
    """Convolve x with taps moved by offset. Only the leading `pads` matter."""
    batch, channels = x.shape[:2]
    kernel, out = weight.shape[2:], offset.shape[2:]
    rank, taps, share = len(kernel), int(np.prod(kernel)), channels // offset_groups
    offset = offset.astype(np.float64).reshape(batch, offset_groups, taps, rank, *out)
    columns = np.zeros((batch, channels, taps, *out))
    for group, (tap, place) in itertools.product(
        range(offset_groups), enumerate(np.ndindex(*kernel))
    ):
        positions = [
            index * strides[a] - pads[a] + place[a] * dilations[a] + offset[:, group, tap, a]
            for a, index in enumerate(np.indices(out))
        ]
        own = slice(group * share, (group + 1) * share)
        columns[:, own, tap] = _interpolate(x[:, own], positions)
        if mask is not None:
            columns[:, own, tap] *= mask[:, None, group * taps + tap]
    depth = channels // groups * taps
    filters = weight.astype(np.float64).reshape(groups, -1, depth)
    result = filters @ columns.reshape(batch, groups, depth, int(np.prod(out)))
    result = result.reshape(batch, len(weight), *out)
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)


def _interpolate(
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
