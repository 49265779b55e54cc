"""RAFT-Stereo's lookup in a correlation volume."""

from typing import Any

from gsrewrite.pytorch.kernels.call import Call, tensor, whole


def read(volume: Any, coords: Any, radius: Any) -> Call:
    radius = whole("radius", radius)
    return Call(
        "gsrewrite::CorrSampler",
        (tensor("volume", volume, 4), tensor("coords", coords, 4)),
        {"radius": radius},
        lambda volume, _: (volume[0], 2 * radius + 1, volume[1], volume[2]),
    )
