"""Exports of RAFT-Stereo's CorrSampler, whose kernel tracing cannot see."""

import onnx
import pytest

import gsrewrite
from gsrewrite.pytorch import export
from tests.support.torch_modules import (
    IMAGE_SHAPES,
    as_module,
    assert_same,
    corr_sampler,
    stereo,
    stereo_inputs,
    through_numpy,
    through_pointers,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # both exporters warn on every call


@pytest.mark.parametrize("kernel", [through_numpy, through_pointers])
def test_pytorch_alone_freezes_the_stand_ins(torch, path, kernel):
    module = as_module(lambda volume, coords: corr_sampler(kernel).apply(volume, coords, 2))
    torch.onnx.export(module, stereo_inputs(), str(path), opset_version=17, dynamo=False)
    assert not onnx.load(path).graph.input


@pytest.mark.parametrize(
    ("opset", "options"),
    [(11, {}), (17, {"autograd_inlining": False}), (20, {}), (18, {"dynamo": True}), (22, {})],
)
@pytest.mark.parametrize("kernel", [through_numpy, through_pointers])
def test_corr_sampler(path, kernel, opset, options):
    module = stereo(corr_sampler(kernel))
    export(module, stereo_inputs(), path, opset_version=opset, **options)
    assert_same(path, module, stereo_inputs(seed=1), opset)


@pytest.mark.parametrize("dynamo", [False, True])
def test_corr_sampler_with_dynamic_sizes_then_instance_norm(torch, path, dynamo):
    function = corr_sampler()
    module = as_module(lambda v, c: torch.nn.functional.instance_norm(function.apply(v, c, 3)))
    axes = {"v": {0: "n", 1: "h", 2: "w", 3: "length"}, "c": {0: "n", 2: "h", 3: "w"}}
    sizes = {"dynamic_shapes": tuple(axes.values())} if dynamo else {"dynamic_axes": axes}
    export(module, stereo_inputs(), path, opset_version=18, input_names=list(axes), **sizes)
    assert_same(path, module, stereo_inputs(3, 4, 6, 11), 18)


@pytest.mark.parametrize("dynamo", [False, True])
def test_corr_sampler_defined_during_the_export(path, dynamo):
    module = as_module(lambda volume, coords: corr_sampler().apply(volume, coords, 2))
    export(module, stereo_inputs(), path, opset_version=18, dynamo=dynamo)
    assert_same(path, module, stereo_inputs(seed=1), 18)


@pytest.mark.parametrize("dynamo", [False, True])
def test_corr_sampler_with_other_arguments_is_refused(torch, path, dynamo):
    class CorrSampler(torch.autograd.Function):
        @staticmethod
        def forward(ctx, volume, coords):
            return through_pointers(volume, coords, 2)

    with pytest.raises(gsrewrite.RewriteError, match="volume, coords, radius"):
        export(as_module(CorrSampler.apply), stereo_inputs(), path, opset_version=18, dynamo=dynamo)
    assert not path.exists()


def test_other_functions_are_still_inlined(torch, path):
    class Sample(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, grid):
            return 2 * torch.nn.functional.grid_sample(x, grid)

    module = as_module(Sample.apply)
    export(module, uniform(*IMAGE_SHAPES), path, opset_version=12)
    assert_same(path, module, uniform(*IMAGE_SHAPES, seed=1), 12)
