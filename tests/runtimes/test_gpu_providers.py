"""First contact with a GPU, on a stand-in for ONNX Runtime's providers that computes on the CPU."""

import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import gsrewrite
from gsrewrite.files.read import Source
from gsrewrite.runtimes import onnxruntime, runner
from tests.support import need
from tests.support.models import unary

RELU = unary("Relu", ["n"], opset=13)


@pytest.fixture
def gpu(monkeypatch):
    """Set `missing` to a library's name, or `builds` to False. `runs` has TF32's switch at each."""
    ort, state = need("onnxruntime"), SimpleNamespace(missing=None, builds=True, runs=[])
    names = [onnxruntime.TENSORRT.name, onnxruntime.CUDA.name, onnxruntime.CPU.name]

    class Session(ort.InferenceSession):
        def __init__(self, path, options, providers):
            self.device = providers[0][0] if isinstance(providers[0], tuple) else None
            self.had_tensorrt = state.had_tensorrt = sys.modules.get("tensorrt") is not None
            if self.device and state.missing:
                os.write(2, f"error: {state.missing}: cannot open shared object file\n".encode())
                self.device = None
            elif self.device:
                placed = f"VerifyEachNodeIsAssignedToAnEp]  All nodes placed on [{self.device}].\n"
                os.write(2, placed.encode())
            options.log_severity_level = 4
            super().__init__(path, options, names[-1:])

        def get_providers(self):
            return [self.device, names[-1]]

        def run(self, *arguments):
            if self.device:
                state.runs.append(os.environ.get("NVIDIA_TF32_OVERRIDE"))
                assert state.builds, "TensorRT EP failed to create engine"
            return super().run(*arguments)

    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "get_available_providers", lambda: names)
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    for module in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, module, None)
    return state


@pytest.mark.parametrize(
    ("target", "library", "remedy"),
    [
        ("cuda", "libcudnn.so.9", 'pip install "onnxruntime-gpu[cuda,cudnn]"'),
        ("cuda", "libcuda.so.1", "driver"),
        ("tensorrt", "libnvinfer.so.10", "tensorrt==10.*"),
    ],
)
def test_a_missing_library_is_named(gpu, target, library, remedy):
    gpu.missing = library
    (note,) = gsrewrite.verify(RELU, RELU, target=target).notes
    with pytest.raises(gsrewrite.InputError) as caught:
        gsrewrite.check(RELU, target=target, load=True)
    assert all(word in text for word in (library, remedy) for text in (note, str(caught.value)))


def test_tensorrts_libraries_are_loaded_before_the_first_session(gpu, monkeypatch, tmp_path):
    (tmp_path / "tensorrt.py").write_text("__version__ = '10.13.2'")
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["tensorrt"]
    assert (runner.find("tensorrt").info.version, gpu.had_tensorrt) == ("10.13.2", True)


def test_tf32_is_off_only_while_tensorrt_works(gpu):
    assert gsrewrite.verify(RELU, RELU, target="tensorrt", require_runtime=True).passed
    assert (set(gpu.runs), os.environ.get("NVIDIA_TF32_OVERRIDE")) == ({"0"}, None)


def test_check_builds_a_dynamic_model(gpu):
    assert gsrewrite.check(RELU, target="tensorrt", load=True).ok
    gpu.builds = False
    report = gsrewrite.check(RELU, target="tensorrt", load=True)
    assert (report.ok, "failed to create engine" in report.load.error) == (False, True)


def test_timing_binds_the_inputs_once(monkeypatch, tmp_path):
    """The CPU's memory stands in for a device's."""
    ort, feeds, runs = need("onnxruntime"), {"x": np.float32([-1, 2])}, []
    real = ort.InferenceSession.run_with_iobinding

    def spy(self, binding, options):
        real(self, binding, options)
        runs.append(binding.copy_outputs_to_cpu()[0].tolist())

    monkeypatch.setattr(ort.InferenceSession, "run_with_iobinding", spy)
    provider = replace(onnxruntime.CPU, memory="cpu")
    bound = replace(runner.find("onnxruntime"), adapter=lambda job: onnxruntime.load(job, provider))
    with bound.load(Source(RELU), [feeds], threads=1) as session:
        (laps,) = runner.laps([session], {**feeds, "unused": None}, seconds=0)
    assert (len(laps), runs) == (5, [[0, 2]] * 6)
