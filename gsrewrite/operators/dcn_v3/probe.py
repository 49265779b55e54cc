from gsrewrite.operators.dcn_v3.description import DcnV3
from gsrewrite.operators.probing import Probe, shape_or, size_or


def draw(probe: Probe, dcn: DcnV3) -> None:
    batch, count = size_or(2, (dcn.image, 0), (dcn.offsets, 0)), dcn.groups * len(dcn.taps)
    image = shape_or(dcn.image, [batch, 5, 7, dcn.groups * dcn.depth])
    shape = shape_or(dcn.offsets, [batch, 4, 6, count * (2 if dcn.mask else 3)])
    probe.longest = max(image[1:3])
    probe.values(dcn.image, image)
    moves = probe.rng.uniform(-1, 1, shape)
    probe.put(dcn.offsets, probe.mix(moves, moves.round(), moves * 4))
    if dcn.mask:
        probe.values(dcn.mask, [*shape[:3], count])
