"""Declared sizes that went stale never reach the new nodes, and the others stay."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import gsrewrite
from tests.support import make_model, run, sampler_inputs, tensor_type
from tests.support.models import FEEDS, FLAG, IMAGE, SAMPLED, sampler
from tests.support.running import assert_gives_all
from tests.support.scopes import branches, call, function
from tests.support.targets import TWO_TARGETS

CONSTANTS = {"zero": [0], "one": [1], "rows": [2], "first": 0, "grid": FEEDS["grid"]}


def halve(x="x", y="f"):
    return make_node("MaxPool", [x], [y], kernel_shape=[1, 1], strides=[2, 2])


def own_grid(x="f"):
    """The image's first two channels, as a grid of its size."""
    return [
        make_node("Slice", [x, "zero", "rows", "one"], ["two"]),
        make_node("Transpose", ["two"], ["g"], perm=[0, 2, 3, 1]),
    ]


# Nodes from "x" to "z".
GRAPHS = {
    "plain": [halve(), sampler("f", "z")],
    "from a branch": [branches([halve(y="a")], [halve(y="b")], "f"), sampler("f", "z")],
    "into a branch": [halve(), branches([sampler("f", "a")], [sampler("f", "b")], "z")],
    "from a function": [call("Halve", "f", ["x"]), sampler("f", "z")],
    "into a function": [halve(), call("Warp", "z", ["f", "grid"])],
    "through a sequence": [
        halve(y="a"),
        make_node("SequenceConstruct", ["a"], ["s"]),
        make_node("SequenceAt", ["s", "first"], ["f"]),
        sampler("f", "z"),
    ],
    "through a shape": [
        halve(y="a"),
        make_node("Shape", ["a"], ["s"]),
        make_node("ConstantOfShape", ["s"], ["none"]),
        make_node("Add", ["none", "a"], ["f"]),
        sampler("f", "z"),
    ],
    "what follows": [
        halve(),
        *own_grid(),
        sampler("x", "y", "g"),
        halve("y", "small"),
        make_node("Shape", ["small"], ["s"]),
        make_node("Reshape", ["small", "s"], ["z"]),
    ],
}
FUNCTIONS = [function("Halve", [halve(y="a"), make_node("Neg", ["a"], ["y"])], ["x"])]
FUNCTIONS.append(function("Warp", [sampler()]))
FUNCTIONS[0].value_info.append(tensor_type("a", (np.float32, [2, 3, 4, 6])))


def built(nodes, shape, outputs="z"):
    inputs = {"x": (np.float32, shape), "flag": FLAG, "other": (np.float32, ["k"])}
    nodes = [*nodes, make_node("Neg", ["other"], ["unrelated"])]
    model = make_model(
        nodes, inputs, dict.fromkeys(outputs, IMAGE), constants=CONSTANTS, functions=FUNCTIONS
    )
    model.ir_version = 10
    return model


def sizes(info):
    dims = info.type.tensor_type.shape.dim
    return [dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None) for dim in dims]


def feeds(*size):
    x = sampler_inputs((2, 3, *size))[0]
    return {"x": x, "flag": np.array(True), "other": np.ones(3, np.float32)}


@pytest.mark.parametrize("target", TWO_TARGETS)
@pytest.mark.parametrize("outputs", ["z", "zf"])
@pytest.mark.parametrize("case", GRAPHS)
def test_height_and_width_made_dynamic_by_editing_the_input(case, outputs, target):
    stale = onnx.shape_inference.infer_shapes(built(GRAPHS[case], [2, 3, 8, 12], outputs))
    fresh = built(GRAPHS[case], [2, 3, "h", "w"], outputs)
    del fresh.functions[0].value_info[:]
    stale.graph.input[0].CopyFrom(fresh.graph.input[0])
    result = gsrewrite.rewrite(stale, target=target)
    onnx.checker.check_model(result, full_check=True)
    for size in [(12, 8), (17, 21)]:
        assert_gives_all(result, feeds(*size), run(fresh, feeds(*size)))
    for info, array in zip(result.graph.output, run(result, feeds(17, 21))):
        assert all(a == b for a, b in zip(sizes(info), array.shape) if isinstance(a, int))


