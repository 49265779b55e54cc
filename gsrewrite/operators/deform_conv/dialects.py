"""DeformConv, and the deformable convolutions of MMCV, TensorRT and torchvision."""

import math
from functools import partial
from typing import Any

from gsrewrite import limits
from gsrewrite.errors import Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Tensor
from gsrewrite.operators.contract import floating, inputs, not_empty, scalar, shaped, whole
from gsrewrite.operators.deform_conv.description import DeformConv
from gsrewrite.operators.record import Dialect, Reading


def standard(node: Node) -> Reading:
    x, w, offset, bias, mask = inputs(node, "X W offset [B] [mask]")
    names = {"strides": 1, "pads": 0, "dilations": 1, "group": 1, "offset_group": 1}
    options = [node.attribute(name, default) for name, default in names.items()]
    options.append(node.attribute("kernel_shape"))
    return Reading(_convolution(x, w, offset, bias, mask, *options), standard=node.opset >= 19)


def plugin(node: Node, modulated: bool) -> Reading:
    if modulated:
        x, offset, mask, w, bias = inputs(node, "X offset mask W [B]")
    else:
        (x, offset, w), mask, bias = inputs(node, "X offset W"), None, None
    if missing := [
        name for name in ("stride", "padding", "dilation") if name not in node.attributes
    ]:
        raise Refusal(f"it lacks the attribute {missing[0]}; add it to the node")
    stride, pads, dilation = map(node.attribute, ("stride", "padding", "dilation"))
    if isinstance(pads, list) and len(pads) == 4:  # mmdeploy writes (top, bottom, left, right)
        pads = pads[::2] + pads[1::2]
    groups = node.attribute("groups", node.attribute("group", 1))
    offset_groups = node.attribute("deform_groups", node.attribute("deformable_group", 1))
    conv = _convolution(x, w, offset, bias, mask, stride, pads, dilation, groups, offset_groups)
    unequal = any(len(set(pair)) > 1 for pair in (conv.strides, conv.pads, conv.dilations))
    note = "pairs are read as (height, width), as exported; TensorRT plugins swap them"
    return Reading(conv, (note,) * unequal)


def torchvision(node: Node) -> Reading:
    names = "stride_h stride_w pad_h pad_w dilation_h dilation_w groups offset_groups use_mask"
    x, w, offset, mask, bias, *given = inputs(node, f"X W offset [mask] [B] {names}")
    *pairs, groups, offset_groups, use_mask = map(scalar, names.split(), given)
    if use_mask and mask is None:
        raise Refusal("it sets use_mask but lacks the mask")
    options = pairs[:2], pairs[2:4], pairs[4:], groups, offset_groups
    return Reading(_convolution(x, w, offset, bias, mask if use_mask else None, *options))


def _convolution(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    strides: Any,
    pads: Any,
    dilations: Any,
    groups: Any,
    offset_groups: Any,
    kernel: Any = None,
) -> DeformConv:
    if kernel is None and (w.shape is None or None in map(w.static, range(2, len(w.shape)))):
        raise Refusal("the size of its kernel is not fixed; give W a static shape")
    kernel = list(w.dims[2:]) if kernel is None else kernel
    rank = (x.rank - 2) if x.rank else len(kernel) if isinstance(kernel, list) else 0
    rank = whole("number of spatial axes", rank, 1, limits.SPATIAL_AXES)
    w = shaped("W", w, *[None] * (rank + 2))
    kernel, strides = _each("kernel", kernel, rank, 1), _each("strides", strides, rank, 1)
    dilations = _each("dilations", dilations, rank, 1)
    both_ends = isinstance(pads, list) and len(pads) == 2 * rank
    pads = _each("pads", pads, 2 * rank, 0) if both_ends else _each("pads", pads, rank, 0) * 2
    taps = whole("kernel's number of taps", math.prod(kernel), 1, limits.KERNEL_TAPS)
    groups, offset_groups = whole("groups", groups, 1), whole("offset groups", offset_groups, 1)

    w = shaped("W", floating("W", w), None, None, *kernel)
    outputs, depth = w.static(0), w.static(1)
    x = shaped("X", floating("X", x), None, depth and depth * groups, *[None] * rank)
    if (outputs or 0) % groups or (x.static(1) or (depth or 0) * groups) % offset_groups:
        raise Refusal(
            f"its channels do not divide into {groups} groups and {offset_groups} offset groups"
        )
    points = [
        size
        and (size + pads[a] + pads[a + rank] - dilations[a] * (kernel[a] - 1) - 1) // strides[a] + 1
        for a, size in enumerate(map(x.static, range(2, rank + 2)))
    ]
    x, channels = not_empty("X", x, slice(2, None)), offset_groups * taps
    offset = shaped("offset", floating("offset", offset), x.static(0), channels * rank, *points)
    mask = mask and shaped("mask", mask, x.static(0), channels, *points)
    bias = bias and shaped("B", bias, outputs)
    geometry = kernel, strides, pads[:rank], dilations
    return DeformConv(x, w, offset, bias, mask, *geometry, groups, offset_groups)


def _each(name: str, value: Any, count: int, low: int) -> tuple[int, ...]:
    """One number per axis. A single number stands for all."""
    values = value if isinstance(value, list) else [value]
    if len(values) not in (1, count):
        raise Refusal(f"its {name} should have {count} entries, not {len(values)}")
    return tuple(whole(name, each, low) for each in values) * (count // len(values))


_modulated = partial(plugin, modulated=True)
NAMES: dict[str, Dialect] = {
    "DeformConv": standard,
    "MMCVDeformConv2d": partial(plugin, modulated=False),
    **dict.fromkeys(["MMCVModulatedDeformConv2d", "ModulatedDeformConv2d"], _modulated),
    **dict.fromkeys(["ModulatedDeformableConv2dTRT", "ModulatedDeformableConv2dTRT2"], _modulated),
    **dict.fromkeys(["deform_conv2d", "aten::deform_conv2d"], torchvision),
}
