"""RoiAlign: the standard node against ONNX Runtime's kernel, and MMCV's against a plain loop."""

import itertools
import math
from functools import partial

import numpy as np
import onnxruntime
from onnx import helper

from tests.support.dialects.case import Case
from tests.support.dialects.edits import attributes, shaped, without
from tests.support.independent import bilinear
from tests.support.models import make_model
from tests.support.running import run

BINS = {"output_height": 2, "output_width": 3}


def upright_boxes(draw, count, reach):
    """Boxes inside, over the edges and outside. One is tiny, one has no area, one is inside out."""
    corners = draw.uniform((count, 2), -0.3 * reach, reach)
    sides = draw.uniform((count, 2), 0, 0.8 * reach)
    sides[:3] = [(0.2, 0.3), (0, 0), (-3, 4)]
    return np.hstack([corners, corners + sides]).astype(draw.dtype)


def standard_case(op, written, draw, channels=3, **meaning):
    (batch, height, width), count = draw.pick((2, 7, 9), (3, 10, 6)), draw.pick(9, 6)
    x, rois = draw.uniform((batch, channels, height, width)), upright_boxes(draw, count, 18)
    inputs = {"x": x, "rois": rois, "indices": draw.rng.integers(batch, size=count)}
    meaning = BINS | {"spatial_scale": 0.5} | meaning
    feeds = inputs | {"x": x.astype(np.float32), "rois": rois.astype(np.float32)}
    node = helper.make_node("RoiAlign", list(feeds), ["y"], **meaning)
    onnxruntime.set_default_logger_severity(3)  # it warns of its own max mode
    (expected,) = run(make_model([node], feeds, {"y": (np.float32, None)}, opset=16), feeds)
    if op != "RoiAlign":
        inputs["indices"] = inputs["indices"].astype(np.int32)
    return Case(op, inputs, meaning | written, expected)


def standard(half_pixel=True, op="RoiAlign", written=None, **meaning):
    mode = "half_pixel" if half_pixel else "output_half_pixel"
    return partial(standard_case, op, written or {}, coordinate_transformation_mode=mode, **meaning)


def pool(image, x, y, width, height, angle, ratio, largest):
    """One box of an (H, W, C) image, given its centre."""
    rows, columns = BINS.values()
    down, across = ratio or math.ceil(height / rows), ratio or math.ceil(width / columns)
    result = np.zeros((image.shape[2], rows, columns))
    for row, column in np.ndindex(rows, columns):
        samples = []
        for i, j in itertools.product(range(down), range(across)):
            u = (column + (j + 0.5) / across) * width / columns - width / 2
            v = (row + (i + 0.5) / down) * height / rows - height / 2
            px = x + u * math.cos(angle) + v * math.sin(angle)
            py = y - u * math.sin(angle) + v * math.cos(angle)
            near = -1 <= px <= image.shape[1] and -1 <= py <= image.shape[0]
            py, px = np.clip([py, px], 0, np.subtract(image.shape[:2], 1))
            samples.append(bilinear(image, py, px) * near)
        if samples:
            result[:, row, column] = np.max(samples, 0) if largest else np.mean(samples, 0)
        elif largest:
            result[:, row, column] = np.finfo(np.float32).min
    return result


