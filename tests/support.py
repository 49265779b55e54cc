"""What the tests share: optional imports, small models, and ways to run them."""

import importlib
import os
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import gsrewrite

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"
NEWEST_OPSET = onnx.defs.onnx_opset_version()
MODES = ("linear", "nearest", "cubic")
PADDINGS = ("zeros", "border", "reflection")

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def missing(what):
    """Skip the test, except in CI, where everything must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


def need(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        return missing(module)


def tensor_type(name, spec):
    """Declare a tensor from an example array, or from (dtype, shape) with symbolic sizes."""
    dtype, shape = (spec.dtype, spec.shape) if isinstance(spec, np.ndarray) else spec
    kind = dtype if isinstance(dtype, int) else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)


def make_model(nodes, inputs, outputs, *, opset=17, constants=None, functions=()):
    """Build a model. `inputs` and `outputs` map names to what `tensor_type` takes."""
    if opset > NEWEST_OPSET:
        missing(f"an onnx with opset {opset}")
    graph = helper.make_graph(
        nodes,
        "test",
        [tensor_type(*item) for item in inputs.items()],
        [tensor_type(*item) for item in outputs.items()],
        [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()],
    )
    standard = [helper.make_opsetid("", opset)]
    domains = sorted({item.domain for item in [*nodes, *functions]} - {"", "ai.onnx"})
    return helper.make_model(
        graph,
        opset_imports=standard + [helper.make_opsetid(domain, 1) for domain in domains],
        functions=functions,
        ir_version=max(helper.find_min_ir_version_for(standard), 8 if functions else 0),
    )


def sampler_model(x, grid, mode="linear", padding="zeros", aligned=False, *, opset=20, dynamic=()):
    """One GridSample. `dynamic` holds the axes of X to leave open, and "points" for the grid's."""
    x_shape = [f"x{axis}" if axis in dynamic else size for axis, size in enumerate(x.shape)]
    points = [f"p{a}" if "points" in dynamic else size for a, size in enumerate(grid.shape[1:-1])]
    if opset < 20:
        mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    options = {"mode": mode, "padding_mode": padding, "align_corners": int(aligned)}
    return make_model(
        [helper.make_node("GridSample", ["x", "grid"], ["y"], "sampler", **options)],
        {"x": (x.dtype, x_shape), "grid": (grid.dtype, [x_shape[0], *points, grid.shape[-1]])},
        {"y": (x.dtype, x_shape[:2] + points)},
        opset=opset,
    )


def sampler_inputs(shape=(2, 3, 5, 7), points=(4, 6), *, reach=1.4, seed=0):
    """A random float32 image, and a grid of which some points fall outside it."""
    rng = np.random.default_rng(seed)
    grid = rng.uniform(-reach, reach, (shape[0], *points, len(shape) - 2))
    return rng.standard_normal(shape).astype(np.float32), grid.astype(np.float32)


def run(model, feeds):
    """Run a model or a file on ONNX Runtime's CPU provider; return its outputs in order."""
    ort = need("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return session.run(None, dict(feeds))


@cache
def newest_opset_that_runs():
    """ONNX Runtime's releases trail onnx's."""
    x = np.zeros(1, np.float32)
    refusal = need("onnxruntime.capi.onnxruntime_pybind11_state").Fail
    for opset in range(NEWEST_OPSET, 18, -1):
        model = make_model([helper.make_node("Abs", ["x"], ["y"])], {"x": x}, {"y": x}, opset=opset)
        try:
            run(model, {"x": x})
        except refusal:
            continue
        return opset
    return 18


def rewritten(model, target="generic"):
    """Rewrite, and require a valid model of plain operators with the same interface and opset."""
    result = gsrewrite.rewrite(model, target=target)
    onnx.checker.check_model(result, full_check=True)
    assert not op_types(result) & {"GridSample", "AffineGrid", "DeformConv"}
    assert {node.domain for node in all_nodes(result)} == {""}
    assert list(result.opset_import) == [model.opset_import[0]]
    assert result.graph.input == model.graph.input
    return result


def assert_gives(model, feeds, expected, dtype=np.float32, atol=1e-4):
    (actual,) = run(model, feeds)
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def build_engine(model, shapes=None):
    """Whether TensorRT-RTX builds the model. `shapes` maps dynamic inputs to (min, opt, max)."""
    trt = need("tensorrt_rtx")
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model.SerializeToString()):
        return False
    config = builder.create_builder_config()
    if shapes:
        profile = builder.create_optimization_profile()
        for name, bounds in shapes.items():
            profile.set_shape(name, *bounds)
        config.add_optimization_profile(profile)
    return builder.build_serialized_network(network, config) is not None


def all_nodes(graph):
    """Every node of a model, graph or function, at any depth."""
    if isinstance(graph, onnx.ModelProto):
        return [node for body in (graph.graph, *graph.functions) for node in all_nodes(body)]
    nested = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return [*graph.node, *(node for body in nested for node in all_nodes(body))]


def op_types(model):
    return {node.op_type for node in all_nodes(model)}
