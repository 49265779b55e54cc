"""DeformConv, and the deformable convolutions of MMCV, TensorRT and torchvision."""

import json
import math
from dataclasses import replace
from functools import partial
from typing import Any

from onnx import AttributeProto
from onnx.helper import make_attribute

from gsrewrite import limits
from gsrewrite.errors import Misfit, Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Tensor
from gsrewrite.operators.base import ParsedNode, Parser
from gsrewrite.operators.deform_conv.description import DeformConv
from gsrewrite.operators.parsing import (
    floating,
    ignored,
    inputs,
    not_empty,
    only_attributes,
    option,
    scalar,
    shaped,
    whole,
)

_GROUPS, _OFFSET_GROUPS = "groups group", "deform_groups deformable_groups deformable_group"
_DCN = f"stride padding dilation {_GROUPS} {_OFFSET_GROUPS}"


def standard(node: Node) -> ParsedNode:
    x, w, offset, bias, mask = inputs(node, "X W offset [B] [mask]")
    names = {
        "strides": 1,
        "pads": 0,
        "dilations": 1,
        "group": 1,
        "offset_group": None,
        "kernel_shape": None,
    }
    conv = _convolution(
        x, w, offset, bias, mask, *(node.attribute(*item) for item in names.items())
    )
    notes = ignored(node, " ".join(names))
    if conv.offset_groups != node.attribute("offset_group", 1):  # Paddle leaves it out
        return ParsedNode(
            conv, (*notes, f"it lacks offset_group; its offsets have {conv.offset_groups}")
        )
    return ParsedNode(conv, notes, standard=node.opset >= 19)


def plugin(node: Node, modulated: bool) -> ParsedNode:
    if modulated:
        x, offset, mask, w, bias = inputs(node, "X offset mask W [B]")
    else:
        (x, offset, w), mask, bias = inputs(node, "X offset W"), None, None
    if missing := [
        name for name in ("stride", "padding", "dilation") if name not in node.attributes
    ]:
        raise Misfit(f"it lacks the attribute {missing[0]}; add it to the node")
    stride, pads, dilation = map(node.attribute, ("stride", "padding", "dilation"))
    if isinstance(pads, list) and len(pads) == 4:  # mmdeploy writes (top, bottom, left, right)
        pads = pads[::2] + pads[1::2]
    groups = option(node, _GROUPS, 1), option(node, _OFFSET_GROUPS, 1)
    conv = _convolution(x, w, offset, bias, mask, stride, pads, dilation, *groups)
    unequal = any(len(set(pair)) > 1 for pair in (conv.strides, conv.pads, conv.dilations))
    note = "pairs are read as (height, width), as exported; TensorRT plugins swap them"
    notes = ignored(node, f"{_DCN} bias im2col_step")
    return ParsedNode(conv, (note, *notes) if unequal else notes)


def dcn_v2(node: Node) -> ParsedNode:
    """CenterNet's and its forks'. Their names are common, so all must fit."""
    only_attributes(node, f"{_DCN} info")
    node = replace(node, attributes={**_info(node), **node.attributes})
    joint = len(node.inputs) in (3, 4) and _ends_in_bias(node)
    if joint:
        (x, offset, w, bias), mask = inputs(node, "X offset_mask W [B]"), None
    else:
        x, offset, mask, w, bias = inputs(node, "X offset mask W [B]")
    stride, pads, dilation = (node.attribute(name, 1) for name in ("stride", "padding", "dilation"))
    groups = option(node, _GROUPS, 1), option(node, _OFFSET_GROUPS)
    x = shaped("X", x, *[None] * 4)
    conv = _convolution(x, w, offset, bias, mask, stride, pads, dilation, *groups, joint=joint)
    differs = joint and {*conv.strides, *conv.pads, *conv.dilations} != {1}
    note = "its stride, padding and dilation are followed as exported; the plugin takes all as 1"
    return ParsedNode(conv, (note,) if differs else ())


