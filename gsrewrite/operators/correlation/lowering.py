"""RAFT-Stereo's lookup: a window's 2r + 2 neighbours are read once and share one fraction."""

import numpy as np

from gsrewrite.emit.builder import Builder, multiply
from gsrewrite.operators.correlation.description import Correlation
from gsrewrite.sampling import Lowered, Workload
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import real_type
from gsrewrite.sampling.taps import Axis


def lower(b: Builder, lookup: Correlation) -> Lowered:
    places = zip((0, 1, 2), (0, 2, 3))
    batch, height, width = (b.size((lookup.volume, v), (lookup.coords, c)) for v, c in places)
    rows, length = multiply([batch, height, width]), b.size((lookup.volume, 3))
    dtype, window = real_type(b, lookup.volume, lookup.coords), 2 * lookup.radius + 1

    coords = b.coordinates(lookup.coords)
    coords = coords if lookup.coords.static(1) == 1 else coords.slice(1, 0, 1)
    centre = coords.cast(dtype).reshape(rows, 1, 1)
    upper = (centre - centre.floor()).positive()
    steps = b.constant(np.arange(-lookup.radius, lookup.radius + 2).reshape(1, 1, -1), dtype)

    volume, work = (
        b.pixels(lookup.volume).reshape(rows, 1, length),
        Workload(rows, 1, (length,), window + 1),
    )
    found, method = sample(volume, work, [Axis(length, centre.floor() + steps)], "nearest", dtype)
    total = found.slice(2, 0, window) * (1 - upper) + found.slice(2, 1, window + 1) * upper
    result = total.reshape(batch, height * width, window).transpose(0, 2, 1)
    return Lowered(result.reshape(batch, window, height, width).cast(lookup.volume.dtype), method)
