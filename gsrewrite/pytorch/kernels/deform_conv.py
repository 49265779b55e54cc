"""Deformable convolution: DCNv2 and its forks, MMCV, and the older Functions of mmdetection."""

from dataclasses import replace
from typing import Any

from gsrewrite.errors import Refusal
from gsrewrite.pytorch.kernels.call import Call, pair, tensor, whole


def plain(
    input: Any,
    offset: Any,
    weight: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    deform_groups: Any,
    im2col_step: Any = None,
) -> Call:
    return Call(
        "mmcv::MMCVDeformConv2d",
        (tensor("input", input, 4), tensor("offset", offset, 4), tensor("weight", weight, 4)),
        _geometry(stride, padding, dilation, groups, deform_groups),
        lambda x, offset, weight: (x[0], weight[0], offset[2], offset[3]),
    )


def mmcv(
    input: Any,
    offset: Any,
    weight: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    deform_groups: Any,
    bias: Any = False,
    im2col_step: Any = None,
) -> Call:
    if bias is not False:
        raise Refusal("its bias is not False")
    return plain(input, offset, weight, stride, padding, dilation, groups, deform_groups)


def modulated(
    input: Any,
    offset: Any,
    mask: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    deform_groups: Any,
    im2col_step: Any = None,
) -> Call:
    given = {"input": input, "offset": offset, "mask": mask, "weight": weight}
    inputs = [tensor(name, value, 4) for name, value in given.items()]
    return Call(
        "mmcv::MMCVModulatedDeformConv2d",
        (*inputs,) if bias is None else (*inputs, tensor("bias", bias, 1)),
        _geometry(stride, padding, dilation, groups, deform_groups),
        lambda x, offset, _mask, weight, *_: (x[0], weight[0], offset[2], offset[3]),
    )


def dcnv2(
    input: Any,
    offset: Any,
    mask: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    deform_groups: Any,
) -> Call:
    return modulated(input, offset, mask, weight, bias, stride, padding, dilation, 1, deform_groups)


def dcnv2_joint(
    input: Any,
    offset_mask: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    deform_groups: Any,
) -> Call:
    """Two thirds of the channels are offsets, and the rest the logits of the mask."""
    both = tensor("offset_mask", offset_mask, 4)
    call = dcnv2(input, both, both, weight, bias, stride, padding, dilation, deform_groups)
    return replace(call, cut=lambda weight: 2 * int(deform_groups) * weight[2] * weight[3])


def _geometry(
    stride: Any, padding: Any, dilation: Any, groups: Any, deform_groups: Any
) -> dict[str, Any]:
    return {
        "stride": pair("stride", stride),
        "padding": pair("padding", padding),
        "dilation": pair("dilation", dilation),
        "groups": whole("groups", groups),
        "deform_groups": whole("deform_groups", deform_groups),
    }
