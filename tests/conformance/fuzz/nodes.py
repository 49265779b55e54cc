"""Recipes for the other sampler nodes. The plugins' answers are those of tests/support/dialects."""

import math

import numpy as np
from onnx import helper

from tests.conformance.fuzz import oracles
from tests.conformance.fuzz.grids import FLOATS, image
from tests.support import make_model, need, run
from tests.support.dialects import attention, correlation, plugins, roi_align

TURNED = 2e-3  # WebGPU promises a sine only to 2^-11


def deform_conv(g):
    dtype, group, offset_group = g.dtype(*FLOATS), g.choose(1, 1, 2), g.choose(1, 1, 2, 3)
    channels = math.lcm(group, offset_group) * g.choose(1, 2, 16)
    kernel, strides, dilations = ([g.integer(1, most), g.integer(1, most)] for most in (3, 2, 2))
    standard = g.opset >= 19 and g.chance(0.8)
    pads = [g.integer(0, 2) for _ in range(4)] if standard else [g.integer(0, 2), 1] * 2
    reach = np.multiply(dilations, np.subtract(kernel, 1)) + 1 - pads[:2] - pads[2:]
    sizes = [g.size(max(least, 1), 70 if g.large else 9) for least in reach.tolist()]
    x = image(g, g.size(1, 3), channels, sizes, dtype)
    out, taps = (sizes - reach) // strides + 1, offset_group * math.prod(kernel)
    filters = (group * g.integer(1, 4), channels // group, *kernel)
    w = g.uniform(filters, stored=True) / math.sqrt(math.prod(filters[1:]))
    w = g.feed(w, dtype) if g.chance(0.15) else g.constant(w, dtype)
    offset = g.feed(g.uniform((x.shape[0], 2 * taps, *out), -2.5, 2.5), dtype)
    mask = g.feed(g.uniform((x.shape[0], taps, *out), 0, 1), dtype) if g.chance(0.6) else None
    has_bias = g.chance(0.5) and (standard or mask)
    bias = g.constant(g.uniform(filters[0], stored=True), dtype) if has_bias else None
    options = {"strides": strides, "pads": pads, "dilations": dilations}
    options |= {"group": group, "offset_group": offset_group}
    inputs = [x, w, offset, bias, mask]
    y = oracles.deform_conv(*(each and each.value for each in inputs), **options)
    g.allow(1e-2 if dtype == np.float16 else 0)
    g.words.append(f"{dtype}{list(x.shape)} filters {filters} {options}")
    if standard:
        defaults = {"strides": [1, 1], "pads": [0] * 4, "dilations": [1, 1], "kernel_shape": kernel}
        options = g.without_defaults(
            options | {"kernel_shape": kernel}, **defaults, group=1, offset_group=1
        )
        return [g.node("DeformConv", inputs, y, **options)]
    options = {"stride": strides, "padding": pads[:2], "dilation": dilations}
    options |= {"groups": group, "deform_groups": offset_group}
    if mask:
        return [g.node("mmcv::MMCVModulatedDeformConv2d", [x, offset, mask, w, bias], y, **options)]
    return [g.node("mmcv::MMCVDeformConv2d", [x, offset, w], y, **options)]


def standard_roi_align(g):
    """ONNX Runtime's kernel gives the answer."""
    dtype, sizes = g.dtype(*FLOATS), [g.size(1, 60 if g.large else 12) for _ in range(2)]
    x = image(g, g.size(1, 3), g.choose(1, 3, 32), sizes, dtype)
    count, scale = g.size(1, 200 if g.large else 7), g.choose(1.0, 0.5, 0.25)
    reach = np.array(sizes[::-1]) / scale
    corners = g.uniform((count, 2), -0.3, 1) * reach
    sides = g.uniform((count, 2), 0, 0.8) * reach * (g.rng.random((count, 2)) > 0.15)
    rois = g.feed(np.hstack([corners, corners + sides]), dtype)
    indices = g.feed(g.rng.integers(x.shape[0], size=count), np.int64)
    options = {"output_height": g.integer(1, 3), "output_width": g.integer(1, 4)}
    options |= {"mode": g.choose("avg", "avg", "max"), "sampling_ratio": g.integer(0, 3)}
    options["spatial_scale"] = scale
    corners = g.choose("half_pixel", "output_half_pixel") if g.opset >= 16 else "output_half_pixel"
    y = _roi_align_kernel(x, rois, indices, **options, coordinate_transformation_mode=corners)
    if g.opset >= 16:
        options["coordinate_transformation_mode"] = corners
    g.allow(4e-3 if dtype == np.float16 else 0)
    g.words.append(f"{dtype}{list(x.shape)} {count} boxes {options}")
    defaults = {"output_height": 1, "output_width": 1, "mode": "avg", "sampling_ratio": 0}
    defaults |= {"spatial_scale": 1.0, "coordinate_transformation_mode": "half_pixel"}
    return [g.node("RoiAlign", [x, rois, indices], y, **g.without_defaults(options, **defaults))]


def _roi_align_kernel(x, rois, indices, **attributes):
    need("onnxruntime").set_default_logger_severity(3)  # it warns of each node in max mode

    def pooled(pixels, boxes=rois.value, **changes):
        feeds = {
            "x": np.asarray(pixels, np.float32),
            "rois": np.float32(boxes),
            "indices": indices.value,
        }
        node = helper.make_node("RoiAlign", list(feeds), ["y"], **attributes | changes)
        return run(make_model([node], feeds, {"y": (np.float32, None)}, opset=16), feeds)[0]

    finite = np.isfinite(x.value)
    pixels = np.where(finite, x.value, 0)
    y = pooled(pixels)
    unknown = np.isnan(pooled(np.where(finite, 0, np.nan), mode="avg"))
    # The result jumps where a sample leaves the image, or a box's number of samples changes.
    for step in (-1e-4, 1e-4):
        for moves in ([step] * 4, [0, 0, step, step]):
            grown = rois.value + np.tile(rois.value[:, 2:] > rois.value[:, :2], 2) * moves
            unknown |= abs(pooled(pixels, grown) - y) > 1e-3
            unknown |= abs(pooled(pixels, rois.value + step) - y) > 1e-3
    return np.where(unknown, np.nan, y)


class Draw:
    """What tests/support/dialects draws from. No size but the first is below `least`."""

    dtype = np.float32

    def __init__(self, g, least=1):
        self.g, self.rng, self.least = g, g.rng, least

    def pick(self, like, _):
        if isinstance(like, int):
            return self.g.size(3, like)
        if isinstance(like, list):
            return [self.pick(each, None) for each in like]
        sizes = [self.g.size(self.least, max(size, self.least) + 2) for size in like[1:]]
        return (self.g.size(1, like[0] + 1), *sizes)

    def uniform(self, shape, low=-1.0, high=1.0):
        return self.rng.uniform(low, high, shape).astype(np.float32)


def _plugin(g, case):
    inputs = [
        (g.constant if name in case.constants else g.feed)(array, array.dtype)
        for name, array in case.inputs.items()
    ]
    g.words.append(f"{case.op} {[list(each.shape) for each in inputs]} {case.attributes}")
    return [g.node(case.op, inputs, case.expected, np.float32, **case.attributes)]


def attention_node(g):
    op, rank, index = g.choose(
        (attention.MMDEPLOY_ATTENTION, 3, np.int64), (attention.NVIDIA_ATTENTION, 4, np.int32)
    )
    levels = [(g.integer(1, 6), g.integer(1, 6)) for _ in range(g.integer(1, 4))]
    fed = g.chance(0.25) and "int32" in g.runtime.types
    return _plugin(g, attention.attention_case(op, rank, index, Draw(g), None if fed else levels))


def corr_sampler(g):
    draw, length = Draw(g, least=2), g.size(1, 12)
    return _plugin(g, correlation.corr_case(g.integer(0, 4), draw, g.choose(1, 2), length))


def dcn_v3(g):
    geometry = [
        g.integer(low, high) for low, high in ((1, 3), (1, 2), (0, 2), (1, 2)) for _ in "hw"
    ]
    geometry.append(g.choose(1.0, 0.5, 2.0))
    hollow = int(geometry[:2] == [3, 3] and g.chance(0.5))
    return _plugin(g, plugins.dcn_case(g.choose(3, 4), geometry, Draw(g, least=5), hollow))


def mmcv_roi_align(g):
    name = g.choose(
        "RoiAlign", "RoIAlignRotated", "MultiLevelRoiAlign", "MultiLevelRotatedRoiAlign"
    )
    options = {"aligned": g.choose(0, 1), "sampling_ratio": g.choose(0, 1, 2, 2)}
    if "Rotated" in name:
        options["clockwise"] = g.choose(0, 1)
        g.allow(TURNED)
    elif "Multi" in name:
        options["pool_mode"] = g.choose(0, 1, 1)
    else:
        options["mode"] = g.choose("avg", "avg", "max")
    if "Multi" in name:
        options |= roi_align.PYRAMID | {"roi_scale_factor": g.choose(-1.0, 1.5)}
    return _plugin(g, roi_align.mmcv_case(f"mmdeploy::MMCV{name}", Draw(g, least=4), **options))


def other_plugin(g):
    names = [name for name in plugins.CASES if not name.startswith("dcn")]
    name = g.choose(*(n for n in names if "fed" not in n or "int32" in g.runtime.types))
    if "rotate" in name:
        g.allow(TURNED)
    return _plugin(g, plugins.CASES[name](Draw(g)))


RECIPES = (
    *(deform_conv, standard_roi_align) * 2,
    *(attention_node, corr_sampler, dcn_v3, mmcv_roi_align, other_plugin),
)
