"""--opset keeps each node's meaning, or names the nodes that block it."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.helper import make_node

import gsrewrite
from tests.support import FIXTURES, NEWEST_OPSET, make_model, run
from tests.support.paths import load_fixture

DATA = np.random.default_rng(0).standard_normal((2, 3, 4, 6)).astype(np.float32)
CONSTANTS = {"one": [1], "sizes": [2, 3, 8, 3], "flat": [6, 24], "parts": [1, 2], "empty": [0, 3]}


def inferred_model(*nodes, opset=20, **options):
    """The first input is DATA, and the output's type and shape are inferred."""
    model = make_model(nodes, {"x": DATA}, {}, opset=opset, constants=CONSTANTS, **options)
    model.graph.output.add(name="y")
    return onnx.shape_inference.infer_shapes(model)


def branch(op):
    nodes = [make_node(op, ["x", "one"], [op])]
    out = helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, [2, 1, 4, 6])
    return helper.make_graph(nodes, op, [], [out])


DOWNGRADABLE = {
    "axes": [make_node("ReduceMean", ["x", "one"], ["y"], keepdims=0, noop_with_empty_axes=1)],
    "unsqueeze": [make_node("Unsqueeze", ["x", "one"], ["y"])],
    "split": [make_node("Split", ["x", "parts"], ["a", "y"], axis=1)],
    "even split": [make_node("Split", ["x"], ["a", "y"], axis=3, num_outputs=2)],
    "softmax": [make_node("Softmax", ["x"], ["y"])],
    # onnx's converter gets this one wrong.
    "softmax of an inner axis": [make_node("Softmax", ["x"], ["y"], axis=1)],
    "reshape": [make_node("Reshape", ["x", "flat"], ["y"], allowzero=1)],
    "shape": [make_node("Shape", ["x"], ["y"], start=1, end=-1)],
    "resize": [make_node("Resize", ["x", "", "", "sizes"], ["y"], mode="linear", antialias=0)],
    "pool": [make_node("AveragePool", ["x"], ["y"], kernel_shape=[2, 2], dilations=[1, 1])],
    "constant": [
        make_node("Constant", [], ["c"], value_float=2.0),
        make_node("Mul", ["x", "c"], ["y"]),
    ],
    "branches": [
        make_node(
            "Constant", [], ["c"], value=helper.make_tensor("", onnx.TensorProto.BOOL, [], [1])
        ),
        make_node(
            "If", ["c"], ["y"], then_branch=branch("ReduceMax"), else_branch=branch("ReduceSum")
        ),
    ],
}


@pytest.mark.parametrize("opset", [11, 13, 17])
@pytest.mark.parametrize("name", DOWNGRADABLE)
def test_a_node_means_the_same_at_a_lower_opset(name, opset):
    model = inferred_model(*DOWNGRADABLE[name])
    result = gsrewrite.rewrite(model, opset=opset)
    onnx.checker.check_model(result, full_check=True)
    assert [entry.version for entry in result.opset_import] == [opset]
    assert result.ir_version == {11: 6, 13: 7, 17: 8}[opset]
    np.testing.assert_allclose(run(result, {"x": DATA}), run(model, {"x": DATA}), atol=1e-6)


def test_an_input_that_becomes_an_attribute_leaves_no_constant_behind():
    result = gsrewrite.rewrite(inferred_model(*DOWNGRADABLE["unsqueeze"]), opset=11)
    assert {tensor.name for tensor in result.graph.initializer} == CONSTANTS.keys() - {"one"}


BLOCKERS = [
    (make_node("Bernoulli", ["x"], ["y"], "n"), 15),
    (make_node("Reshape", ["x", "empty"], ["y"], "n", allowzero=1), 14),
    (make_node("Split", ["x"], ["a", "y"], "n", axis=1, num_outputs=2), 18),
    (make_node("Resize", ["x", "", "", "sizes"], ["y"], "n", mode="linear", antialias=1), 18),
    (make_node("Cast", ["x"], ["y"], "n", to=onnx.TensorProto.BFLOAT16), 13),
    (make_node("AveragePool", ["x"], ["y"], "n", kernel_shape=[2, 2], dilations=[2, 2]), 19),
]


