"""The definition in NumPy, and inputs that put a replacement to the test."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.deform_conv.description import DeformConv
from gsrewrite.operators.interpolation import interpolate
from gsrewrite.operators.probing import SIZES, Probe, shape_or, size_or


def evaluate(conv: DeformConv, feeds: Feeds) -> Array:
    x, filters, offset = (feeds[t.name] for t in (conv.image, conv.filters, conv.offset))
    bias, mask = (feeds[t.name] if t else None for t in (conv.bias, conv.mask))
    if conv.joint:
        offset, logits = np.split(offset.astype(np.float64), [offset.shape[1] // 3 * 2], axis=1)
        mask = (1 + np.tanh(logits / 2)) / 2
    names = "strides", "pads", "dilations", "groups", "offset_groups"
    return deform_conv(x, filters, offset, bias, mask, **{n: getattr(conv, n) for n in names})


def deform_conv(
    x: Array,
    weight: Array,
    offset: Array,
    bias: Array | None,
    mask: Array | None,
    *,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    offset_groups: int,
) -> Array:
    """Convolve x with taps moved by offset. Only the leading `pads` matter."""
    batch, channels = x.shape[:2]
    kernel, out = weight.shape[2:], offset.shape[2:]
    rank, taps, share = len(kernel), int(np.prod(kernel)), channels // offset_groups
    offset = offset.astype(np.float64).reshape(batch, offset_groups, taps, rank, *out)
    columns = np.zeros((batch, channels, taps, *out))
    places = list(np.ndindex(*kernel))
    for group, (tap, place) in itertools.product(range(offset_groups), enumerate(places)):
        positions = [
            index * strides[a] - pads[a] + place[a] * dilations[a] + offset[:, group, tap, a]
            for a, index in enumerate(np.indices(out))
        ]
        own = slice(group * share, (group + 1) * share)
        columns[:, own, tap] = interpolate(x[:, own], positions)
        if mask is not None:
            columns[:, own, tap] *= mask[:, None, group * taps + tap]
    depth = channels // groups * taps
    filters = weight.astype(np.float64).reshape(groups, -1, depth)
    result = filters @ columns.reshape(batch, groups, depth, int(np.prod(out)))
    result = result.reshape(batch, len(weight), *out)
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)


def draw(probe: Probe, conv: DeformConv) -> None:
    rank, taps = len(conv.kernel), math.prod(conv.kernel) * conv.offset_groups
    batch = size_or(2, (conv.image, 0), (conv.offset, 0))
    channels = size_or(conv.groups * conv.offset_groups, (conv.image, 1))
    depth = conv.filters.static(1) or channels // conv.groups
    filters = shape_or(conv.filters, [conv.groups, depth, *conv.kernel])
    image = shape_or(conv.image, [batch, depth * conv.groups, *SIZES[:rank]])
    offset = shape_or(conv.offset, [batch, taps * (rank + conv.joint), *SIZES[:rank]])
    probe.longest = max(image[2:])
    probe.values(conv.image, image)
    probe.put(conv.filters, probe.rng.uniform(-1, 1, filters) / math.sqrt(math.prod(filters[1:])))
    moves = probe.rng.uniform(-1, 1, offset)
    probe.put(conv.offset, probe.mix(moves, moves.round(), moves * probe.longest))
    if conv.mask:
        probe.values(conv.mask, [batch, taps, *offset[2:]])
    if conv.bias:
        probe.values(conv.bias, filters[:1])
