"""How whole outputs are compared, and which node is blamed when they differ."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node

import gsrewrite
from tests.support import make_model, missing, newest_opset_that_runs, sampler_model
from tests.support.models import GRID, IMAGE, SAMPLED, X, unary
from tests.support.verifying import model_at_20, named_sampler, passed


def test_a_fault_after_the_sampler_is_named(runtime):
    def ending(op):
        return model_at_20(
            named_sampler(y="s"), make_node(op, ["s"], ["t"], "act"), make_node("Neg", ["t"], ["y"])
        )

    result = gsrewrite.verify(ending("Relu"), gsrewrite.rewrite(ending("Abs")))
    assert (result.passed, passed(result, "sampler")) == (False, [True])
    assert "Relu 'act', which is no sampler" in result.diagnosis


def test_a_runtimes_own_wrong_sampler_is_not_held_against_the_rewrite(fake_runtime):
    fake_runtime("onnxruntime", edit=lambda node: node.op_type == "GridSample" and align(node))
    model = model_at_20(named_sampler())
    result = gsrewrite.verify(model, gsrewrite.rewrite(model))
    assert (result.passed, result.comparisons[-1].against) == (True, "onnx's reference evaluator")
    assert "the original itself gives another 'y' on Fake" in result.notes[0]


def align(node):
    node.attribute.append(helper.make_attribute("align_corners", 1))


def test_a_label_that_is_off_by_one_fails():
    def labels(offset):
        nodes = named_sampler(y="s", mode="nearest"), make_node("Add", ["s", "offset"], ["y"])
        options = {
            "outputs": {"y": (np.int32, SAMPLED[1])},
            "constants": {"offset": np.int32(offset)},
        }
        return model_at_20(*nodes, inputs={"x": X.astype(np.int32)}, **options)

    assert passed(gsrewrite.verify(labels(0), gsrewrite.rewrite(labels(1))), "output") == [False]


def test_tolerances_apply_to_the_outputs():
    def scaled(by):
        nodes = named_sampler(y="s"), make_node("Mul", ["s", "by"], ["y"])
        return model_at_20(*nodes, constants={"by": np.float32(by)})

    models = scaled(1), gsrewrite.rewrite(scaled(1.01))
    assert not gsrewrite.verify(*models)
    assert gsrewrite.verify(*models, atol=0.02)
    assert gsrewrite.verify(*models, rtol=0.02)
    assert gsrewrite.verify(*models, atol=0.5, rtol=0).comparisons[-1].atol == 0.5
    for bound in (-1, float("nan"), float("inf"), "1"):
        with pytest.raises(gsrewrite.InputError, match="--atol"):
            gsrewrite.verify(*models, atol=bound)


def test_tolerances_on_a_rewrite_verify_it(tmp_path):
    onnx.save(model_at_20(named_sampler()), path := tmp_path / "in.onnx")
    report = gsrewrite.rewrite_file(path, tmp_path / "out.onnx", atol=0.25)
    assert report.verification.comparisons[-1].atol == 0.25
    with pytest.raises(gsrewrite.RewriteError, match="verification failed"):
        gsrewrite.rewrite(path, atol=0, rtol=0)


def test_an_output_of_only_nan_does_not_pass():
    nan = numpy_helper.from_array(np.full(3, np.nan, np.float32))
    out = {"y": SAMPLED, "z": (np.float32, [3])}
    model = model_at_20(named_sampler(), make_node("Constant", [], ["z"], value=nan), outputs=out)
    result = gsrewrite.verify(model, gsrewrite.rewrite(model))
    assert (result.passed, passed(result, "output")) == (False, [True, False])
    assert "'z' has no finite value" in result.diagnosis


def test_an_empty_output_passes_by_its_shape():
    model = sampler_model(X, GRID, dynamic=(0, "points"))
    inputs = {"x": X[:0], "grid": GRID[:0]}
    result = gsrewrite.verify(model, gsrewrite.rewrite(model), inputs=inputs)
    assert (result.passed, "'y', which is empty" in result.notes[0]) == (True, True)
    assert not gsrewrite.verify(model, then(model, "Transpose", perm=[0, 1, 3, 2]), inputs=inputs)


def then(model, op, **attributes):
    """The rewritten model, with one more node at its end and no shape declared there."""
    result = gsrewrite.rewrite(model)
    result.graph.node[-1].output[0] = "right"
    result.graph.node.append(make_node(op, ["right"], ["y"], **attributes))
    result.graph.output[0].type.tensor_type.ClearField("shape")
    return result


DYNAMIC = sampler_model(X, GRID, dynamic=(0, 2, 3))


@pytest.mark.parametrize("inputs", [None, {"x": X, "grid": GRID}])
@pytest.mark.parametrize(("end", "axis"), [("input", 0), ("input", 3), ("output", 0)])
def test_an_axis_that_is_declared_frozen_fails(end, axis, inputs):
    frozen = gsrewrite.rewrite(DYNAMIC)
    getattr(frozen.graph, end)[0].type.tensor_type.shape.dim[axis].dim_value = X.shape[axis]
    diagnosis = gsrewrite.verify(DYNAMIC, frozen, inputs=inputs).diagnosis
    assert diagnosis.startswith(f"a dynamic axis was frozen: the {end}")


@pytest.mark.parametrize("shapes", [None, {"x": X.shape}])
@pytest.mark.parametrize("baked", [["Reshape", "whole"], ["Gather", "both"]], ids=lambda b: b[0])
def test_a_size_that_is_baked_in_fails_at_the_second_size(baked, shapes):
    def ending(*node):
        inputs = {"x": (X.dtype, ["n", 3, "h", "w"]), "grid": (X.dtype, ["n", 4, 6, 2])}
        nodes = named_sampler(y="s"), make_node(node[0], ["s", *node[1:]], ["y"])
        constants = {"whole": SAMPLED[1], "both": [0, 1]}
        return model_at_20(*nodes, inputs=inputs, outputs={"y": IMAGE}, constants=constants)

    result = gsrewrite.verify(ending("Identity"), gsrewrite.rewrite(ending(*baked)), shapes=shapes)
    assert "at a second size, 'x' [3, 3, 32, 96]" in result.diagnosis
    result = gsrewrite.verify(ending(*baked), gsrewrite.rewrite(ending(*baked)), shapes=shapes)
    assert (result.passed, result.notes) == (True, ())  # other heights, or any batch


def test_a_second_size_that_the_original_refuses_is_said():
    node = make_node("Reshape", ["x", "six"], ["y"])
    ends = {"x": (X.dtype, ["n", 3])}, {"y": (X.dtype, [6])}
    model = make_model([node], *ends, constants={"six": [6]})
    result = gsrewrite.verify(model, model)
    assert (result.passed, result.notes[0][:26]) == (True, "only one size was compared")


def test_a_map_output_is_compared():
    def mapped(labels, op="Identity"):
        zipped = make_node("ZipMap", "f", "m", domain="ai.onnx.ml", classlabels_int64s=labels)
        nodes = named_sampler(), make_node(op, "y", "t"), make_node("Flatten", "t", "f"), zipped
        model, entry = (
            model_at_20(*nodes),
            helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []),
        )
        kind = helper.make_map_type_proto(onnx.TensorProto.INT64, entry)
        model.graph.output[0].CopyFrom(
            helper.make_value_info("m", helper.make_sequence_type_proto(kind))
        )
        return model

    original = mapped(range(72))
    assert gsrewrite.verify(original, gsrewrite.rewrite(original))
    assert "same keys" in gsrewrite.verify(original, mapped(range(1, 73))).comparisons[-1].detail
    assert not gsrewrite.verify(original, mapped(range(72), "Neg"))


@pytest.mark.parametrize("at_the_ends", [False, True])
def test_bfloat16(at_the_ends):
    brain = onnx.TensorProto.BFLOAT16

    def build(padding):
        if at_the_ends:
            ends = {"x": (brain, X.shape), "grid": (brain, GRID.shape)}, {"y": (brain, SAMPLED[1])}
            return make_model([named_sampler(padding_mode=padding)], *ends, opset=22)
        casts = [make_node("Cast", [name], [name[0] * 2], to=brain) for name in ("x", "grid")]
        nodes = (
            named_sampler("xx", "s", "gg", padding_mode=padding),
            make_node("Cast", "s", "y", to=1),
        )
        return model_at_20(*casts, *nodes, opset=22)

    if newest_opset_that_runs() < 22:
        missing("an ONNX Runtime with opset 22")
    result = gsrewrite.verify(build("zeros"), gsrewrite.rewrite(build("zeros")))
    assert (result.diagnosis, {each.ran[:12] for each in result.comparisons}) == (
        "",
        {"ONNX Runtime"},
    )
    result = gsrewrite.verify(build("zeros"), gsrewrite.rewrite(build("border")))
    assert passed(result, "sampler") + passed(result, "output") == [False, False]


def test_integers_beyond_float64_are_told_in_subprocess():
    def constant(value):
        return model_at_20(
            make_node("Identity", "k", "y"), outputs={"y": (np.int64, [])}, constants={"k": value}
        )

    assert not gsrewrite.verify(constant(2**60), constant(2**60 + 1))


@pytest.mark.parametrize(("name", "dtype"), [("y", np.float64), ("z", np.float32)])
def test_another_interface_fails(name, dtype):
    cast = make_node("Cast", ["s"], [name], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    other = model_at_20(named_sampler(y="s"), cast, outputs={name: (dtype, SAMPLED[1])})
    assert "but were 'y' float32" in gsrewrite.verify(model_at_20(named_sampler()), other).diagnosis


def test_a_sequence_output_is_compared():
    def listed(*names):
        model = model_at_20(named_sampler(), make_node("SequenceConstruct", names, ["list"]))
        kind = onnx.TensorProto.FLOAT
        model.graph.output[0].CopyFrom(helper.make_tensor_sequence_value_info("list", kind, None))
        return model

    assert gsrewrite.verify(listed("y", "x"), gsrewrite.rewrite(listed("y", "x")))
    assert not gsrewrite.verify(listed("y", "x"), gsrewrite.rewrite(listed("x", "y")))
    assert not gsrewrite.verify(listed("y", "x"), gsrewrite.rewrite(listed("y")))


@pytest.mark.parametrize("op", ["Abs", "Sqrt"])
def test_only_a_failure_on_made_up_inputs_suggests_real_ones(op):
    models = unary("Relu", [8]), unary(op, [8])
    assert "--inputs" in gsrewrite.verify(*models).diagnosis
    result = gsrewrite.verify(*models, inputs={"x": -np.ones(8, np.float32)})
    assert (result.passed, "--inputs" in result.diagnosis) == (False, False)


def test_the_evaluator_leaves_slow_operators_to_onnx_runtime_or_refuses(runtime):
    """In Python, this pooling would take half a minute."""
    nodes = (
        make_node("AveragePool", ["x"], ["p"], kernel_shape=[3, 3]),
        make_node("grid_sampler", ["p", "grid"], ["y"], domain="mmdeploy"),
    )
    model = model_at_20(*nodes, inputs={"x": (X.dtype, [2, 3, 600, 600])})
    result = gsrewrite.verify(model, gsrewrite.rewrite(model))
    assert result.passed == (runtime == "ONNX Runtime")
    assert result.passed or "AveragePool 'p' is too large" in result.diagnosis
