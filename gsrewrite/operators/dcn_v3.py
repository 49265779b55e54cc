"""InternImage's DCNv3, and DCNv4: deformable attention around each pixel.

position = the window's centre + scale·(the tap's place about that centre + its offset)
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gsrewrite import limits
from gsrewrite.emit.graph import Builder, Value
from gsrewrite.emit.layout import label
from gsrewrite.errors import Misfit
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Array, Feeds, Tensor, either
from gsrewrite.operators.base import Description, Operator, ParsedNode, Parser
from gsrewrite.operators.interpolation import interpolate
from gsrewrite.operators.parsing import (
    floating,
    inputs,
    not_empty,
    only_attributes,
    real,
    shaped,
    whole,
)
from gsrewrite.operators.probing import Probe, shape_or, size_or
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Axis, Level, Sample, Sampling


@dataclass(frozen=True)
class DcnV3(Description):
    """image (N, H, W, G·D), offsets (N, Ho, Wo, G·K·2), mask (N, Ho, Wo, G·K) -> (N, Ho, Wo, G·D).

    Without a mask, each group's K weights follow its offsets, and spare channels follow them all.
    Every pair here is (x, y).
    """

    image: Tensor
    offsets: Tensor
    mask: Tensor | None
    groups: int
    depth: int
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    dilations: tuple[int, ...]
    scale: float  # of the offsets, and of the window about its centre
    hollow: bool  # the middle tap is left out

    @property
    def taps(self) -> list[tuple[int, int]]:
        """Each tap's column and row in the kernel."""
        width, height = self.kernel
        every = ((column, row) for column in range(width) for row in range(height))
        return [tap for tap in every if not (self.hollow and tap == (width // 2, height // 2))]

    @property
    def result(self) -> Tensor:
        batch = either(self.image.dims[0], self.offsets.dims[0])
        return Tensor(
            "", self.image.dtype, (batch, *self.offsets.dims[1:3], self.groups * self.depth)
        )

    def __str__(self) -> str:
        return f"DCNv{3 if self.mask else 4} {self.kernel[1]}x{self.kernel[0]}"


_V3 = (
    "kernel_w kernel_h stride_w stride_h pad_w pad_h dilation_w dilation_h offset_scale im2col_step"
)
_V4 = "kw kh sw sh pw ph dw dh offscale step"


def dcn(node: Node, names: str, order: str) -> ParsedNode:
    only_attributes(node, f"{names} group group_channels remove_center")
    image, offsets, *masks = inputs(node, order)
    mask = masks[0] if masks else None
    *geometry, scale_name, _ = names.split()
    numbers = [whole(name, node.attribute(name), int(name[0] != "p")) for name in geometry]
    kernel, strides, pads, dilations = (tuple(numbers[first : first + 2]) for first in (0, 2, 4, 6))
    groups, depth = (whole(name, node.attribute(name), 1) for name in ("group", "group_channels"))
    hollow = whole("remove_center", node.attribute("remove_center", 0), 0, 1)
    taps = whole("kernel's number of taps", math.prod(kernel) - hollow, 1, limits.KERNEL_TAPS)

    image = shaped("X", floating("X", image), None, None, None, groups * depth)
    spans = zip((2, 1), kernel, strides, pads, dilations)
    columns, rows = (
        size and (size + 2 * pad - dilation * (length - 1) - 1) // stride + 1
        for axis, length, stride, pad, dilation in spans
        for size in [image.static(axis)]
    )
    lead = image.static(0), rows, columns
    offsets = shaped(
        "offset", floating("offset", offsets), *lead, groups * taps * 2 if mask else None
    )
    if mask is None and offsets.static(3) not in (
        None,
        3 * groups * taps,
        -(-3 * groups * taps // 8) * 8,
    ):
        raise Misfit(f"its offsets and weights should have {3 * groups * taps} channels")
    mask = mask and shaped("mask", mask, *lead, groups * taps)
    image, scale = not_empty("X", image, slice(1, 3)), real(scale_name, node.attribute(scale_name))
    description = DcnV3(
        image, offsets, mask, groups, depth, kernel, strides, pads, dilations, scale, bool(hollow)
    )
    note = "remove_center is followed as exported; the DCNv3 plugin ignores it"
    return ParsedNode(description, (note,) if hollow and mask else ())


NAMES: dict[str, Parser] = {
    "TRTDCNv3": partial(dcn, names=_V3, order="X offset mask"),
    "DCNv4_Plugin": partial(dcn, names=_V4, order="X offset_mask"),
}


def lower(b: Builder, dcn: DcnV3, sample: Sample) -> Value:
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
    across = (b.arange(columns, dtype) * dcn.strides[0]).reshape(1, 1, columns, 1) * per_channel(
        [(1, 0)]
    )
    down = (b.arange(rows, dtype) * dcn.strides[1]).reshape(1, rows, 1, 1) * per_channel([(0, 1)])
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
    result = samples.arrange("n", "p", "hc").reshape(batch, rows, columns, image["hc"])
    return result.cast(x.dtype)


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
        samples = np.moveaxis(interpolate(own, positions), 1, -1)
        result[..., group, :] += samples * weights[..., group, tap, None]
    return result.reshape(*lead[:3], dcn.groups * dcn.depth)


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


OPERATOR = Operator(
    DcnV3,
    NAMES,
    lower,
    evaluate,
    draw,
)
