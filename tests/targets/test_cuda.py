"""The cuda target: held to ONNX Runtime's list of kernels, and run where there is a GPU."""

import json
import math

import numpy as np
import pytest
from onnx import TensorProto

import gsrewrite
from tests.conformance import suite
from tests.conformance.cuda_kernels import without_kernel
from tests.conformance.judge import compare
from tests.support import MODES, need, sampler_inputs, sampler_model
from tests.support.models import unary

CHECKS = [*suite.matrix(17), *suite.shapes(17), *suite.other_families(17)]
LARGEST_SHAPE = 8  # entries of a tensor that only holds sizes


@pytest.mark.parametrize("opset", range(11, 23))
def test_every_operator_has_a_cuda_kernel(opset):
    checks = [*suite.matrix(opset), *suite.shapes(opset), *suite.other_families(opset)]
    # A fifth of the checks at each opset: most operators keep a version for several opsets.
    models = [
        gsrewrite.rewrite(check.make().model, target="cuda") for check in checks[opset % 5 :: 5]
    ]
    assert not {gap for model in models for gap in without_kernel(model, "/gsrewrite/")}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.uint8, np.int32])
@pytest.mark.parametrize("opset", range(11, 23))
def test_every_type_has_cuda_kernels(opset, dtype):
    x, grid = sampler_inputs()
    x, grid = x.astype(dtype), grid.astype(dtype if np.dtype(dtype).kind == "f" else np.float32)
    for mode, dynamic in zip(MODES, [(0, 1, 2, 3, "points"), (), ()]):
        model = sampler_model(x, grid, mode, opset=opset, dynamic=dynamic)
        assert without_kernel(gsrewrite.rewrite(model, target="cuda")) == set()


@pytest.mark.parametrize(
    ("op", "dtype", "opset", "gaps"),
    [
        ("Min", TensorProto.INT32, 11, {("Min", 8, "INT32")}),
        ("Min", TensorProto.INT32, 12, set()),
        ("Round", TensorProto.FLOAT, 21, set()),
        ("Round", TensorProto.FLOAT, 22, {("Round", 22, "FLOAT")}),
    ],
)
def test_a_missing_kernel_is_found(op, dtype, opset, gaps):
    assert without_kernel(unary(op, [2], dtype, opset=opset)) == gaps


@pytest.fixture(scope="module")
def provider():
    """Skips in CI too. Without a GPU, a CUDA session falls back to the CPU."""
    ort = pytest.importorskip("onnxruntime")
    name = "CUDAExecutionProvider"
    if name not in ort.get_available_providers():
        pytest.skip("onnxruntime-gpu is not installed")
    model = unary("Abs", [1])
    session = ort.InferenceSession(model.SerializeToString(), providers=[name])
    if name not in session.get_providers():
        pytest.skip("no GPU")
    return name, {"use_tf32": 0}


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_on_a_gpu_results_are_right_and_data_stays_there(check, provider, tmp_path):
    case = check.make()
    outputs, on_cpu = profile(
        gsrewrite.rewrite(case.model, target="cuda"), case, provider, tmp_path
    )
    for run, got in zip(case.runs, outputs):
        for name, want in run.expected.items():
            assert compare(got[name], want) == ("right", "")
    assert on_cpu == set()


def test_the_profile_shows_data_on_the_cpu(tmp_path):
    case = CHECKS[0].make()
    model = gsrewrite.rewrite(case.model, target="cuda")
    _, on_cpu = profile(model, case, "CPUExecutionProvider", tmp_path)
    assert "Mul" in on_cpu


def profile(model, case, provider, folder):
    """Return each run's outputs, and the operators that made more than a shape on the CPU."""
    ort = need("onnxruntime")
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = ort.InferenceSession(model.SerializeToString(), options, providers=[provider])
    names = [output.name for output in model.graph.output]
    outputs = [dict(zip(names, session.run(names, run.feed))) for run in case.runs]
    events = json.loads((folder / session.end_profiling()).read_text())
    nodes = [event["args"] for event in events if "provider" in event.get("args", {})]
    on_cpu = {
        node["op_name"]
        for node in nodes
        if node["provider"] == "CPUExecutionProvider"
        for output in node["output_type_shape"]
        for shape in output.values()
        if math.prod(shape) > LARGEST_SHAPE
    }
    return outputs, on_cpu
