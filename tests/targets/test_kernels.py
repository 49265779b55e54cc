"""A kernel that is wrong for ordinary data, or for some attributes, fails and is not kept."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import gsrewrite
from gsrewrite.targets import find_target
from tests.support import make_model, need, op_types, run
from tests.support.models import IMAGE

MAP = np.random.default_rng(0).standard_normal((1, 2, 9, 10)).astype(np.float32)
# The second box is empty, as those that pad a batch are. The third is inverted.
BOXES = {
    "x": MAP,
    "rois": np.float32([[1, 1, 8, 7], [0, 0, 0, 0], [6, 5, 2, 1]]),
    "images": np.int64([0, 0, 0]),
}
UNALIGNED = {"coordinate_transformation_mode": "output_half_pixel"}
RATIOS = [{}, *({"sampling_ratio": ratio} for ratio in (-1, 0, 2))]


def roi_align(**attributes):
    node = make_node("RoiAlign", list(BOXES), ["y"], output_height=2, output_width=3, **attributes)
    return make_model([node], BOXES, {"y": IMAGE}, opset=16)


def verdict(model, target):
    return gsrewrite.check(model, target=target).samplers[0].native


@pytest.mark.parametrize(
    ("target", "verdicts"),
    [
        ("onnxruntime", "runs rejected runs runs"),
        ("openvino", "wrong rejected wrong runs"),
        ("tensorrt@10.13", "wrong rejected wrong runs"),
        ("cuda@1.25", "unproven rejected unproven runs"),
    ],
)
def test_roi_align_by_its_sampling_ratio(target, verdicts):
    assert [verdict(roi_align(**ratio), target) for ratio in RATIOS] == verdicts.split()


@pytest.mark.parametrize("corners", [{}, UNALIGNED], ids=["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("ratio", RATIOS, ids=str)
def test_whatever_stays_of_roi_align_is_right_on_openvino(ratio, corners):
    core = need("openvino").Core()
    result = gsrewrite.rewrite(roi_align(**ratio, **corners), target="openvino")
    graph = core.read_model(result.SerializeToString())
    actual = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(BOXES)[0]
    samples = max(ratio.get("sampling_ratio", 0), 0)
    (expected,) = run(roi_align(sampling_ratio=samples, **corners), BOXES)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def convolution(op, points, inputs, **attributes):
    kernel = (3,) * len(points)
    taps = 3 ** len(points)
    shapes = {
        "x": (1, 4, 9, 9)[: len(points) + 2],
        "w": (4, 4, *kernel),
        "b": (4,),
        "o": (1, taps * len(points), *points),
        "m": (1, taps, *points),
    }
    declared = {name: (np.float32, shapes[name]) for name in inputs if name}
    node = make_node(op, inputs, ["y"], **attributes)
    return make_model([node], declared, {"y": (np.float32, (1, 4, *points))}, opset=19)


def plugin(points, stride=(1, 1), **groups):
    geometry = {"stride": list(stride), "padding": [0, 0], "dilation": [1, 1]}
    return convolution(
        "ModulatedDeformConv2d", points, list("xomw"), domain="trt", **geometry, **groups
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (convolution("DeformConv", (4, 4), list("xwobm"), strides=[2, 2]), "runs"),
        (convolution("DeformConv", (4, 7), list("xwo"), strides=[2, 1]), "wrong"),
        (convolution("DeformConv", (7, 9), list("xwo"), pads=[0, 1, 0, 1]), "wrong"),
        (convolution("DeformConv", (7, 5), list("xwo"), dilations=[1, 2]), "wrong"),
        (convolution("DeformConv", (7,), list("xwo")), "wrong"),
        (convolution("DeformConv", (7, 7), [*"xwo", "", "m"]), "rejected"),
        (plugin((7, 7), group=1, deformable_group=1), "runs"),
        (plugin((4, 7), stride=(2, 1), group=1, deformable_group=1), "wrong"),
        (plugin((7, 7), groups=1, deform_groups=1), "rejected"),
    ],
)
def test_tensorrts_deformable_convolution(model, expected):
    assert verdict(model, "tensorrt@10.13") == expected
    result = gsrewrite.rewrite(model, target="tensorrt@10.13", keep_native=True)
    assert (op_types(result) == op_types(model)) == (expected == "runs")


@pytest.mark.parametrize(
    ("target", "opset", "allowed"),
    [
        ("tensorrt@8.6", 17, True),
        ("tensorrt@8.6", 18, False),
        ("tensorrt@9.3", 18, False),
        ("tensorrt", 18, False),
        ("tensorrt@10.0", 18, True),
        ("tensorrt-rtx", 18, True),
    ],
)
def test_old_tensorrt_gets_no_reduce_max_with_an_axes_input(target, opset, allowed):
    assert find_target(target).profile.allows("ReduceMax", TensorProto.FLOAT, opset) == allowed


def test_cuda_takes_no_image_past_int32():
    inputs = {"x": (np.float32, (1, 32, 512, 512, 512)), "grid": (np.float32, (1, 8, 8, 8, 3))}
    node = make_node("GridSample", list(inputs), ["y"])
    model = make_model([node], inputs, {"y": (np.float32, (1, 32, 8, 8, 8))}, opset=20)
    assert (verdict(model, "cuda@1.25"), verdict(model, "onnxruntime")) == ("unproven", "runs")
    with pytest.raises(gsrewrite.RewriteError):
        gsrewrite.rewrite(model, target="cuda@1.25")
