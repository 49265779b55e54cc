import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.interpolation import interpolate
from gsrewrite.operators.rotate.description import Rotate


def evaluate(rotate: Rotate, feeds: Feeds, nudge: Sequence[float] = (0, 0)) -> Array:
    image, (cx, cy) = feeds[rotate.image.name], feeds[rotate.centre.name].astype(np.float64)
    angle = -math.radians(feeds[rotate.angle.name].item())
    rows, columns = np.indices(image.shape[1:])[:, None]
    dx, dy = columns + 0.5 - cx, rows + 0.5 - cy
    x = dx * math.cos(angle) + dy * math.sin(angle) + cx - 0.5
    y = -dx * math.sin(angle) + dy * math.cos(angle) + cy - 0.5
    return np.asarray(interpolate(image[None], [y + nudge[0], x + nudge[1]], rotate.mode)[0])


def near_ties(rotate: Rotate, feeds: Feeds, half: bool) -> Iterator[Array]:
    step = (2e-3 if half else 1e-6) * max(feeds[rotate.image.name].shape[1:])
    for nudge in itertools.product((-step, step), repeat=2):
        yield evaluate(rotate, feeds, nudge)
