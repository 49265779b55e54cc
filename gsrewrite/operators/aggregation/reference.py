import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.aggregation.description import Aggregation
from gsrewrite.operators.interpolation import interpolate


def evaluate(sampler: Aggregation, feeds: Feeds) -> Array:
    features, weights = feeds[sampler.features.name], feeds[sampler.weights.name].astype(np.float64)
    (batch, _, channels), result = features.shape, np.zeros((*weights.shape[:2], features.shape[2]))
    for camera, level in np.ndindex(sampler.cameras, sampler.levels):
        height, width = feeds[sampler.shapes.name][camera, level].astype(int)
        pixels = features[:, int(feeds[sampler.starts.name][camera, level]) :][:, : height * width]
        x, y = np.moveaxis(feeds[sampler.locations.name][:, :, :, camera].astype(np.float64), -1, 0)
        image = np.moveaxis(pixels, -1, 1).reshape(batch, channels, height, width)
        samples = interpolate(image, [y * height - 0.5, x * width - 0.5])
        inside = (x > 0) & (x < 1) & (y > 0) & (y < 1)
        share = (weights[:, :, :, camera, level] * inside[..., None]).repeat(
            channels // sampler.groups, -1
        )
        result += np.einsum("ncap,napc->nac", samples, share)
    return result
