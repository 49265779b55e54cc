"""How whole outputs are compared, and which node is blamed when they differ."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node

import gsrewrite
from tests.support import sampler_model
from tests.support.models import GRID, SAMPLED, X
from tests.support.verifying import model_at_20, named_sampler, passed


def test_a_fault_after_the_sampler_is_named(runtime):
    def ending(op):
        return model_at_20(
            named_sampler(y="s"), make_node(op, ["s"], ["t"], "act"), make_node("Neg", ["t"], ["y"])
        )

    result = gsrewrite.verify(ending("Relu"), gsrewrite.rewrite(ending("Abs")))
    assert (result.passed, passed(result, "sampler")) == (False, [True])
    assert "Relu 'act', which is no sampler" in result.diagnosis


def test_topk_is_blamed_for_a_near_tie():
    def ranking(scale):
        nodes = named_sampler(y="s"), make_node("Mul", ["s", "scale"], ["t"])
        top = make_node("TopK", ["t", "k"], ["best", "where"], "top")
        constants = {"scale": np.float32(scale), "k": [1]}
        return model_at_20(
            *nodes, top, outputs={"where": (np.int64, [2, 3, 4, 1])}, constants=constants
        )

    rounded = gsrewrite.rewrite(ranking([1, 1, 1, 1, 1, 1 + 1e-5]))
    inputs = {"x": np.ones_like(X), "grid": GRID / 4}
    result = gsrewrite.verify(ranking([1] * 6), rounded, inputs=inputs)
    assert (result.passed, passed(result, "sampler")) == (False, [True])
    assert "TopK 'top', which is no sampler" in result.diagnosis


def test_a_runtimes_own_wrong_sampler_is_not_held_against_the_rewrite():
    """At the reflected ties -1.5 and 4.5, PyTorch reads 10 and 30, and ONNX Runtime 20 and 40."""
    x, grid = np.float32([[[[10, 20, 30, 40]]]]), np.float32([[[[-1.5, 0], [1.5, 0]]]])
    model = sampler_model(x, grid, "nearest", "reflection")
    result = gsrewrite.verify(model, gsrewrite.rewrite(model), inputs={"x": x, "grid": grid})
    assert (result.passed, result.comparisons[-1].against) == (True, "onnx's reference evaluator")
    assert "the original itself gives another 'y' on ONNX Runtime" in result.notes[0]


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
    for bound in (-1, float("nan"), float("inf")):
        with pytest.raises(gsrewrite.InputError, match="--atol"):
            gsrewrite.verify(*models, atol=bound)


def test_an_output_of_only_nan_does_not_pass():
    nan = numpy_helper.from_array(np.full(3, np.nan, np.float32))
    out = {"y": SAMPLED, "z": (np.float32, [3])}
    model = model_at_20(named_sampler(), make_node("Constant", [], ["z"], value=nan), outputs=out)
    result = gsrewrite.verify(model, gsrewrite.rewrite(model))
    assert (result.passed, passed(result, "output")) == (False, [True, False])
    assert "'z' has no finite value" in result.diagnosis


def test_empty_outputs_do_not_pass():
    model = sampler_model(X[:0], GRID[:0], dynamic=(0,))
    inputs = {"x": X[:0], "grid": GRID[:0]}
    assert "no finite value" in gsrewrite.verify(model, model, inputs=inputs).diagnosis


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
