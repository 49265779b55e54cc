import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.correlation.description import Correlation
from gsrewrite.operators.interpolation import interpolate


def evaluate(lookup: Correlation, feeds: Feeds) -> Array:
    return correlation_lookup(feeds[lookup.volume.name], feeds[lookup.coords.name], lookup.radius)


def correlation_lookup(volume: Array, coords: Array, radius: int) -> Array:
    """Read each row of volume (B, H, W, W2) around coords (B, 1, H, W): (B, 2r + 1, H, W)."""
    batch, height, width, length = volume.shape
    rows = volume.reshape(batch * height * width, 1, length)
    positions = coords[:, 0].astype(np.float64).reshape(-1, 1) + np.arange(-radius, radius + 1)
    window = interpolate(rows, [positions]).reshape(batch, height, width, 2 * radius + 1)
    return window.transpose(0, 3, 1, 2)
