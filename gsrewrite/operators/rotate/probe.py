import numpy as np

from gsrewrite.operators.probing import Probe, shape_or
from gsrewrite.operators.rotate.description import Rotate


def draw(probe: Probe, rotate: Rotate) -> None:
    image = shape_or(rotate.image, [3, 5, 7])
    probe.values(rotate.image, image)
    probe.longest = max(image[1:])
    angle, centre = probe.rng.uniform(-180, 180), probe.rng.uniform(0.2, 0.8, 2) * image[:0:-1]
    if rotate.mode == "nearest":  # right angles, about a centre that keeps every point off a tie
        angle, centre = 90.0 * round(angle / 90), np.add(np.floor(centre), (0.125, 0))
    probe.put(rotate.angle, np.full([1] * len(rotate.angle.dims), angle))
    probe.put(rotate.centre, centre)
