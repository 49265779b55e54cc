"""Answers that owe nothing to gsrewrite: PyTorch's, ONNX Runtime's, and a plain loop's."""

import math

import numpy as np
from onnx import helper

from tests.support.models import make_model
from tests.support.optional import missing, need
from tests.support.recorded import recorded
from tests.support.running import run


def exact(array):
    return need("torch").from_numpy(array.astype(np.float64))


@recorded
def torch_sample(x, grid, mode=0, padding=0, aligned=0):
    return need("torch").grid_sampler(exact(x), exact(grid), mode, padding, bool(aligned)).numpy()


@recorded
def torch_affine(theta, size, aligned):
    return need("torch").affine_grid_generator(exact(theta), list(size), bool(aligned)).numpy()


def bilinear(image, y, x):
    """One point of an (H, W, ...) array, which is zero outside."""
    total = np.zeros(image.shape[2:])
    for row in (math.floor(y), math.floor(y) + 1):
        for column in (math.floor(x), math.floor(x) + 1):
            if 0 <= row < image.shape[0] and 0 <= column < image.shape[1]:
                weight = (1 - abs(y - row)) * (1 - abs(x - column))
                total += weight * image[row, column].astype(np.float64)
    return total


def native_deform_conv(x, w, offset, bias, mask, **attributes):
    """ONNX Runtime's own kernel, in float32."""
    inputs = {"x": x, "w": w, "offset": offset, "bias": bias, "mask": mask}
    feeds = {k: v.astype(np.float32) for k, v in inputs.items() if v is not None}
    names = [name if name in feeds else "" for name in inputs]
    node = helper.make_node("DeformConv", names, ["y"], **attributes)
    try:
        return run(make_model([node], feeds, {"y": (np.float32, None)}, opset=22), feeds)[0]
    except need("onnxruntime.capi.onnxruntime_pybind11_state").NotImplemented:
        return missing("an ONNX Runtime with DeformConv")
