import math

import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.interpolation import interpolate
from gsrewrite.operators.rotate.description import Rotate


def evaluate(rotate: Rotate, feeds: Feeds) -> Array:
    image, (cx, cy) = feeds[rotate.image.name], feeds[rotate.centre.name].astype(np.float64)
    angle = -math.radians(feeds[rotate.angle.name].item())
    rows, columns = np.indices(image.shape[1:])[:, None]
    dx, dy = columns + 0.5 - cx, rows + 0.5 - cy
    x = dx * math.cos(angle) + dy * math.sin(angle) + cx - 0.5
    y = -dx * math.sin(angle) + dy * math.cos(angle) + cy - 0.5
    return np.asarray(interpolate(image[None], [y, x], rotate.mode)[0])