def _ends_in_bias(node: Node) -> bool:
    """Of four inputs, the last is W if the third is a mask, and otherwise a bias."""
    last = node.input(3)
    if last is not None and last.rank not in (1, 4):
        raise Misfit("its last input is neither W nor a bias")
    return last is None or last.rank == 1


def _info(node: Node) -> dict[str, AttributeProto]:
    """The attributes that some exporters write as JSON."""
    try:
        entries = json.loads(node.attribute("info") or "{}")
        attributes = {name: make_attribute(name, value) for name, value in entries.items()}
    except (AttributeError, RecursionError, TypeError, ValueError):
        raise Misfit("its info is not a JSON object of numbers") from None
    only_attributes(replace(node, attributes=attributes), _DCN)
    return attributes


def openvino(node: Node) -> ParsedNode:
    only_attributes(node, f"strides pads dilations kernel_shape {_GROUPS} {_OFFSET_GROUPS}")
    x, offset, w, mask = inputs(node, "X offset W [mask]")
    pads = node.attribute("pads", 0)
    if isinstance(pads, list) and len(pads) == 4 and pads[:2] != pads[2:]:
        pads = pads[::2] + pads[1::2]  # mmdeploy writes (top, bottom, left, right)
        if pads[:2] != pads[2:]:
            raise Refusal("its pads are not symmetric, so their order is not known")
    geometry = node.attribute("strides", 1), pads, node.attribute("dilations", 1)
    groups = option(node, _GROUPS, 1), option(node, _OFFSET_GROUPS, 1)
    conv = _convolution(
        x, w, offset, None, mask, *geometry, *groups, node.attribute("kernel_shape")
    )
    return ParsedNode(
        conv, ("it follows the PyTorch model; OpenVINO's kernel differs at the edges",)
    )


def torchvision(node: Node) -> ParsedNode:
    names = "stride_h stride_w pad_h pad_w dilation_h dilation_w groups offset_groups use_mask"
    x, w, offset, mask, bias, *given = inputs(node, f"X W offset [mask] [B] {names}")
    *pairs, groups, offset_groups, use_mask = map(scalar, names.split(), given)
    if use_mask and mask is None:
        raise Refusal("it sets use_mask but lacks the mask")
    options = pairs[:2], pairs[2:4], pairs[4:], groups, offset_groups
    conv = _convolution(x, w, offset, bias, mask if use_mask else None, *options)
    return ParsedNode(conv, ignored(node, "operator overload_name"))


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
    joint: bool = False,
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
    per_group = taps * (rank + joint)
    if offset_groups is None:
        offset_groups = max(((offset.rank == rank + 2 and offset.static(1)) or 0) // per_group, 1)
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
    offset = shaped(
        "offset", floating("offset", offset), x.static(0), channels * (rank + joint), *points
    )
    mask = mask and shaped("mask", mask, x.static(0), channels, *points)
    bias = bias and shaped("B", bias, outputs)
    geometry = kernel, strides, pads[:rank], dilations
    return DeformConv(x, w, offset, bias, mask, *geometry, groups, offset_groups, joint)


def _each(name: str, value: Any, count: int, low: int) -> tuple[int, ...]:
    """One number per axis. A single number stands for all."""
    values = value if isinstance(value, list) else [value]
    if len(values) not in (1, count):
        raise Misfit(f"its {name} should have {count} entries, not {len(values)}")
    return tuple(whole(name, each, low) for each in values) * (count // len(values))


_modulated = partial(plugin, modulated=True)
NAMES: dict[str, Parser] = {
    **dict.fromkeys(["DCN", "DCNv2", "_DCNv2", "DCNv2_TRT", "info::DCNv2"], dcn_v2),
    "DeformableConv2D": openvino,
    "DeformConv": standard,
    "MMCVDeformConv2d": partial(plugin, modulated=False),
    **dict.fromkeys(["MMCVModulatedDeformConv2d", "ModulatedDeformConv2d"], _modulated),
    **dict.fromkeys(["ModulatedDeformableConv2dTRT", "ModulatedDeformableConv2dTRT2"], _modulated),
    **dict.fromkeys(["deform_conv2d", "aten::deform_conv2d"], torchvision),
}
