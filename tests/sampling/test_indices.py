"""At static shapes no index passes 2^24, beyond which OpenCV's float32 integers are inexact."""

import numpy as np
import pytest
from onnx import helper

import gsrewrite
from tests.support import make_model
from tests.support.written import longest_table, regions

SHAPES = {
    "4K frame": ((1, 3, 2160, 3840), (2160, 3840)),
    "4K frames": ((4, 3, 2160, 3840), (2160, 3840)),
    "RAFT's volume": ((7040, 1, 55, 128), (9, 9)),
    "RAFT's volumes": ((4 * 7040, 1, 55, 128), (9, 9)),
    "features": ((1, 64, 480, 640), (480, 640)),
    "a batch of features": ((8, 64, 480, 640), (48, 64)),
    "few points": ((2, 64, 480, 640), (1, 10)),
    "volumes": ((3, 2, 160, 192, 224), (160, 192, 224)),
}


def blank(op, inputs, rank, **attributes):
    """Only the shapes exist."""
    declared = {
        name: (np.int64 if name == "indices" else np.float32, s) for name, s in inputs.items()
    }
    node = helper.make_node(op, list(inputs), ["y"], **attributes)
    return make_model([node], declared, {"y": (np.float32, [None] * rank)}, opset=20)


def assert_small_indices(model, target):
    result = gsrewrite.rewrite(model, target=target)
    assert 0 < longest_table(result) <= 2**24
    assert all(0 < region["largest_index"] < 2**24 for region in regions(result))


@pytest.mark.parametrize("target", ["generic", "opencv"])
@pytest.mark.parametrize("name", SHAPES)
def test_grid_sample(name, target):
    shape, points = SHAPES[name]
    inputs = {"x": shape, "grid": (shape[0], *points, len(points))}
    for options in ({}, {"mode": "nearest", "padding_mode": "border"}):
        assert_small_indices(blank("GridSample", inputs, len(shape), **options), target)


OTHERS = {
    "DeformConv": ({"x": (2, 64, 480, 640), "w": (8, 64, 3, 3), "offset": (2, 18, 478, 638)}, {}),
    "RoiAlign": (
        {"x": (2, 256, 200, 336), "rois": (100, 4), "indices": (100,)},
        {"sampling_ratio": 2},
    ),
}


@pytest.mark.parametrize("target", ["generic", "opencv"])
@pytest.mark.parametrize("op", OTHERS)
def test_other_operators(op, target):
    inputs, attributes = OTHERS[op]
    assert_small_indices(blank(op, inputs, 4, **attributes), target)


def test_what_cannot_fit_fails_the_check_for_opencv():
    model = blank("GridSample", {"x": (1, 1, 4200, 4200), "grid": (1, 4, 4, 2)}, 4)
    result = gsrewrite.rewrite(model)
    assert regions(result)[0]["largest_index"] >= 2**24
    assert gsrewrite.check(result).ok and not gsrewrite.check(result, target="opencv").ok
