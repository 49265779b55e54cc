"""A known name with another contract is refused by name, never guessed at."""

import numpy as np
import pytest

import gsrewrite
from tests.test_dialects_cases import CASES, Draw


def without(name):
    def edit(case):
        del case.inputs[name]
        case.constants = [other for other in case.constants if other != name]

    return edit


def shaped(**shapes):
    """Replace or add inputs, with zeros of these shapes."""

    def edit(case):
        for name, shape in shapes.items():
            case.inputs[name] = np.zeros(shape, case.inputs.get(name, np.float32(0)).dtype)

    return edit


def attributes(**values):
    """Set attributes; None removes one."""

    def edit(case):
        case.attributes = {k: v for k, v in (case.attributes | values).items() if v is not None}

    return edit


def fed(name):
    return lambda case: case.constants.remove(name)


def renamed(op):
    return lambda case: setattr(case, "op", op)


REFUSALS = {
    "no grid": ("grid-mmcv", without("grid")),
    "a third input": ("grid-sampler", shaped(extra=(1,))),
    "a grid of another rank": ("grid-mmcv", shaped(grid=(2, 24, 2))),
    "three coordinates for an image": ("grid-mmcv", shaped(grid=(2, 4, 6, 3))),
    "a mode code out of range": ("grid-mmcv", attributes(interpolation_mode=3)),
    "a negative padding code": ("grid-mmcv", attributes(padding_mode=-1)),
    "an unknown mode name": ("grid-microsoft", attributes(mode="lanczos")),
    "an image for the 3-D plugin": ("grid-mmcv", renamed("GridSample3D")),
    "a volume for BEVFormer's 2-D plugin": ("grid-bevformer-3d", renamed("GridSampler2DTRT")),
    "a channel-last grid for BEVFormer": ("grid-mmcv", renamed("GridSampler2DTRT")),
    "a volume for ATen's 2-D sampler": (
        "grid-aten-3d",
        renamed("org.pytorch.aten::grid_sampler_2d"),
    ),
    "an ATen mode known only at run time": ("grid-aten", fed("mode")),
    "an ATen option missing": ("grid-fallback", without("aligned")),
    "no size": ("affine-2d", without("size")),
    "a square theta": ("affine-2d", shaped(theta=(2, 3, 3))),
    "a theta without a batch": ("affine-2d", shaped(theta=(2, 3))),
    "a 3-D theta with a 2-D size": ("affine-2d-constant", shaped(theta=(2, 3, 4))),
    "an alignment known only at run time": ("affine-aten-2d", fed("aligned")),
    "no radius": ("corr-radius4", attributes(radius=None)),
    "a negative radius": ("corr-radius4", attributes(radius=-1)),
    "a flattened volume": ("corr-radius4", shaped(volume=(30, 1, 9))),
    "coords without a channel axis": ("corr-radius4", shaped(coords=(2, 3, 5))),
    "attention without level starts": ("attention-nvidia", without("starts")),
    "BEVFormer's fused inputs under NVIDIA's name": (
        "attention-nvidia",
        shaped(starts=(2, 5, 1, 2), locations=(2, 5, 2, 12), weights=(2, 5, 2, 6)),
    ),
    "heads merged in the value": ("attention-mmdeploy", shaped(value=(2, 32, 8))),
    "boxes for locations": ("attention-mmdeploy", shaped(locations=(2, 5, 2, 3, 2, 4))),
    "levels that do not fit the value": ("attention-one-level", shaped(value=(2, 14, 2, 4))),
    "a fused mode": ("attention-dl4agx", attributes(Mode=7)),
    "a convolution without a mask": ("conv-tensorrt", without("mask")),
    "a mask for the unmodulated node": ("conv-mmcv-modulated", renamed("mmcv::MMCVDeformConv2d")),
    "offsets of another channel count": ("conv-mmcv", shaped(offset=(2, 35, 3, 9))),
    "offsets that contradict their groups": ("conv-mmcv", attributes(deform_groups=2)),
    "offsets that contradict the stride": ("conv-mmcv", attributes(stride=[1, 1])),
    "a mask of another channel count": ("conv-tensorrt", shaped(mask=(2, 6, 3, 9))),
    "weights that contradict their groups": ("conv-mmcv", attributes(groups=3)),
    "weights of rank 3": ("conv-mmcv", shaped(w=(12, 3, 6))),
    "three strides": ("conv-mmcv", attributes(stride=[2, 1, 1])),
    "a stride of zero": ("conv-mmcv", attributes(stride=[0, 0])),
    "no groups": ("conv-mmcv", attributes(groups=0)),
    "a stride known only at run time": ("conv-torchvision", fed("sh")),
    "torchvision's node without use_mask": ("conv-torchvision", without("use_mask")),
}


@pytest.mark.parametrize("fault", REFUSALS)
def test_refused_by_name(fault):
    name, edit = REFUSALS[fault]
    case = CASES[name](Draw())
    edit(case)
    model = case.model()
    model.graph.node[0].name = "odd_one"
    before = model.SerializeToString()
    with pytest.raises(gsrewrite.RewriteError, match="odd_one"):
        gsrewrite.rewrite(model)
    assert model.SerializeToString() == before
