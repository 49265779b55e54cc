"""The gate uses the target's own runtime where it can, and says what really ran."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import gsrewrite
from gsrewrite import limits
from gsrewrite.runtimes import runner
from gsrewrite.runtimes.runner import RUNTIMES
from gsrewrite.runtimes.worker import in_subprocess
from tests.runtimes import unruly
from tests.support import make_model, missing, need, sampler_inputs, sampler_model
from tests.support.models import GRID, X
from tests.support.paths import CORPUS

VOLUME = sampler_model(*sampler_inputs((2, 2, 4, 5, 6), (2, 3, 4)))


def verify(model, target, **options):
    return gsrewrite.verify(
        model, gsrewrite.rewrite(model, target=target), target=target, **options
    )


@pytest.mark.parametrize(
    ("target", "module", "name"),
    [
        ("onnxruntime", "onnxruntime", "ONNX Runtime"),
        ("openvino", "openvino", "OpenVINO"),
        ("opencv", "cv2", "OpenCV"),
    ],
)
def test_the_rewrite_runs_on_the_target(target, module, name):
    need(module)
    result = verify(VOLUME, target)
    assert (result.diagnosis, result.notes) == ("", ())
    assert [each.ran.startswith(name) for each in result.comparisons] == [True, True]


@pytest.mark.parametrize("target", ["tflite", "webgpu", "openvino"])
def test_a_target_that_was_not_run_is_said_so(target, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    result = verify(VOLUME, target)
    assert result.passed
    assert result.notes[0].startswith(f"the model did not run on {target} itself: ")
    assert all(each.ran.startswith("ONNX Runtime") for each in result.comparisons)


def test_a_cuda_session_on_the_cpu_is_said_so(monkeypatch):
    monkeypatch.setattr(need("onnxruntime"), "get_available_providers", list)
    result = verify(VOLUME, "cuda")
    assert result.passed
    assert all("CPU (fell back" in each.ran for each in result.comparisons)


def test_tensorrt_builds_an_engine_for_the_given_shapes():
    need("tensorrt_rtx")
    batches = [{"x": X[:n], "grid": GRID[:n]} for n in (1, 2)]
    result = verify(sampler_model(X, GRID, dynamic=(0,)), "tensorrt", inputs=batches)
    assert result.passed
    assert result.notes[0].endswith("built an engine, which was not run")


def test_a_model_that_tensorrt_rejects_fails():
    need("tensorrt_rtx")
    x = np.zeros((3, 3), np.float32)
    model = make_model([helper.make_node("Det", ["x"], ["y"])], {"x": x}, {"y": (x.dtype, [])})
    assert "rejects the model" in verify(model, "tensorrt").diagnosis


def test_without_tensorrt_no_engine_is_claimed(monkeypatch):
    for module in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "no engine was built" in verify(VOLUME, "tensorrt").notes[0]


def test_a_sampler_that_the_target_would_misread_fails():
    """An engine builds and the CPU agrees, but TensorRT would run it as nearest."""
    model = sampler_model(X, GRID, opset=20)
    result = gsrewrite.verify(model, model, target="tensorrt")
    assert not result.passed
    assert "'sampler' is still there" in result.diagnosis


def test_a_runtime_that_crashes_fails_the_gate(monkeypatch):
    monkeypatch.setitem(RUNTIMES, "opencv", in_subprocess(unruly.dies_loading))
    result = verify(VOLUME, "opencv")
    assert not result.passed
    assert "crashes while it reads the model" in result.diagnosis


@pytest.mark.parametrize("loads_samplers", [True, False])
def test_a_target_that_computes_another_node_differently(loads_samplers, monkeypatch, tmp_path):
    """If it does so in the original too, the rewrite is right. If that is unknown, it is named."""

    def odd_runtime(job):
        model = onnx.load(job.path)
        for node in model.graph.node:
            assert loads_samplers or node.op_type != "GridSample"
            node.op_type = "Relu" if node.name == "odd" else node.op_type
        onnx.save(model, tmp_path / "odd.onnx")
        return replace(
            RUNTIMES["onnxruntime"](replace(job, path=tmp_path / "odd.onnx")), where="Odd"
        )

    monkeypatch.setitem(RUNTIMES, "openvino", odd_runtime)
    model = sampler_model(X, GRID)
    model.graph.node[0].input[0] = "t"
    model.graph.node.insert(0, helper.make_node("Tanh", ["x"], ["t"], "odd"))
    result = verify(model, "openvino")
    assert result.passed == loads_samplers
    if loads_samplers:
        assert result.notes[0].endswith("than on Odd")
    else:
        assert "but Odd gives other values from Tanh 'odd' on; it does not run" in result.diagnosis


def test_time_gives_both_latencies():
    result = verify(sampler_model(X, GRID), "onnxruntime", time=True)
    assert result.milliseconds_before > 0
    assert result.milliseconds_after > 0
    assert result.notes[0].startswith("timed on ONNX Runtime")


def test_time_never_compares_two_runtimes():
    result = verify(sampler_model(X, GRID.astype(np.float64)), "generic", time=True)
    assert (result.milliseconds_before, result.milliseconds_after > 0) == (None, True)
    assert result.notes[0].endswith("which cannot run the original")


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("kornia_perspective", "onnxruntime"),
        ("kornia_affine3d", "openvino"),
        ("deformable_detr_float64_grid", "onnxruntime"),
        ("monai_warp3d_dynamic", "generic"),
        ("rtdetrv2_external_data", "onnxruntime"),
    ],
)
@pytest.mark.slow
def test_real_exports_pass_on_random_inputs(name, target):
    need("openvino" if target == "openvino" else "onnxruntime")
    folder = CORPUS or missing("GSREWRITE_CORPUS")
    result = verify(Path(folder, name, "model.onnx"), target)
    assert result.diagnosis == ""
    assert {each.kind for each in result.comparisons} == {"sampler", "output"}


def test_a_simulator_that_hangs_is_stopped_once(monkeypatch):
    monkeypatch.setitem(RUNTIMES, "opencv", in_subprocess(unruly.hangs_on_real_models))
    runner.find("opencv")  # starts the process, which must not count
    monkeypatch.setattr(limits, "RUNTIME_SECONDS", 0.5)
    result = verify(VOLUME, "opencv")
    assert (result.passed, result.diagnosis.count("stopped for taking too long")) == (False, 1)


def test_a_described_target_is_verified_on_onnx_runtime():
    options = {"target": "generic", "without": ["Floor"]}
    result = gsrewrite.verify(VOLUME, gsrewrite.rewrite(VOLUME), **options)
    assert "itself: it ran on ONNX Runtime" in result.notes[0]
    assert not gsrewrite.verify(VOLUME, gsrewrite.rewrite(VOLUME), require_runtime=True, **options)
    with pytest.raises(gsrewrite.InputError, match="cannot load models"):
        gsrewrite.check(VOLUME, load=True, **options)
