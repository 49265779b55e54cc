"""Deformable convolution: the standard node and the plugins."""

import json
import math
from functools import partial

import numpy as np

from tests.support.dialects.case import FALLBACK, Case, Draw, with_scalar_inputs
from tests.support.dialects.edits import attributes, fed, renamed, shaped, without
from tests.support.independent import native_deform_conv

# Every pair is unequal, so that one read as (w, h) gives another result.
GEOMETRY = {"strides": [2, 1], "pads": [1, 2, 1, 2], "dilations": [1, 2]}
GROUPED = GEOMETRY | {"group": 2, "offset_group": 3}
PAIRS = {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2]}
MMCV = PAIRS | {"groups": 2, "deform_groups": 3}
TENSORRT = PAIRS | {"group": 2, "deformable_group": 3}
PLAIN, MODULATED = "x offset w", "x offset mask w"


def conv_case(op, order, attributes, draw, meaning=GROUPED, kernel=(3, 2), fed=()):
    """`meaning` holds the same options as DeformConv's attributes. In `order`, "-" is no input."""
    order, (batch, *size) = order.split(), draw.pick((2, 6, 7), (3, 9, 5))
    reach = np.multiply(meaning.get("dilations", 1), np.subtract(kernel, 1)) + 1
    padded = size + np.reshape(meaning.get("pads", [0] * 4), (2, 2)).sum(axis=0)
    out = (padded - reach) // meaning.get("strides", 1) + 1
    taps = meaning.get("offset_group", 1) * math.prod(kernel)
    stored = Draw(0, draw.dtype)  # the same in both variants, as one model holds them
    arrays = {
        "x": draw.uniform((batch, 6, *size)),
        "w": stored.uniform((12, 6 // meaning.get("group", 1), *kernel), -0.3, 0.3),
        "offset": draw.uniform((batch, 2 * taps, *out), -2.5, 2.5),
        "bias": stored.uniform(12) if "bias" in order else None,
        "mask": draw.uniform((batch, taps, *out), 0, 1) if "mask" in order else None,
    }
    inputs = {name: arrays.get(name) for name in order}
    constants = [name for name in ("w", "bias") if name in order and name not in fed]
    return Case(op, inputs, attributes, native_deform_conv(**arrays, **meaning), constants)


def standard_conv(order, meaning, **options):
    return partial(conv_case, "DeformConv", order, meaning, meaning=meaning, **options)


def torchvision_conv(op, use_mask, draw, **attributes):
    case = conv_case(op, f"x w offset {'mask' if use_mask else '-'} bias", {}, draw)
    if not use_mask:  # torchvision passes a placeholder of rank 2
        case.inputs["-"] = np.zeros((len(case.inputs["x"]), 1), draw.dtype)
    scalars = dict(zip(("sh", "sw", "ph", "pw", "dh", "dw", "g", "og"), (2, 1, 1, 2, 1, 2, 2, 3)))
    return with_scalar_inputs(case, op, attributes, **scalars, use_mask=use_mask)


def joint_conv(op, attributes, draw, meaning=None):
    """One tensor holds the offsets, and then the mask's logits."""
    case = conv_case(
        op, MODULATED + " bias", attributes, draw, meaning or {"pads": [1] * 4}, (3, 3)
    )
    mask = case.inputs.pop("mask").astype(np.float64)
    logits = np.log(mask / (1 - mask)).astype(draw.dtype)
    case.inputs["offset"] = np.concatenate([case.inputs["offset"], logits], 1)
    return case


STRIDED = GEOMETRY | {"offset_group": 3}
INFO = json.dumps(PAIRS | {"deformable_groups": 3})
SCALARS = {"stride": 2, "padding": 1, "dilation": 1, "deformable_groups": 3, "version": "1"}
OPENVINO = GEOMETRY | {"pads": [1, 1, 2, 2], "groups": 2, "deformable_groups": 3}

CASES = {
    "centernet": partial(conv_case, "DCNv2", MODULATED, {}, meaning={"pads": [1] * 4}),
    "dcn": partial(
        conv_case,
        "DCN",
        MODULATED + " bias",
        SCALARS,
        meaning={"strides": [2, 2], "pads": [1] * 4, "offset_group": 3},
    ),
    "joint": partial(joint_conv, "Plugin", {"name": "DCNv2", "info": INFO}, meaning=STRIDED),
    "joint-no-info": partial(joint_conv, "ai.onnx.contrib::_DCNv2", {"info": ""}),
    "joint-trt": partial(joint_conv, "DCNv2_TRT", json.loads(INFO), meaning=STRIDED),
    "openvino": partial(conv_case, "org.openvinotoolkit::DeformableConv2D", PLAIN, OPENVINO),
    "openvino-group": partial(
        conv_case,
        "org.openvinotoolkit::DeformableConv2D",
        PLAIN,
        {"group": 2},
        meaning={"group": 2},
    ),
    "paddle": partial(conv_case, "DeformConv", "x w offset bias mask", GEOMETRY, meaning=STRIDED),
    "mmdeploy-0.4": partial(
        conv_case,
        "mmlab::MMCVModulatedDeformConv2d",
        MODULATED,
        PAIRS | {"groups": 2, "deformable_groups": 3},
    ),
    "standard": standard_conv("x w offset bias mask", GROUPED | {"kernel_shape": [3, 2]}),
    "defaults": standard_conv("x w offset", {}),
    "bias-only": standard_conv("x w offset bias", {"group": 3, "offset_group": 2}),
    "mask-only": standard_conv("x w offset - mask", {"pads": [0, 1, 2, 3]}),
    "depthwise": standard_conv("x w offset", {"group": 6, "offset_group": 6}),
    "pointwise": standard_conv("x w offset bias mask", {"strides": [1, 3]}, kernel=(1, 1)),
    "weights-fed": standard_conv("x w offset bias mask", GROUPED, fed=("w", "bias")),
    "mmcv": partial(
        conv_case, "mmcv::MMCVDeformConv2d", PLAIN, MMCV | {"bias": 0, "im2col_step": 32}
    ),
    "mmcv-old": partial(conv_case, "MMCVDeformConv2d", PLAIN, MMCV),
    "mmdeploy": partial(
        conv_case, "mmdeploy::MMCVDeformConv2d", PLAIN, MMCV | {"padding": [1, 1, 2, 2]}
    ),
    "mmcv-modulated": partial(conv_case, "mmcv::MMCVModulatedDeformConv2d", MODULATED, MMCV),
    "mmcv-modulated-old": partial(conv_case, "MMCVModulatedDeformConv2d", MODULATED, MMCV),
    "mmdeploy-modulated": partial(
        conv_case, "mmdeploy::MMCVModulatedDeformConv2d", MODULATED + " bias", MMCV
    ),
    "tensorrt": partial(conv_case, "ModulatedDeformConv2d", MODULATED, TENSORRT),
    "tensorrt-bias": partial(
        conv_case, "trt.plugins::ModulatedDeformConv2d", MODULATED + " bias", TENSORRT
    ),
    "torchvision": partial(torchvision_conv, "torchvision::deform_conv2d", True),
    "torchvision-no-mask": partial(torchvision_conv, "torchvision::deform_conv2d", False),
    "torchvision-fallback": partial(torchvision_conv, FALLBACK, True, operator="deform_conv2d"),
}
TYPICAL = "mmdeploy-modulated"

REFUSALS = {
    "a stride of zero": ("mmcv", attributes(stride=[0, 0])),
    "no groups": ("mmcv", attributes(groups=0)),
    "a stride known only at run time": ("torchvision", fed("sh")),
    "pads in no known order": ("openvino", attributes(pads=[0, 1, 2, 3])),
}
MISFITS = {
    "a convolution without a mask": ("tensorrt", without("mask")),
    "a mask for the unmodulated node": ("mmcv-modulated", renamed("mmcv::MMCVDeformConv2d")),
    "offsets of another channel count": ("mmcv", shaped(offset=(2, 35, 3, 9))),
    "offsets that contradict their groups": ("mmcv", attributes(deform_groups=2)),
    "offsets that contradict the stride": ("mmcv", attributes(stride=[1, 1])),
    "a mask of another channel count": ("tensorrt", shaped(mask=(2, 6, 3, 9))),
    "weights that contradict their groups": ("mmcv", attributes(groups=3)),
    "weights of rank 3": ("mmcv", shaped(w=(12, 3, 6))),
    "three strides": ("mmcv", attributes(stride=[2, 1, 1])),
    "torchvision's node without use_mask": ("torchvision", without("use_mask")),
    "another project's DCN": ("dcn", shaped(x=(2, 39))),
    "YOLACT's attributes": ("centernet", attributes(stride_h="2")),
    "an info that is no JSON": ("joint", attributes(info="{")),
    "an unknown key in the info": ("joint", attributes(info='{"modulated": 0}')),
    "offsets without the mask's logits": ("joint-trt", shaped(offset=(2, 54, 3, 7))),
}
