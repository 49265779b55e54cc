"""Exports of grid_sample and affine_grid, against the module, on inputs they never saw."""

import onnx
import pytest

from gsrewrite.pytorch import export
from tests.support import NEWEST_OPSET, PADDINGS, op_types
from tests.support.torch_modules import (
    IMAGE_SHAPES,
    VOLUME_SHAPES,
    as_module,
    assert_same,
    sampler_module,
    transformer,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # both exporters warn on every call


@pytest.mark.parametrize("opset", range(11, 22))
@pytest.mark.parametrize("shapes", [IMAGE_SHAPES, VOLUME_SHAPES], ids=["4d", "5d"])
def test_grid_sample_at_every_opset(path, shapes, opset):
    module = sampler_module(align_corners=False)
    export(module, uniform(*shapes), path, opset_version=opset)
    assert_same(path, module, uniform(*shapes, seed=1), opset)


def test_the_newest_opset(path):
    export(sampler_module(), uniform(*IMAGE_SHAPES), path, opset_version=NEWEST_OPSET)
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [entry.version for entry in model.opset_import] == [NEWEST_OPSET]
    assert "GridSample" not in op_types(model)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_every_mode(path, mode, padding, aligned):
    module = sampler_module(mode=mode, padding_mode=padding, align_corners=aligned)
    export(module, uniform(*IMAGE_SHAPES), path, opset_version=12)
    assert_same(path, module, uniform(*IMAGE_SHAPES, seed=1), 12)


@pytest.mark.parametrize(("name", "shapes"), [("2d", IMAGE_SHAPES), ("3d", VOLUME_SHAPES)])
def test_the_aten_functions_called_directly(torch, path, name, shapes):
    module = as_module(lambda x, grid: getattr(torch, f"grid_sampler_{name}")(x, grid, 0, 1, True))
    export(module, uniform(*shapes), path, opset_version=17)
    assert_same(path, module, uniform(*shapes, seed=1), 17)


@pytest.mark.parametrize("opset", [11, 15, 19, 20, 21])
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("size", [(5, 7), (4, 5, 7)], ids=["4d", "5d"])
def test_affine_grid_then_instance_norm(path, size, aligned, opset):
    shapes = (2, 3, *size), (2, len(size), len(size) + 1)
    module = transformer(aligned)
    export(module, uniform(*shapes), path, opset_version=opset)
    assert_same(path, module, uniform(*shapes, seed=1), opset)
    declared = onnx.load(path).graph.output[0].type.tensor_type.shape
    assert tuple(axis.dim_value for axis in declared.dim) == shapes[0]


@pytest.mark.parametrize("opset", [11, 16, 21])
@pytest.mark.parametrize(("traced", "other"), [((5, 7), (8, 6)), ((4, 5, 7), (6, 3, 5))])
def test_dynamic_axes_stay_dynamic(path, traced, other, opset):
    rank = len(traced)
    axes = {"x": {0: "n", **{axis + 2: f"s{axis}" for axis in range(rank)}}, "theta": {0: "n"}}
    module, inputs = transformer(), uniform((2, 3, *traced), (2, rank, rank + 1))
    export(module, inputs, path, opset_version=opset, input_names=list(axes), dynamic_axes=axes)
    assert_same(path, module, uniform((4, 3, *other), (4, rank, rank + 1)), opset)


def test_sizes_read_behind_a_sampler_stay_dynamic(torch, path):
    def forward(x, grid):
        y = torch.nn.functional.grid_sample(x, grid.reshape(x.shape[0], -1, 2, 2))
        return y.reshape(y.shape[0], y.shape[2], -1) / y.shape[2]

    module, axes = as_module(forward), {"x": [0, 2, 3], "grid": [0, 1]}
    inputs = uniform(*IMAGE_SHAPES)
    export(module, inputs, path, opset_version=13, input_names=list(axes), dynamic_axes=axes)
    assert_same(path, module, uniform((3, 3, 4, 9), (3, 5, 6, 2)), 13)


def test_a_scripted_module(torch, path):
    class Transformer(torch.nn.Module):
        def forward(self, x, theta):
            grid = torch.affine_grid_generator(theta, x.size(), False)
            return torch.grid_sampler(x, grid, 0, 0, False)

    shapes = (2, 3, 5, 7), (2, 2, 3)
    export(torch.jit.script(Transformer()), uniform(*shapes), path, opset_version=13)
    assert_same(path, Transformer(), uniform(*shapes, seed=1), 13)