@pytest.mark.parametrize(("blocker", "lowest"), BLOCKERS, ids=[n.op_type for n, _ in BLOCKERS])
def test_a_blocker_is_named_with_the_lowest_opset_that_works(blocker, lowest):
    with pytest.raises(gsrewrite.RewriteError) as caught:
        gsrewrite.rewrite(inferred_model(blocker), opset=11)
    first, line = str(caught.value).split("\n  ")
    assert f"--opset {lowest} or above" in first
    assert line.startswith("'n': ")
    assert blocker.op_type in line


def calls(*axes):
    inner = make_node("Softmax", ["x"], ["y"], "inner")
    inner.attribute.add(name="axis", ref_attr_name="axis", type=onnx.AttributeProto.INT)
    opsets = [helper.make_opsetid("", 20)]
    function = helper.make_function("my", "F", ["x"], ["y"], [inner], opsets, ["axis"])
    nodes = [make_node("F", ["x"], [f"y{axis}"], domain="my", axis=axis) for axis in axes]
    return inferred_model(
        *nodes, make_node("Sum", [n.output[0] for n in nodes], ["y"]), functions=[function]
    )


def test_functions_are_downgraded_too():
    result = gsrewrite.rewrite(calls(1, 3), opset=13)
    onnx.checker.check_model(result, full_check=True)
    assert [entry.version for entry in result.functions[0].opset_import] == [13]
    np.testing.assert_allclose(run(result, {"x": DATA}), run(calls(1, 3), {"x": DATA}))


def test_an_attribute_that_calls_set_differently_blocks():
    with pytest.raises(gsrewrite.RewriteError, match="'inner': this Softmax"):
        gsrewrite.rewrite(calls(1, 3), opset=11)


def test_a_silently_wrong_conversion_is_caught_and_named(monkeypatch, tmp_path):
    monkeypatch.setattr("gsrewrite.model.opset.nodes._CHANGES", [])
    nodes = make_node("Softmax", ["x"], ["s"], "soft", axis=1), make_node("Neg", ["s"], ["y"])
    onnx.save(inferred_model(*nodes), path := tmp_path / "model.onnx")
    with pytest.raises(gsrewrite.RewriteError, match=r"opset 11 failed.*Softmax 'soft'"):
        gsrewrite.rewrite_file(path, tmp_path / "out.onnx", opset=11)
    with pytest.raises(gsrewrite.RewriteError, match="Softmax 'soft'"):
        gsrewrite.rewrite(path, opset=11)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["attention_dynamo", "tps_rectifier", "volume_warp"])
def test_an_export_gives_pytorchs_output_at_opset_11(name, tmp_path):
    report = gsrewrite.rewrite_file(FIXTURES / f"{name}.onnx", tmp_path / "out.onnx", opset=11)
    assert report.verification.passed
    result = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(result, full_check=True)
    assert [entry.version for entry in result.opset_import] == [11]
    _, feeds, expected = load_fixture(name)
    np.testing.assert_allclose(run(result, feeds), [expected], atol=1e-4)


def test_external_weights_follow(tmp_path):
    model = inferred_model(
        make_node("Add", ["x", "w"], ["a"]), make_node("ReduceMax", ["a", "one"], ["y"])
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(DATA, "w"))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, [2, 1, 4, 6]))
    onnx.save(
        model, path := str(tmp_path / "m.onnx"), save_as_external_data=True, size_threshold=99
    )
    gsrewrite.rewrite_file(path, tmp_path / "out.onnx", opset=13)
    for result in (gsrewrite.rewrite(path, opset=13), tmp_path / "out.onnx"):
        np.testing.assert_array_equal(run(result, {"x": DATA})[0], (2 * DATA).max(1, keepdims=True))


@pytest.mark.parametrize("opset", [10, 21, "13"])
def test_only_a_lower_opset_can_be_asked_for(opset):
    with pytest.raises(gsrewrite.InputError, match="only downgrades"):
        gsrewrite.rewrite(inferred_model(make_node("Neg", ["x"], ["y"])), opset=opset)


def test_an_opset_that_onnx_does_not_know_is_not_guessed_at():
    model = inferred_model(make_node("Neg", ["x"], ["y"]))
    model.opset_import[0].version = NEWEST_OPSET + 1
    with pytest.raises(gsrewrite.InputError, match="upgrade onnx"):
        gsrewrite.rewrite(model, opset=13)
