"""Grid samplers under other names."""

from functools import partial

import numpy as np

from tests.support.dialects.case import ATEN, FALLBACK, Case, with_scalar_inputs
from tests.support.dialects.edits import attributes, fed, renamed, shaped, without
from tests.support.independent import torch_sample

UNDERSCORED = ("interpolation_mode", "padding_mode", "align_corners")
JOINED = ("interpolationmode", "paddingmode", "aligncorners")
SHORT = ("mode", "padding_mode", "align_corners")


def grid_case(op, rank, codes, draw, names=UNDERSCORED, attributes=None):
    """`codes` are PyTorch's (mode, padding, align_corners); `attributes` may spell them instead."""
    batch = draw.pick(2, 3)
    x = draw.uniform((batch, *draw.pick((3, 4, 5, 7), (2, 3, 6, 4))[: rank - 1]))
    grid = draw.uniform((batch, *draw.pick((4, 6, 2), (5, 2, 3))[: rank - 2], rank - 2), -1.4, 1.4)
    attributes = dict(zip(names, codes)) if attributes is None else attributes
    return Case(op, {"x": x, "grid": grid}, attributes, torch_sample(x, grid, *codes))


def spelled(op, rank, codes, **attributes):
    return partial(grid_case, op, rank, codes, attributes=attributes)


def bevformer(op, rank, codes, draw):
    case = grid_case(op, rank, codes, draw)
    x, grid = case.inputs["x"], 10 * case.inputs["grid"]
    expected = torch_sample(x, grid.astype(np.float64) / 10, *codes)
    return Case(op, {"x": x, "grid": np.moveaxis(grid, -1, 1).copy()}, case.attributes, expected)


def aten_sampler(op, rank, codes, draw, **attributes):
    mode, padding, aligned = codes
    case = grid_case(op, rank, codes, draw)
    return with_scalar_inputs(case, op, attributes, mode=mode, pad=padding, aligned=bool(aligned))


CASES = {
    "microsoft": spelled(
        "com.microsoft::GridSample", 4, (2, 2, 1), **dict(zip(SHORT, ("bicubic", "reflection", 1)))
    ),
    "microsoft-defaults": spelled("com.microsoft::GridSample", 4, (0, 0, 0)),
    "mmcv": partial(grid_case, "mmcv::grid_sampler", 4, (0, 1, 1)),
    "mmcv-nearest": partial(grid_case, "mmcv::grid_sampler", 4, (1, 2, 0)),
    "mmdeploy-cubic": partial(grid_case, "mmdeploy::grid_sampler", 4, (2, 0, 0)),
    "mmdeploy-5d": partial(grid_case, "mmdeploy::grid_sampler", 5, (0, 2, 1)),
    "mmdeploy-defaults": spelled("mmdeploy::grid_sampler", 4, (0, 0, 0)),
    "3d": partial(grid_case, "GridSample3D", 5, (1, 1, 1)),
    "3d-renamed": spelled("GridSample3D", 5, (0, 0, 0), version=1, namespace=""),
    "3d-strings": spelled(
        "GridSample3D", 5, (0, 1, 1), **dict(zip(SHORT, ("linear", "border", 1)))
    ),
    "sampler": partial(grid_case, "GridSampler", 4, (0, 2, 1)),
    "sampler-joined": partial(grid_case, "GridSampler", 4, (1, 1, 1), names=JOINED),
    "sampler-plugin": partial(grid_case, "myonnx_plugin::GridSampler", 4, (0, 2, 1), names=JOINED),
    "sampler-mode": partial(grid_case, "custom_domain::GridSampler", 4, (1, 2, 1), names=SHORT),
    "bevformer-2d": partial(bevformer, "GridSampler2DTRT", 4, (0, 0, 0)),
    "bevformer-2d2": partial(bevformer, "GridSampler2DTRT2", 4, (2, 1, 1)),
    "bevformer-3d": partial(bevformer, "GridSampler3DTRT", 5, (0, 2, 1)),
    "bevformer-3d2": partial(bevformer, "GridSampler3DTRT2", 5, (1, 0, 0)),
    "vad": partial(bevformer, "custom_op::GridSamplePlugin", 5, (0, 0, 1)),
    "bevformer-old-2d": partial(bevformer, "GridSamplerTRT", 4, (0, 1, 0)),
    "bevformer-old-3d": partial(bevformer, "GridSamplerTRT", 5, (0, 0, 1)),
    "aten": partial(aten_sampler, ATEN + "grid_sampler", 4, (2, 1, 0)),
    "aten-5d": partial(aten_sampler, ATEN + "grid_sampler", 5, (0, 2, 1)),
    "aten-2d": partial(aten_sampler, ATEN + "grid_sampler_2d", 4, (1, 0, 1)),
    "aten-3d": partial(aten_sampler, ATEN + "grid_sampler_3d", 5, (0, 1, 0)),
    "fallback": partial(aten_sampler, FALLBACK, 4, (0, 2, 1), operator="grid_sampler"),
    "fallback-3d": partial(aten_sampler, FALLBACK, 5, (1, 0, 0), operator="grid_sampler_3d"),
    "fallback-old": partial(aten_sampler, "ATen", 4, (0, 1, 1), operator="grid_sampler"),
}
TYPICAL = "mmdeploy-5d"

REFUSALS = {
    "a mode code out of range": ("mmcv", attributes(interpolation_mode=3)),
    "a negative padding code": ("mmcv", attributes(padding_mode=-1)),
    "an unknown mode name": ("microsoft", attributes(mode="lanczos")),
    "an ATen mode known only at run time": ("aten", fed("mode")),
}
MISFITS = {
    "no grid": ("mmcv", without("grid")),
    "a third input": ("sampler", shaped(extra=(1,))),
    "a grid of another rank": ("mmcv", shaped(grid=(2, 24, 2))),
    "three coordinates for an image": ("mmcv", shaped(grid=(2, 4, 6, 3))),
    "an image for the 3-D plugin": ("mmcv", renamed("GridSample3D")),
    "a volume for BEVFormer's 2-D plugin": ("bevformer-3d", renamed("GridSampler2DTRT")),
    "a channel-last grid for BEVFormer": ("mmcv", renamed("GridSampler2DTRT")),
    "a volume for ATen's 2-D sampler": (
        "aten-3d",
        renamed("org.pytorch.aten::grid_sampler_2d"),
    ),
    "an ATen option missing": ("fallback", without("aligned")),
}