def after_rewrite(nodes, shape, outputs=None, **declared):
    """What is left of these declarations, and of the outputs'."""
    model = built(nodes, shape)
    if outputs:
        model.graph.output[0].CopyFrom(tensor_type("z", (np.float32, outputs)))
    model.graph.value_info.extend(tensor_type(k, (np.float32, v)) for k, v in declared.items())
    graph = gsrewrite.rewrite(model).graph
    assert graph.input == model.graph.input
    return {info.name: sizes(info) for info in [*graph.value_info, *graph.output]}


DYNAMIC = ["n", 3, "h", "w"]


@pytest.mark.parametrize(
    ("declared", "left"),
    [
        (["n", 3, "h", "w"], ["n", 3, None, None]),
        (["n", 3, "side", "side"], ["n", 3, None, None]),
        (["n", 3, "rows", "k"], ["n", 3, "rows", None]),
        ([2, 3, "rows", "columns"], [None, 3, "rows", "columns"]),
    ],
)
def test_a_name_that_claims_too_much_goes(declared, left):
    assert after_rewrite(GRAPHS["plain"], DYNAMIC, f=declared)["f"] == left


def test_an_input_that_is_declared_twice():
    assert after_rewrite([sampler(y="z")], DYNAMIC, x=[2, 3, 8, 12])["x"] == [None, 3, None, None]


def test_a_size_that_depends_on_the_data_is_stale_with_fixed_inputs_too():
    nodes = [
        make_node("Compress", ["x", "keep"], ["f"], axis=2),
        sampler("f", "z"),
        make_node("Cast", ["other"], ["keep"], to=onnx.TensorProto.BOOL),
    ]
    model = built(nodes, [2, 3, 8, 12])
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_value = 3
    expected = run(model, feeds(8, 12))
    model.graph.value_info.append(tensor_type("f", (np.float32, [2, 3, 2, 12])))
    assert_gives_all(gsrewrite.rewrite(model), feeds(8, 12), expected)


def test_an_exporters_formulas_and_the_outputs_names_stay():
    half = ["n", 3, "(h + 1)//2", "(w + 1)//2"]
    nodes = [halve(y="a"), halve(y="b"), make_node("Add", ["a", "b"], ["f"]), *own_grid()]
    declared = {"a": half, "b": half, "f": half}
    left = after_rewrite([*nodes, sampler("f", "z", "g")], DYNAMIC, DYNAMIC, **declared)
    assert left == {**declared, "z": DYNAMIC}


def test_what_cannot_reach_the_new_nodes_stays():
    nodes = [
        halve(y="aside"),
        halve(y="early"),
        make_node("Resize", ["early", "", "", "fixed"], ["f"]),
        make_node("Constant", [], ["fixed"], value_ints=[2, 3, 16, 16]),
        make_node("Slice", ["x", "zero", "rows", "one"], ["two"]),
        make_node("Transpose", ["two"], ["turned"], perm=[0, 2, 3, 1]),
        make_node("Tanh", ["turned"], ["g"]),
        sampler("f", "z", "g"),
    ]
    declared = {"aside": [2, 3, 4, 6], "early": [2, 3, 4, 6], "unrelated": [3]}
    left = after_rewrite(nodes, DYNAMIC, g=[2, 8, 12, 2], **declared)
    assert left == {**declared, "g": [None, None, None, 2], "z": [None] * 4}


def test_behind_a_custom_node_the_outputs_keep_their_sizes():
    nodes = [make_node("Plugin", ["x"], ["f"], domain="custom"), sampler("f")]
    model = make_model(nodes, FEEDS, {"y": SAMPLED})
    model.graph.value_info.append(tensor_type("f", FEEDS["x"]))
    result = gsrewrite.rewrite(model)
    assert sizes(result.graph.value_info[0]) == [None] * 4
    assert result.graph.output == model.graph.output
