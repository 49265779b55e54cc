"""The gate passes right rewrites, fails wrong ones, and says which node is at fault."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.helper import make_node

import gsrewrite
from tests.conformance import families
from tests.support import MODES, PADDINGS, sampler_inputs, sampler_model
from tests.support.models import GRID, IMAGE, SAMPLED, X
from tests.support.paths import EXPORTS
from tests.support.verifying import model_at_20, named_sampler, passed


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_a_rewritten_export_passes(path, runtime):
    result = gsrewrite.verify(path, gsrewrite.rewrite(path))
    # The original rounds a float16 grid, and the replacement computes it in float32.
    half = "fp16" in path.stem
    notes = [note for note in result.notes if not (half and "16-bit positions" in note)]
    assert (result.passed, result.diagnosis, notes) == (True, "", [])
    assert (set(passed(result, "sampler")), passed(result, "output")) == ({True}, [True])
    most = 0.02 if half else 0.01
    assert all(runtime in each.ran and 0 <= each.error < most for each in result.comparisons)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8])
def test_every_mode_and_type_passes(dtype, mode, padding):
    model = sampler_model(X.astype(dtype), GRID, mode, padding, dynamic=(0, 2, 3))
    result = gsrewrite.verify(model, gsrewrite.rewrite(model))
    assert (result.diagnosis, passed(result, "sampler")) == ("", [True])


def test_rounding_on_a_long_axis_is_no_fault():
    model = sampler_model(*sampler_inputs((1, 1, 2, 8000), (2, 500)))
    assert gsrewrite.verify(model, gsrewrite.rewrite(model)).diagnosis == ""


FAULTS = {
    "swapped axes": [make_node("Gather", ["grid", "swap"], ["g"], axis=3), named_sampler(grid="g")],
    "another padding": [named_sampler(padding_mode="border")],
    "another align_corners": [named_sampler(align_corners=1)],
    "another mode": [named_sampler(mode="nearest")],
    "a slight shift": [make_node("Add", ["grid", "slight"], ["g"]), named_sampler(grid="g")],
    "NaN": [
        named_sampler(y="s"),
        make_node("Sqrt", ["s"], ["root"]),
        make_node("Mul", ["root", "root"], ["y"]),
    ],
}
CONSTANTS = {"swap": [1, 0], "slight": np.float32(0.002), "zero": np.float32(0)}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails(fault, runtime):
    wrong = gsrewrite.rewrite(model_at_20(*FAULTS[fault], constants=CONSTANTS))
    result = gsrewrite.verify(model_at_20(named_sampler()), wrong)
    assert not result
    assert (passed(result, "sampler"), passed(result, "output")) == ([False], [False])
    assert result.diagnosis.startswith("a sampler is at fault: the replacement of 'sampler'")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_the_outputs_hide_fails(fault):
    hide = [make_node("Less", ["x", "zero"], ["z"])]
    options = {"outputs": {"z": (bool, X.shape), "size": (np.int64, [4])}, "constants": CONSTANTS}
    original, wrong = (
        model_at_20(*nodes, *hide, make_node("Shape", ["y"], ["size"]), **options)
        for nodes in ([named_sampler()], FAULTS[fault])
    )
    result = gsrewrite.verify(original, gsrewrite.rewrite(wrong))
    assert (result.passed, passed(result, "sampler")) == (False, [False])
    assert passed(result, "output") == [True, True]


def test_nan_outside_the_image_is_found_though_random_inputs_stay_inside():
    nan = make_node("Div", ["s", "s"], ["one"]), make_node("Mul", ["s", "one"], ["y"])
    wrong = gsrewrite.rewrite(model_at_20(named_sampler(y="s"), *nan))
    result = gsrewrite.verify(model_at_20(named_sampler()), wrong)
    assert (result.passed, passed(result, "output")) == (False, [True])


@pytest.mark.parametrize("shape", [(1, 1, 50, 60), (1, 4096, 3, 3)])
def test_another_padding_is_found_at_a_single_point(shape):
    x, grid = sampler_inputs(shape, (1, 1))
    wrong = gsrewrite.rewrite(sampler_model(x, grid, padding="border"))
    result = gsrewrite.verify(sampler_model(x, grid, padding="reflection"), wrong)
    assert passed(result, "sampler") == [False]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("side", [-1, 1])
def test_a_fault_beyond_one_edge_is_found_at_a_single_point(axis, side):
    """The wrong model reads the border there, and only there."""
    limit = np.where(np.arange(2) == axis, side, side * 9).astype(np.float32)
    clamp = make_node("Min" if side > 0 else "Max", ["grid", "limit"], ["g"])
    ends = dict(zip(("x", "grid"), sampler_inputs((1, 600, 3, 3), (1, 1))))
    original, wrong = (
        model_at_20(*nodes, inputs=ends, outputs={"y": IMAGE}, constants={"limit": limit})
        for nodes in ([named_sampler()], [clamp, named_sampler(grid="g")])
    )
    assert passed(gsrewrite.verify(original, gsrewrite.rewrite(wrong)), "sampler") == [False]


OTHERS = ["affine_grid", "corr_sampler", "attention_node", "attention_block", "deform_conv"]


@pytest.mark.parametrize("family", OTHERS)
def test_the_other_samplers_pass_until_they_are_spoiled(family, runtime):
    case = getattr(families, family)((2,), 20)
    rewritten = gsrewrite.rewrite(case.model, target="tensorrt")
    result = gsrewrite.verify(case.model, rewritten, inputs=case.runs[0].feed)
    assert (result.diagnosis, result.notes, set(passed(result, "sampler"))) == ("", (), {True})

    last = rewritten.graph.node[-1]
    output, last.output[0] = last.output[0], "right"
    rewritten.graph.node.append(make_node("Neg", ["right"], [output]))
    result = gsrewrite.verify(case.model, rewritten, inputs=case.runs[0].feed)
    assert (result.passed, set(passed(result, "output"))) == (False, {False})


UNLOADABLE = {
    "5-D cubic": sampler_model(*sampler_inputs((1, 2, 4, 5, 6), (2, 3, 4)), "cubic"),
    "a float64 grid": sampler_model(X, GRID.astype(np.float64), opset=17),
    "a custom node": model_at_20(
        make_node("grid_sampler", ["x", "grid"], ["y"], domain="mmdeploy")
    ),
}


@pytest.mark.parametrize("name", UNLOADABLE)
def test_an_original_that_no_runtime_loads_is_evaluated(name):
    result = gsrewrite.verify(UNLOADABLE[name], gsrewrite.rewrite(UNLOADABLE[name]))
    output = result.comparisons[-1]
    assert result.passed
    assert output.ran.startswith("ONNX Runtime")
    assert output.against == "onnx's reference evaluator"


def nested(padding):
    """Samplers in both branches of an If, and in a function that two calls set differently."""

    def branch(**attributes):
        out = [helper.make_tensor_value_info("b", onnx.TensorProto.FLOAT, SAMPLED[1])]
        return helper.make_graph([named_sampler(y="b", **attributes)], "branch", [], out)

    inner = named_sampler()
    inner.attribute.add(name="padding_mode", ref_attr_name="pad", type=onnx.AttributeProto.STRING)
    opsets = [helper.make_opsetid("", 20)]
    function = helper.make_function("my", "Warp", ["x", "grid"], ["y"], [inner], opsets, ["pad"])
    return model_at_20(
        make_node(
            "If", ["yes"], ["a"], then_branch=branch(), else_branch=branch(padding_mode=padding)
        ),
        make_node("Warp", ["x", "grid"], ["c"], domain="my", pad="zeros"),
        make_node("Warp", ["x", "grid"], ["d"], domain="my", pad="border"),
        make_node("Sum", ["a", "c", "d"], ["y"]),
        constants={"yes": True},
        functions=[function],
    )


def test_samplers_in_bodies_are_compared_even_if_they_do_not_run(runtime):
    result = gsrewrite.verify(nested("border"), gsrewrite.rewrite(nested("border")))
    assert (result.diagnosis, passed(result, "sampler")) == ("", [True] * 4)
    result = gsrewrite.verify(nested("border"), gsrewrite.rewrite(nested("reflection")))
    assert sorted(passed(result, "sampler")) == [False, True, True, True]
    assert (result.passed, passed(result, "output")) == (False, [True])


@pytest.mark.parametrize("opset", [13, 19])
def test_a_quantized_model_passes(opset, runtime):
    model = model_at_20(
        make_node("QuantizeLinear", ["x", "step", "origin"], ["q"]),
        make_node("DequantizeLinear", ["q", "step", "origin"], ["d"]),
        make_node("grid_sampler", ["d", "grid"], ["y"], domain="mmdeploy"),
        constants={"step": np.float32(0.01), "origin": np.int8(0)},
        opset=opset,
    )
    assert gsrewrite.verify(model, gsrewrite.rewrite(model)).diagnosis == ""


@pytest.mark.parametrize("inputs", [["q", "step"], ["q", "steps"], ["q", "steps", "origins"]])
def test_the_evaluator_dequantizes_below_opset_19_as_a_runtime_does(inputs):
    constants = {"q": (30 * X).astype(np.int8), "origins": np.int8([-100, 0, 100])}
    constants |= {"step": np.float32(0.1), "steps": np.float32([0.1, 0.2, 0.3])}
    nodes = (
        make_node("DequantizeLinear", inputs, ["d"]),
        make_node("grid_sampler", ["d", "grid"], ["y"]),
    )
    model = model_at_20(*nodes, constants=constants, opset=13)
    result = gsrewrite.verify(model, gsrewrite.rewrite(model))
    assert (result.diagnosis, result.notes) == ("", ())
    assert result.comparisons[-1].against == "onnx's reference evaluator"


def test_a_model_that_nothing_runs_does_not_pass():
    model = model_at_20(named_sampler(y="s"), make_node("Mystery", ["s"], ["y"], domain="my"))
    result = gsrewrite.verify(model, gsrewrite.rewrite(model))
    assert (result.passed, passed(result, "sampler")) == (False, [True])
    assert "the original model does not run" in result.diagnosis
    assert "Mystery" in result.diagnosis


def test_a_replacement_that_cannot_be_cut_out_is_reported():
    original, other = (
        model_at_20(named_sampler(y=y), make_node("Tanh", [y], ["y"])) for y in ("s", "renamed")
    )
    result = gsrewrite.verify(original, gsrewrite.rewrite(other))
    assert (result.passed, passed(result, "sampler")) == (True, [])
    assert "not compared alone" in result.notes[0]
