"""`gsrewrite.pytorch.export` against the module that it exported, on inputs it never saw."""

import io
import subprocess
import sys

import numpy as np
import onnx
import pytest

from gsrewrite import InputError, RewriteError
from gsrewrite.pytorch import export
from tests.support import NEWEST_OPSET, PADDINGS, ROOT, all_nodes, need, op_types, run
from tests.support.torch_modules import (
    as_module,
    corr_sampler,
    sampler_module,
    stereo,
    stereo_inputs,
    through_numpy,
    through_pointers,
    transformer,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # both exporters warn on every call


@pytest.fixture
def torch():
    return need("torch")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def assert_same(path, module, inputs, opset):
    """The file is plain ONNX at that opset, and computes what the module does."""
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", opset)]
    assert not op_types(model) & {"GridSample", "AffineGrid", "CorrSampler", "grid_sampler"}
    feeds = {info.name: value.numpy() for info, value in zip(model.graph.input, inputs)}
    (actual,) = run(path, feeds)
    expected = module(*inputs).detach().numpy()
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-4)


IMAGE_SHAPES = (2, 3, 5, 7), (2, 4, 6, 2)
VOLUME_SHAPES = (2, 3, 4, 5, 7), (2, 3, 4, 6, 3)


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


@pytest.mark.parametrize("target", ["generic", "onnxruntime", "TensorRT"])
def test_the_target_is_passed_on(path, target):
    module = sampler_module()
    report = export(module, uniform(*IMAGE_SHAPES), path, opset_version=13, target=target)
    assert report.target == target.lower()
    assert_same(path, module, uniform(*IMAGE_SHAPES, seed=1), 13)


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

    with pytest.raises(RewriteError, match="volume, coords, radius"):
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


def test_an_exported_program(torch, path):
    module = sampler_module()
    export(torch.export.export(module, uniform(*IMAGE_SHAPES)), (), path, opset_version=18)
    assert_same(path, module, uniform(*IMAGE_SHAPES, seed=1), 18)


@pytest.mark.parametrize("dynamo", [False, True])
def test_weights_and_pytorchs_options_reach_the_file(torch, path, dynamo):
    module, inputs = (
        as_module(lambda x, grid: module.head(sampler_module()(x, grid))),
        uniform(*IMAGE_SHAPES),
    )
    module.head = torch.nn.Conv2d(3, 64, 3)
    options = {"kwargs": {"second": inputs[1]}, "input_names": ["a", "b"], "output_names": ["c"]}
    export(module, inputs[:1], path, opset_version=18, dynamo=dynamo, **options)
    graph = onnx.load(path).graph
    assert [info.name for info in [*graph.input, *graph.output]] == ["a", "b", "c"]
    assert_same(path, module, uniform(*IMAGE_SHAPES, seed=1), 18)


def export_and_maybe_fail(module, inputs, path, fail, **options):
    if not fail:
        export(module, inputs, path, **options)
        return
    path.write_bytes(b"as it was")
    with pytest.raises(RuntimeError, match="broken model"):
        export(as_module(broken), inputs, path, **options)
    assert [item.read_bytes() for item in path.parent.iterdir()] == [b"as it was"]


def broken(*_):
    raise RuntimeError("broken model")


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
    classes, affine_grid = (plain, own, torch.autograd.Function), torch.affine_grid_generator
    before = [dict(vars(item)) for item in classes]
    export_and_maybe_fail(stereo(own), stereo_inputs(), path, fail, opset_version=18, dynamo=dynamo)
    assert [dict(vars(item)) for item in classes] == before
    assert not hasattr(corr_sampler(), "symbolic")
    assert torch.affine_grid_generator is affine_grid


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opset_version": 10}, "from 11 to"),
        ({"opset_version": NEWEST_OPSET + 1}, "from 11 to"),
        ({"opset_version": None}, "from 11 to"),
        ({"opset_version": 17, "dynamo": True}, "dynamo=False"),
        ({"opset_version": 17, "dynamic_shapes": ({0: "n"}, {0: "n"})}, "dynamic_axes"),
        ({"opset_version": 21, "dynamo": False}, "stops at opset 20"),
        ({"opset_version": 17, "target": "abacus"}, "abacus"),
    ],
)
def test_wrong_usage_is_refused_before_the_module_runs(path, options, message):
    with pytest.raises(InputError, match=message):
        export(as_module(broken), uniform(*IMAGE_SHAPES), path, **options)


def test_a_stream_is_no_path():
    with pytest.raises(InputError, match="file name"):
        export(sampler_module(), uniform(*IMAGE_SHAPES), io.BytesIO(), opset_version=17)


def test_another_opset_than_the_one_asked_for_is_an_error(torch, path, monkeypatch):
    real = torch.onnx.export

    def keeps_opset_18(*args, dynamo, opset_version):
        real(*args, dynamo=False, opset_version=18)

    monkeypatch.setattr(torch.onnx, "export", keeps_opset_18)
    with pytest.raises(RewriteError, match="opset_version=18"):
        export(sampler_module(), uniform(*IMAGE_SHAPES), path, opset_version=23)
    assert not path.exists()


def test_an_old_pytorch_is_refused_for_the_dynamo_exporter(torch, path, monkeypatch):
    monkeypatch.delattr(torch.onnx, "ops")
    with pytest.raises(InputError, match="newer PyTorch"):
        export(sampler_module(), uniform(*IMAGE_SHAPES), path, opset_version=21)


def test_without_torch_the_error_says_what_to_install(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="pip install torch"):
        export(None, (), path, opset_version=17)


def test_importing_does_not_import_torch():
    script = "import sys, gsrewrite, gsrewrite.pytorch; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).strip() == b"False"
