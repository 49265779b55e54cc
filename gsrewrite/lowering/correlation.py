"""RAFT-Stereo's lookup: a window's 2r + 2 neighbours are read once and share one fraction."""

import numpy as np

from gsrewrite.description import Correlation
from gsrewrite.emit.builder import Builder, multiply
from gsrewrite.sampling import Lowered, sample
from gsrewrite.sampling.choice import Workload
from gsrewrite.sampling.precision import real_type
from gsrewrite.sampling.taps import Axis


def lower_correlation(b: Builder, op: Correlation) -> Lowered:
    places = zip((0, 1, 2), (0, 2, 3))
    batch, height, width = (b.size((op.volume, v), (op.coords, c)) for v, c in places)
    rows, length = multiply([batch, height, width]), b.size((op.volume, 3))
    dtype, window = real_type(b, op.volume, op.coords), 2 * op.radius + 1

    coords = b.coordinates(op.coords)
    coords = coords if op.coords.static(1) == 1 else coords.slice(1, 0, 1)
    centre = coords.cast(dtype).reshape(rows, 1, 1)
    upper = (centre - centre.floor()).positive()
    steps = b.constant(np.arange(-op.radius, op.radius + 2).reshape(1, 1, -1), dtype)

    volume, work = (
        b.pixels(op.volume).reshape(rows, 1, length),
        Workload(rows, 1, (length,), window + 1),
    )
    found, method = sample(volume, work, [Axis(length, centre.floor() + steps)], "nearest", dtype)
    total = found.slice(2, 0, window) * (1 - upper) + found.slice(2, 1, window + 1) * upper
    result = total.reshape(batch, height * width, window).transpose(0, 2, 1)
    return result.reshape(batch, window, height, width).cast(op.volume.dtype), method
