from collections.abc import Sequence

import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.affine_grid.description import AffineGrid


def evaluate(affine: AffineGrid, feeds: Feeds) -> Array:
    return affine_grid(feeds[affine.theta.name], feeds[affine.size.name].tolist(), affine.aligned)


def affine_grid(theta: Array, size: Sequence[int], align_corners: bool) -> Array:
    """Apply theta (N, rank, rank + 1) to the pixel centres of an image of shape `size`."""
    axes = []
    for length in size[2:]:
        reach = 1 - 1 / max(length, 1) if length == 1 or not align_corners else 1
        axes.append(np.linspace(-reach, reach, length))
    mesh = np.meshgrid(*axes, indexing="ij")
    points = np.stack([*mesh[::-1], np.ones_like(mesh[0])], axis=-1)
    return np.asarray(np.einsum("...k,njk->n...j", points, theta.astype(np.float64)))
