"""What adapters read from a model's file and from a runtime's log."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from gsrewrite.runtimes import rknn
from gsrewrite.runtimes.adapter import Misread
from gsrewrite.runtimes.onnxruntime import left_to_cpu
from gsrewrite.runtimes.runner import RUNTIMES, job_for
from tests.support import make_model, need, sampler_model
from tests.support.models import GRID, X


def scaled(path, **options):
    """Sizes go through the first Mul, and data through the second."""
    nodes = [
        helper.make_node("Shape", ["x"], ["shape"], "shape"),
        helper.make_node("Mul", ["shape", "one"], ["sizes"], "sizes"),
        helper.make_node("Expand", ["x", "sizes"], ["wide"], "wide"),
        helper.make_node("Mul", ["wide", "wide"], ["y"], "data"),
    ]
    model = make_model(nodes, {"x": X}, {"y": X}, constants={"one": np.ones(4, np.int64)})
    onnx.save(model, path, **options)
    return path


def test_a_copy_takes_the_weights_along(tmp_path):
    path = scaled(tmp_path / "a.onnx", save_as_external_data=True, location="w", size_threshold=0)
    (tmp_path / "elsewhere").mkdir()
    copy = job_for(path).copy_to(tmp_path / "elsewhere")
    assert onnx.load(copy) == onnx.load(path)


GPU, CPU = (f"Node(s) placed on [{name}ExecutionProvider]." for name in ("CUDA", "CPU"))


@pytest.mark.parametrize(
    ("lines", "left"),
    [
        (["All nodes placed on [CUDAExecutionProvider]."], ()),
        (["All nodes placed on [CPUExecutionProvider]."], ("Expand", "Mul", "Shape")),
        ([CPU, "Mul (sizes)", GPU, "Mul (data)"], ()),
        ([GPU, "Mul (sizes)", CPU, "Mul (data)"], ("Mul",)),
        ([GPU, "Mul (data)", CPU, "Cast (made by an optimizer)"], ("Cast",)),
    ],
)
def test_only_work_on_data_is_a_fallback(lines, left, tmp_path):
    log = "".join(f"[V:onnxruntime:, VerifyEachNodeIsAssignedToAnEp]  {line}\n" for line in lines)
    assert left_to_cpu(log, job_for(scaled(tmp_path / "model.onnx")).nodes) == left


def test_a_log_without_placement_proves_nothing(tmp_path):
    with pytest.raises(RuntimeError, match="does not say"):
        left_to_cpu("", job_for(scaled(tmp_path / "model.onnx")).nodes)
    with pytest.raises(RuntimeError, match="does not say"):
        rknn.read_log("")


def test_rknns_layers_and_overflows_are_read():
    layers = [("InputOperator", "CPU"), ("Conv", "NPU"), ("GridSample", "CPU")]
    log = "".join(f"D RKNN: [1:2:3.4] 0  {kind}  FLOAT16  {on}  (1,2)\n" for kind, on in layers)
    assert rknn.read_log(log) == ("GridSample",)
    with pytest.raises(RuntimeError, match="REGTASK: too wide"):
        rknn.read_log(f"E RKNN: [1:2:3.4] REGTASK: too wide\n{log}")


@pytest.mark.parametrize("name", ["sampler", ""])
def test_a_mode_that_tensorrt_misreads_is_seen(name, tmp_path):
    if not need("tensorrt_rtx").__version__.startswith("1.5."):
        pytest.skip("later versions read it rightly")
    model = sampler_model(X, GRID, opset=20)
    model.graph.node[0].name = name
    onnx.save(model, path := tmp_path / "model.onnx")
    with pytest.raises(Misread, match=r"mode linear .* as nearest"):
        RUNTIMES["tensorrt-rtx"](job_for(path))


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cuda_is_not_taken_for_tensorrt(monkeypatch, tmp_path):
    """ONNX Runtime lists the provider, and goes on without it when TensorRT is not there."""
    need("tensorrt_rtx")
    listed = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(need("onnxruntime"), "get_available_providers", lambda: listed)
    onnx.save(sampler_model(X, GRID, opset=16), path := tmp_path / "model.onnx")
    assert RUNTIMES["tensorrt"](job_for(path)).run is None
    assert RUNTIMES["cuda"](job_for(path)).fell_back


@pytest.mark.skipif(os.name != "posix", reason="it needs the C library by no name")
def test_a_log_holds_what_c_had_buffered():
    code = (
        "import ctypes; from gsrewrite.runtimes import logs\n"
        "with logs.captured(1) as log: ctypes.CDLL(None).printf(b'from C')\n"
        "print(f'[{log.getvalue()}]')"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[from C]\n"
