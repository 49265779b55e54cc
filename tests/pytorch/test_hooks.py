"""An export leaves PyTorch and the user's classes as they were, even if it fails."""

import onnx
import pytest

from gsrewrite.pytorch import export
from tests.support import all_nodes
from tests.support.torch_modules import (
    IMAGE_SHAPES,
    VOLUME_SHAPES,
    as_module,
    assert_same,
    broken,
    corr_sampler,
    sampler_module,
    stereo,
    stereo_inputs,
    transformer,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # both exporters warn on every call


def export_and_maybe_fail(module, inputs, path, fail, **options):
    if not fail:
        export(module, inputs, path, **options)
        return
    path.write_bytes(b"as it was")
    with pytest.raises(RuntimeError, match="broken model"):
        export(as_module(broken), inputs, path, **options)
    assert [item.read_bytes() for item in path.parent.iterdir()] == [b"as it was"]


@pytest.mark.parametrize("fail", [False, True])
def test_pytorch_refuses_afterwards_what_it_refused_before(torch, path, fail):
    export_and_maybe_fail(sampler_module(), uniform(*IMAGE_SHAPES), path, fail, opset_version=12)
    refused = {
        "grid_sampler": (sampler_module(), IMAGE_SHAPES),
        "affine_grid_generator": (transformer(), (IMAGE_SHAPES[0], (2, 2, 3))),
        "grid_sampler_3d": (
            as_module(lambda *a: torch.grid_sampler_3d(*a, 0, 0, True)),
            VOLUME_SHAPES,
        ),
    }
    for name, (module, shapes) in refused.items():
        with pytest.raises(torch.onnx.errors.UnsupportedOperatorError, match=name):
            torch.onnx.export(module, uniform(*shapes), str(path), opset_version=12, dynamo=False)


@pytest.mark.parametrize("fail", [False, True])
def test_the_users_own_hook_survives(torch, path, fail):
    def hook(g, x, grid, *_):
        return g.op("mine::Sampler", x, grid)

    torch.onnx.register_custom_op_symbolic("aten::grid_sampler", hook, 14)
    try:
        export_and_maybe_fail(
            sampler_module(), uniform(*IMAGE_SHAPES), path, fail, opset_version=14
        )
        if not fail:
            assert_same(path, sampler_module(), uniform(*IMAGE_SHAPES, seed=1), 14)
        torch.onnx.export(
            sampler_module(), uniform(*IMAGE_SHAPES), str(path), opset_version=14, dynamo=False
        )
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::grid_sampler", 14)
    assert "mine" in {node.domain for node in all_nodes(onnx.load(path))}


@pytest.mark.parametrize("fail", [False, True])
@pytest.mark.parametrize("dynamo", [False, True])
def test_the_users_classes_are_left_as_they_were(torch, path, dynamo, fail):
    plain, own = corr_sampler(), corr_sampler()
    own.symbolic = staticmethod(lambda g, volume, coords, radius: g.op("mine::Lookup", volume))
    classes, affine_grid = (
        (plain, own, torch.autograd.Function, type(own)),
        torch.affine_grid_generator,
    )
    before = [dict(vars(item)) for item in classes]
    export_and_maybe_fail(stereo(own), stereo_inputs(), path, fail, opset_version=18, dynamo=dynamo)
    assert [dict(vars(item)) for item in classes] == before
    assert not hasattr(corr_sampler(), "symbolic")
    assert torch.affine_grid_generator is affine_grid
