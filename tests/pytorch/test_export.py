"""`gsrewrite.pytorch.export`: the options that it passes on, and those that it refuses."""

import io
import sys

import onnx
import pytest

import gsrewrite
from gsrewrite.pytorch import export
from tests.support import NEWEST_OPSET
from tests.support.torch_modules import (
    IMAGE_SHAPES,
    as_module,
    assert_same,
    broken,
    sampler_module,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # both exporters warn on every call


@pytest.mark.parametrize("target", ["generic", "onnxruntime", "TensorRT"])
def test_the_target_is_passed_on(path, target):
    module = sampler_module()
    report = export(module, uniform(*IMAGE_SHAPES), path, opset_version=13, target=target)
    assert report.target == target.lower()
    assert_same(path, module, uniform(*IMAGE_SHAPES, seed=1), 13)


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
    with pytest.raises(gsrewrite.InputError, match=message):
        export(as_module(broken), uniform(*IMAGE_SHAPES), path, **options)


def test_a_stream_is_no_path():
    with pytest.raises(gsrewrite.InputError, match="file name"):
        export(sampler_module(), uniform(*IMAGE_SHAPES), io.BytesIO(), opset_version=17)


def test_another_opset_than_the_one_asked_for_is_an_error(torch, path, monkeypatch):
    real = torch.onnx.export

    def keeps_opset_18(*args, dynamo, opset_version):
        real(*args, dynamo=False, opset_version=18)

    monkeypatch.setattr(torch.onnx, "export", keeps_opset_18)
    with pytest.raises(gsrewrite.RewriteError, match="opset_version=18"):
        export(sampler_module(), uniform(*IMAGE_SHAPES), path, opset_version=23)
    assert not path.exists()


def test_an_old_pytorch_is_refused_for_the_dynamo_exporter(torch, path, monkeypatch):
    monkeypatch.delattr(torch.onnx, "ops")
    with pytest.raises(gsrewrite.InputError, match="newer PyTorch"):
        export(sampler_module(), uniform(*IMAGE_SHAPES), path, opset_version=21)


def test_without_torch_the_error_says_what_to_install(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(gsrewrite.InputError, match="pip install torch"):
        export(None, (), path, opset_version=17)
