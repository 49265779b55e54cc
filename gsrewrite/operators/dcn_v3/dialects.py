import math
from functools import partial

from gsrewrite import limits
from gsrewrite.errors import Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.operators.contract import (
    floating,
    inputs,
    not_empty,
    only_attributes,
    real,
    shaped,
    whole,
)
from gsrewrite.operators.dcn_v3.description import DcnV3
from gsrewrite.operators.record import Dialect, Reading

_V3 = (
    "kernel_w kernel_h stride_w stride_h pad_w pad_h dilation_w dilation_h offset_scale im2col_step"
)
_V4 = "kw kh sw sh pw ph dw dh offscale step"


def dcn(node: Node, names: str, order: str) -> Reading:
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
        raise Refusal(f"its offsets and weights should have {3 * groups * taps} channels")
    mask = mask and shaped("mask", mask, *lead, groups * taps)
    image, scale = not_empty("X", image, slice(1, 3)), real(scale_name, node.attribute(scale_name))
    description = DcnV3(
        image, offsets, mask, groups, depth, kernel, strides, pads, dilations, scale, bool(hollow)
    )
    note = "remove_center is followed as exported; the DCNv3 plugin ignores it"
    return Reading(description, (note,) * bool(hollow and mask))


NAMES: dict[str, Dialect] = {
    "TRTDCNv3": partial(dcn, names=_V3, order="X offset mask"),
    "DCNv4_Plugin": partial(dcn, names=_V4, order="X offset_mask"),
}
