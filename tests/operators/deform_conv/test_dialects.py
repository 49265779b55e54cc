"""What is particular to the convolution nodes. The shared cases run one folder up."""

from onnx import helper

from tests.support import assert_gives, make_model, rewritten
from tests.support.dialects import cached_case
from tests.support.dialects.case import Draw
from tests.support.dialects.deform_conv import GROUPED, MMCV
from tests.support.independent import native_deform_conv


def test_one_int_stands_for_a_pair():
    conv = cached_case("conv-mmcv-old")
    x, w, offset = conv.inputs["x"], conv.inputs["w"], Draw().uniform((2, 36, 6, 8), -2, 2)
    attributes = MMCV | {"stride": 1, "padding": 1, "dilation": 1}
    node = helper.make_node("MMCVDeformConv2d", ["x", "offset", "w"], ["y"], **attributes)
    meaning = GROUPED | {"strides": [1, 1], "pads": [1] * 4, "dilations": [1, 1]}
    expected = native_deform_conv(x, w, offset, None, None, **meaning)
    feeds = {"x": x, "offset": offset, "w": w}
    assert_gives(rewritten(make_model([node], feeds, {"y": expected})), feeds, expected)