def mmcv_case(op, draw, **options):
    rotated, strides = "Rotated" in op, options.get("featmap_strides", [2.0])
    (batch, height, width), count = draw.pick((2, 12, 16), (3, 16, 8)), draw.pick(12, 8)
    maps = [draw.uniform((batch, 3, height >> k, width >> k)) for k in range(len(strides))]
    boxes = upright_boxes(draw, count, 30)
    if rotated:
        sides, angles = abs(boxes[:, 2:] - boxes[:, :2]), draw.uniform((count, 1), -3, 3)
        boxes = np.hstack([boxes[:, :2], sides, angles])
    rois = np.column_stack([draw.rng.integers(batch, size=count), boxes]).astype(draw.dtype)

    aligned, factor, expected = options["aligned"], options.get("roi_scale_factor", -1), []
    for index, a, b, c, d, *angle in rois.tolist():
        x, y, w, h = (a, b, c, d) if rotated else ((a + c) / 2, (b + d) / 2, c - a, d - b)
        level = math.floor(math.log2(max(w * h, 0) ** 0.5 / options.get("finest_scale", 1) + 1e-6))
        level = min(max(level, 0), len(maps) - 1)
        if factor > 0:
            w, h = w * factor, h * factor
        x, y, w, h = (each / strides[level] for each in (x, y, w, h))
        least = -np.inf if aligned else 1
        if not rotated:  # a short box grows away from its first corner
            x, y = x + (max(w, least) - w) / 2, y + (max(h, least) - h) / 2
        turn = -angle[0] if options.get("clockwise") else sum(angle)
        largest = options.get("mode") == "max" or options.get("pool_mode") == 0
        box = x - aligned / 2, y - aligned / 2, max(w, least), max(h, least), turn
        image = maps[level][int(index)].transpose(1, 2, 0)
        expected.append(pool(image, *box, options["sampling_ratio"], largest))
    if "Multi" not in op:
        options, inputs = options | {"spatial_scale": 0.5}, {"x": maps[0], "rois": rois}
    else:
        inputs = {"rois": rois} | {f"map{level}": x for level, x in enumerate(maps)}
    return Case(op, inputs, BINS | options, np.array(expected))


single = partial(partial, mmcv_case, "mmcv::MMCVRoiAlign")
rotated = partial(partial, mmcv_case, "mmdeploy::MMCVRoIAlignRotated")
PYRAMID = {"featmap_strides": [2.0, 4.0, 8.0], "finest_scale": 4}
multi = partial(partial, mmcv_case, "mmdeploy::MMCVMultiLevelRoiAlign", **PYRAMID)
multi_rotated = partial(partial, mmcv_case, "mmdeploy::MMCVMultiLevelRotatedRoiAlign", **PYRAMID)

# A plugin's name stands in for RoiAlign, which these tables try at opsets that lack its attributes.
_plugin = partial(standard, op="ROIAlign_TRT")
CASES = {
    "trt": _plugin(written={"mode": 1, "coordinate_transformation_mode": 1}, sampling_ratio=2),
    "trt-adaptive": _plugin(False, written={"coordinate_transformation_mode": 0}, channels=32),
    "trt-max": _plugin(written={"mode": 0}, mode="max", sampling_ratio=2, channels=32),
    "mmcv": single(aligned=1, sampling_ratio=0, mode="avg"),
    "mmcv-max": single(aligned=0, sampling_ratio=3, mode="max"),
    "rotated": rotated(aligned=1, sampling_ratio=2, clockwise=1),
    "multi": multi(aligned=1, sampling_ratio=0, pool_mode=1),
    "multi-enlarged": multi(aligned=0, sampling_ratio=2, pool_mode=0, roi_scale_factor=1.5),
    "multi-rotated": multi_rotated(aligned=1, sampling_ratio=1, clockwise=0, roi_scale_factor=1.25),
}
# These need a Loop, which not every target has.
LOOPS = {
    "max": standard(mode="max"),
    "max-unaligned": standard(False, mode="max", channels=32),
    "mmcv-max": single(aligned=1, sampling_ratio=0, mode="max"),
    "rotated": rotated(aligned=0, sampling_ratio=0, clockwise=0),
    "multi-max": multi(aligned=1, sampling_ratio=0, pool_mode=0),
    "multi-rotated": multi_rotated(aligned=0, sampling_ratio=0, clockwise=1),
}
TYPICAL = "rotated"

REFUSALS = {
    "an unknown mode": ("mmcv", attributes(mode="median")),
}
MISFITS = {
    "boxes without their image": ("mmcv", shaped(rois=(12, 4))),
    "an unknown attribute": ("rotated", attributes(degrees=1)),
    "fewer maps than strides": ("multi", without("map2")),
}
