"""The plugin nodes of deformable attention."""

from functools import partial

import numpy as np

from tests.support.dialects.case import Case
from tests.support.dialects.edits import attributes, shaped, without
from tests.support.independent import bilinear

MMDEPLOY_ATTENTION = "mmdeploy::MMCVMultiScaleDeformableAttention"
NVIDIA_ATTENTION = "MultiscaleDeformableAttnPlugin_TRT"
DL4AGX_ATTENTION = "custom_op::MultiScaleDeformableAttentionPlugin"
LEVELS = [(4, 6), (2, 3), (1, 2)]


def attention_case(op, rank, index, draw, levels=None, **attributes):
    """`rank` is the output's. Given `levels` are constants; otherwise they are inputs."""
    constants = ["shapes", "starts"] if levels else []
    levels = levels or draw.pick([(4, 6), (2, 3), (1, 2)], [(5, 3), (3, 1), (2, 4)])
    *starts, length = np.cumsum([0] + [height * width for height, width in levels])
    (batch, queries), heads, size, points = draw.pick((2, 5), (3, 2)), 2, 4, 2
    value = draw.uniform((batch, length, heads, size))
    locations = draw.uniform((batch, queries, heads, len(levels), points, 2), -0.3, 1.3)
    weights = draw.uniform(locations.shape[:-1], 0, 0.4)
    expected = np.zeros((batch, queries, heads, size))
    for n, q, m, level, p in np.ndindex(weights.shape):
        (height, width), (x, y) = levels[level], locations[n, q, m, level, p].tolist()
        image = value[n, starts[level] :, m][: height * width].reshape(height, width, size)
        point = bilinear(image, y * height - 0.5, x * width - 0.5)
        expected[n, q, m] += weights[n, q, m, level, p] * point
    inputs = {"value": value, "shapes": np.array(levels, index), "starts": np.array(starts, index)}
    inputs |= {"locations": locations, "weights": weights}
    expected = expected if rank == 4 else expected.reshape(batch, queries, -1)
    return Case(op, inputs, attributes, expected, constants)


CASES = {
    "mmdeploy": partial(attention_case, MMDEPLOY_ATTENTION, 3, np.int64, im2col_step=64),
    "mmdeploy-constant": partial(attention_case, MMDEPLOY_ATTENTION, 3, np.int64, levels=LEVELS),
    "one-level": partial(attention_case, MMDEPLOY_ATTENTION, 3, np.int64, levels=[(3, 5)]),
    "nvidia": partial(attention_case, NVIDIA_ATTENTION, 4, np.int32),
    **{
        f"{domain}-constant": partial(
            attention_case, f"{domain}::{NVIDIA_ATTENTION}", 4, np.int32, levels=LEVELS
        )
        for domain in ("nvidia", "com.nvidia", "trt", "trt.plugins", "com.microsoft")
    },
    "uniad": partial(attention_case, "MSDAPlugin", 4, np.int32),
    "dl4agx": partial(attention_case, DL4AGX_ATTENTION, 3, np.int32),
}
TYPICAL = "mmdeploy-constant"

REFUSALS = {
    "levels that do not fit the value": ("one-level", shaped(value=(2, 14, 2, 4))),
    "a fused mode": ("dl4agx", attributes(Mode=7)),
}
MISFITS = {
    "attention without level starts": ("nvidia", without("starts")),
    "BEVFormer's fused inputs under NVIDIA's name": (
        "nvidia",
        shaped(starts=(2, 5, 1, 2), locations=(2, 5, 2, 12), weights=(2, 5, 2, 6)),
    ),
    "heads merged in the value": ("mmdeploy", shaped(value=(2, 32, 8))),
    "boxes for locations": ("mmdeploy", shaped(locations=(2, 5, 2, 3, 2, 4))),
}
