"""Samplers between Quantize and Dequantize nodes, under ONNX Runtime's own rewrites of those."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_function, make_node, make_opsetid

import gsrewrite
from tests.support import MODES, assert_gives, make_model, rewritten, run, sampler_inputs
from tests.support.models import FEEDS, IMAGE, sampler
from tests.support.oracles import grid_sample
from tests.support.targets import MAIN_TARGETS

STEP = np.float32(1 / 64)


@pytest.mark.parametrize("target", MAIN_TARGETS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("zero_point", [[], ["zero"]], ids=["bare", "zero point"])
def test_signed_values_keep_their_sign(zero_point, mode, target):
    x, grid = ((array * 30).round().astype(np.int8) for array in sampler_inputs(reach=2.5))
    output_type = {} if zero_point else {"output_dtype": TensorProto.INT8}
    nodes = [
        make_node("DequantizeLinear", ["x", "step", *zero_point], ["image"]),
        make_node("DequantizeLinear", ["grid", "step", *zero_point], ["places"]),
        make_node("GridSample", ["image", "places"], ["samples"], mode=mode),
        make_node("QuantizeLinear", ["samples", "step", *zero_point], ["y"], **output_type),
    ]
    expected = grid_sample(x, grid / 64, mode, "zeros", False)
    feeds, constants = {"x": x, "grid": grid}, {"step": STEP, "zero": np.int8(0)}
    model = make_model(
        nodes, feeds, {"y": (np.int8, expected.shape)}, opset=21, constants=constants
    )
    assert_gives(rewritten(model, target), feeds, expected, np.int8, atol=0.501)


def test_a_function_that_is_called_twice_keeps_the_sign():
    x, grid = sampler_inputs()
    feeds = {"x": (x * 30).round().astype(np.int8), "grid": grid}
    body = [make_node("GridSample", ["image", "places"], ["samples"])]
    opsets = [make_opsetid("", 17)]
    function = make_function("local", "Sample", ["image", "places"], ["samples"], body, opsets)
    nodes = [
        make_node("DequantizeLinear", ["x", "step"], ["image"]),
        make_node("Sample", ["image", "grid"], ["once"], domain="local"),
        make_node("Sample", ["once", "grid"], ["y"], domain="local"),
    ]
    options = "linear", "zeros", False
    expected = grid_sample(grid_sample(feeds["x"] * STEP, grid, *options), grid, *options)
    outputs, constants = {"y": (np.float32, expected.shape)}, {"step": STEP}
    model = make_model(nodes, feeds, outputs, constants=constants, functions=[function])
    assert_gives(gsrewrite.rewrite(model), feeds, expected)


@pytest.mark.parametrize(("target", "batch"), [("generic", "n"), ("nnapi", 2)])
def test_no_reshape_comes_before_what_keeps_the_sign(target, batch):
    """Other rules restate a dynamic shape, and lower the rank."""
    x, grid = sampler_inputs((2, 3, 4, 5, 7), (3, 4, 6))
    feeds = {"x": (x * 30).round().astype(np.int8), "grid": grid}
    nodes = [make_node("DequantizeLinear", ["x", "step"], ["image"]), sampler("image")]
    inputs = {name: (each.dtype, [batch, *each.shape[1:]]) for name, each in feeds.items()}
    outputs = {"y": (np.float32, [None] * 5)}
    model = make_model(nodes, inputs, outputs, opset=20, constants={"step": STEP})
    expected = grid_sample(feeds["x"] * STEP, grid, "linear", "zeros", False)
    assert_gives(rewritten(model, target), feeds, expected)


def test_dequantized_pixels_of_a_dynamic_shape_are_not_named_as_coordinates():
    x, grid = sampler_inputs()
    nodes = [
        make_node("DequantizeLinear", ["x", "step"], ["image"]),
        make_node("GridSample", ["image", "grid"], ["y"]),
    ]
    inputs, outputs = {"x": (np.int8, [2, 3, "h", "w"]), "grid": grid}, {"y": (x.dtype, [None] * 4)}
    model = rewritten(make_model(nodes, inputs, outputs, constants={"step": STEP}))
    assert "/coords/" not in model.graph.node[-1].name


@pytest.mark.parametrize("quantized", ["x", "grid"])
def test_between_quantize_and_dequantize(quantized):
    def pair(source, result):
        yield make_node("QuantizeLinear", [source, "scale", "zero"], [f"{result}_bytes"])
        yield make_node("DequantizeLinear", [f"{result}_bytes", "scale", "zero"], [result])

    nodes = [*pair(quantized, "q"), sampler(y="s", **{quantized: "q"}), *pair("s", "y")]
    constants = {"scale": np.float32(1 / 32), "zero": np.uint8(128)}
    model = make_model(nodes, FEEDS, {"y": IMAGE}, constants=constants)
    result = rewritten(model)
    steps = abs(run(result, FEEDS)[0] - run(model, FEEDS)[0]) * 32
    assert steps.max() <= 1 and steps.mean() < 0.03  # a tie may round the other way
    assert [n for n in result.graph.node if n.op_type.endswith("Linear")] == nodes[:2] + nodes[3:]
    notes = gsrewrite.check(model).samplers[0].notes
    assert any("0.109 pixels" in note for note in notes) == (quantized == "grid")  # 7 / 2 / 32
