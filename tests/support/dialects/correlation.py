"""RAFT-Stereo's correlation lookup."""

from functools import partial

import numpy as np

from tests.support.dialects.case import Case
from tests.support.dialects.edits import attributes, shaped
from tests.support.independent import bilinear


def corr_case(radius, draw, channels=1, length=None):
    batch, height, width = draw.pick((2, 3, 5), (3, 4, 2))
    length = length or draw.pick(9, 6)
    volume = draw.uniform((batch, height, width, length))
    coords = draw.uniform((batch, channels, height, width), -radius - 2, length + radius + 1)
    coords = coords.astype(np.float32)  # whatever the volume's type
    coords[0, 0, 0, :2] = 0, length - 1
    expected = np.zeros((batch, 2 * radius + 1, height, width))
    for b, k, y, x in np.ndindex(expected.shape):
        place = float(coords[b, 0, y, x]) + k - radius
        expected[b, k, y, x] = bilinear(volume[b, y, x][None], 0, place)
    inputs = {"volume": volume, "coords": coords}
    return Case("gsrewrite::CorrSampler", inputs, {"radius": radius}, expected)


CASES = {
    "radius4": partial(corr_case, 4),
    "radius0": partial(corr_case, 0),
    "two-channels": partial(corr_case, 1, channels=2),
    "length1": partial(corr_case, 1, length=1),
}
TYPICAL = "radius4"

REFUSALS = {
    "a negative radius": ("radius4", attributes(radius=-1)),
}
MISFITS = {
    "no radius": ("radius4", attributes(radius=None)),
    "a flattened volume": ("radius4", shaped(volume=(30, 1, 9))),
    "coords without a channel axis": ("radius4", shaped(coords=(2, 3, 5))),
}
