import itertools

import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.dcn_v3.description import DcnV3
from gsrewrite.operators.interpolation import interpolate


def evaluate(dcn: DcnV3, feeds: Feeds) -> Array:
    image, offsets = feeds[dcn.image.name], feeds[dcn.offsets.name].astype(np.float64)
    lead, taps = (*offsets.shape[:3], dcn.groups), len(dcn.taps)
    if dcn.mask is not None:
        weights = feeds[dcn.mask.name].reshape(*lead, taps)
    else:
        both = offsets[..., : 3 * dcn.groups * taps].reshape(*lead, 3 * taps)
        offsets, weights = both[..., : 2 * taps], both[..., 2 * taps :]
    offsets, result = offsets.reshape(*lead, taps, 2), np.zeros((*lead, dcn.depth))
    outputs = np.indices(lead[1:3])[::-1]
    for group, (tap, place) in itertools.product(range(dcn.groups), enumerate(dcn.taps)):
        positions = []
        for a in (1, 0):
            middle = dcn.dilations[a] * (dcn.kernel[a] - 1) // 2
            moved = place[a] * dcn.dilations[a] - middle + offsets[..., group, tap, a]
            positions.append(outputs[a] * dcn.strides[a] - dcn.pads[a] + middle + moved * dcn.scale)
        own = np.moveaxis(image[..., group * dcn.depth : (group + 1) * dcn.depth], -1, 1)
        result[..., group, :] += (
            np.moveaxis(interpolate(own, positions), 1, -1) * weights[..., group, tap, None]
        )
    return result.reshape(*lead[:3], dcn.groups * dcn.depth)
