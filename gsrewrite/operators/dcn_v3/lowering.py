"""position = the window's centre + scale·(the tap's place about that centre + its offset)"""

from collections.abc import Sequence

import numpy as np

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import label
from gsrewrite.emit.value import Value
from gsrewrite.operators.dcn_v3.description import DcnV3
from gsrewrite.sampling import Axis, Level, Lowered, Sampling
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import real_type


def lower(b: Builder, dcn: DcnV3) -> Lowered:
    x, dtype, taps = dcn.image, real_type(b, dcn.image, dcn.offsets), len(dcn.taps)
    batch, height, width = b.size((x, 0), (dcn.offsets, 0)), b.size((x, 1)), b.size((x, 2))
    rows, columns = b.size((dcn.offsets, 1)), b.size((dcn.offsets, 2))
    offsets = b.coordinates(dcn.offsets).cast(dtype)
    if dcn.mask is not None:
        weights = b.pixels(dcn.mask).cast(dtype)
    else:
        offsets = offsets.slice(3, 0, 3 * dcn.groups * taps).reshape(
            batch, rows * columns, dcn.groups, 3 * taps
        )
        offsets, weights = offsets.split(3, [2 * taps, taps])

    def per_channel(pairs: Sequence[Sequence[float]]) -> Value:
        return b.constant(np.resize(pairs, (1, 1, 1, 2 * dcn.groups * taps)), dtype)

    middle = np.multiply(dcn.dilations, np.subtract(dcn.kernel, 1)) // 2
    places = middle - dcn.pads + dcn.scale * (np.multiply(dcn.taps, dcn.dilations) - middle)
    across = b.arange(columns, dtype, dcn.strides[0]).reshape(1, 1, columns, 1) * per_channel(
        [(1, 0)]
    )
    down = b.arange(rows, dtype, dcn.strides[1]).reshape(1, rows, 1, 1) * per_channel([(0, 1)])
    offsets = offsets.reshape(batch, rows, columns, 2 * dcn.groups * taps)
    positions = offsets * dcn.scale + (across + per_channel(places)) + down

    each = {"n": batch, "p": rows * columns, "h": dcn.groups, "g": taps}
    image = label(b.pixels(x), n=batch, s=height * width, h=dcn.groups, c=dcn.depth)
    level = Level((Axis(width), Axis(height)), taps)
    samples = sample(
        Sampling(
            image, (level,), label(positions, **each, r=2), dtype, weights=label(weights, **each)
        )
    )
    result = samples.result.arrange("n", "p", "hc").reshape(batch, rows, columns, image["hc"])
    return Lowered(result.cast(x.dtype), samples.method)
