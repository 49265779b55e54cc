"""Rewrite a model, run it, and compare what it gives."""

from functools import cache

import numpy as np
import onnx

import gsrewrite
from tests.support.models import FEEDS, NEWEST_OPSET, all_nodes, op_types, unary
from tests.support.optional import need
from tests.support.oracles import grid_sample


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
        model = unary("Abs", x.shape, opset=opset)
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
    local = {function.domain for function in model.functions}
    assert {node.domain for node in all_nodes(result)} - local == {""}
    imports = [entry for entry in result.opset_import if entry.domain not in local]
    assert imports == [model.opset_import[0]]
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


def assert_gives_all(model, feeds, expected):
    """For any number of outputs, of any types."""
    for actual, wanted in zip(run(model, feeds), expected, strict=True):
        assert actual.shape == wanted.shape
        np.testing.assert_allclose(actual, wanted, atol=1e-4)


def assert_equivalent(model, *feeds, **options):
    """ONNX Runtime on the original is the judge."""
    result = rewritten(model, **options)
    for each in feeds or [FEEDS]:
        assert_gives_all(result, each, run(model, each))
    return result


def assert_matches(model, x, grid, *options):
    """The model of one GridSample agrees with the reference."""
    expected = grid_sample(x, grid, *options, grid.dtype if options[0] == "nearest" else float)
    assert_gives(model, {"x": x, "grid": grid}, expected, x.dtype)
