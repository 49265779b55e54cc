import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.interpolation import interpolate
from gsrewrite.operators.resampler.description import Resampler


def evaluate(sampler: Resampler, feeds: Feeds) -> Array:
    x, y = np.moveaxis(feeds[sampler.points.name].astype(np.float64), -1, 0)
    return np.moveaxis(interpolate(np.moveaxis(feeds[sampler.image.name], -1, 1), [y, x]), 1, -1)
