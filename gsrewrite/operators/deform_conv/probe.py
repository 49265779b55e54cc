import math

from gsrewrite.operators.deform_conv.description import DeformConv
from gsrewrite.operators.probing import SIZES, Probe, shape_or, size_or


def draw(probe: Probe, conv: DeformConv) -> None:
    rank, taps = len(conv.kernel), math.prod(conv.kernel) * conv.offset_groups
    batch = size_or(2, (conv.image, 0), (conv.offset, 0))
    depth = (
        conv.filters.static(1)
        or size_or(conv.groups * conv.offset_groups, (conv.image, 1)) // conv.groups
    )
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
