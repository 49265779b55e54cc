"""Samplers in subgraphs and functions."""

import numpy as np
import pytest
from onnx import AttributeProto, inliner, numpy_helper
from onnx.helper import make_node

import gsrewrite
from tests.support import all_nodes, make_model, op_types, rewritten, sampler_inputs, tensor_type
from tests.support.models import FEEDS, FLAG, GRID, IMAGE, X, sampler
from tests.support.oracles import deform_conv, grid_sample, linear
from tests.support.running import assert_equivalent, assert_gives_all
from tests.support.scopes import branches, by_reference, call, function, graph
from tests.support.targets import MAIN_TARGETS


@pytest.mark.parametrize("target", MAIN_TARGETS)
def test_nested_branches_read_outer_tensors(target):
    inner = branches([sampler(y="a", mode="bicubic")], [sampler(y="b")], "c")
    nodes = [branches([inner], [sampler(y="a", mode="nearest")], "d"), sampler("d")]
    model = make_model(nodes, {**FEEDS, "flag": FLAG}, {"y": IMAGE})
    feeds = [{**FEEDS, "flag": np.array(flag)} for flag in (True, False)]
    assert "Shape" not in op_types(assert_equivalent(model, *feeds, target=target))


@pytest.mark.parametrize("axis", [0, 2, -1])
def test_scan(axis):
    body = graph([sampler(grid="one", y="each")], {"one": IMAGE}, {"each": IMAGE})
    scan = make_node("Scan", ["grids"], ["y"], body=body, num_scan_inputs=1, scan_input_axes=[axis])
    feeds = {"x": X, "grids": np.stack([GRID, -GRID, GRID / 2], axis)}
    assert_equivalent(make_model([scan], feeds, {"y": (np.float32, [None] * 5)}), feeds)


def test_attributes_by_reference_through_two_functions_and_a_branch():
    node = by_reference(sampler(y="a"), mode="how", padding_mode="edge", align_corners="corners")
    body = [branches([node], [make_node("Relu", ["x"], ["b"])])]
    inputs = ("x", "grid", "flag")
    inner = function("Inner", body, inputs, ["how", "corners"], edge="border")
    outer = function("Outer", [by_reference(call("Inner", "y", inputs), how="m")], inputs, ["m"])
    nodes = [
        call("Outer", "y0", inputs, m="nearest"),
        call("Outer", "y1", inputs, m="bicubic"),
        call("Outer", "y2", inputs),
        call("Inner", "y3", inputs, edge="reflection", corners=1),
    ]
    feeds = {**FEEDS, "flag": np.array(True)}
    model = make_model(nodes, feeds, {f"y{i}": IMAGE for i in range(4)}, functions=[inner, outer])
    model.ir_version = 9
    options = [(mode, "border", False) for mode in ("nearest", "cubic", "linear")]
    expected = [grid_sample(X, GRID, *each) for each in [*options, ("linear", "reflection", True)]]
    assert_gives_all(rewritten(model), feeds, expected)


def test_calls_that_differ_only_in_size_share_one_function():
    warp = function("Warp", [by_reference(sampler(), mode="how")], how="nearest")
    nodes = [call("Warp", "a"), call("Warp", "y", ["a", "grid"], how="nearest")]
    model = make_model(nodes, FEEDS, {"y": IMAGE}, functions=[warp])
    model.ir_version = 9
    once = grid_sample(X, GRID, "nearest", "zeros", False)
    result = rewritten(model)
    assert_gives_all(result, FEEDS, [grid_sample(once, GRID, "nearest", "zeros", False)])
    assert result.graph == model.graph
    assert [f.name for f in result.functions] == ["Warp"]


def test_calls_of_another_rank_or_type_get_a_copy_with_a_free_name():
    volume, points = sampler_inputs((1, 2, 3, 4, 5), (2, 3, 2))
    feeds = {**FEEDS, "v": volume, "p": points, "double": X.astype(np.float64)}
    functions = [
        function("Warp", [sampler()], opset=20),
        function("Warp_1", [make_node("Neg", ["x"], ["y"])], ["x"], opset=20),
    ]
    nodes = [
        call("Warp", "a"),
        call("Warp", "b", ["v", "p"]),
        call("Warp", "c", ["double", "grid"]),
    ]
    outputs = {"a": IMAGE, "b": (np.float32, [None] * 5), "c": (np.float64, [None] * 4), "d": IMAGE}
    nodes.append(call("Warp_1", "d", ["x"]))
    model = make_model(nodes, feeds, outputs, opset=20, functions=functions)
    assert_gives_all(rewritten(model), feeds, [linear(), linear(volume, points), linear(), -X])


def test_overloads_stay_apart():
    functions = [function("Warp", [sampler(mode=mode)]) for mode in ("nearest", "bilinear")]
    nodes = [call("Warp", "a"), call("Warp", "b")]
    for overload, defined, node in zip("12", functions, nodes):
        defined.overload = node.overload = overload
    model = make_model(nodes, FEEDS, {"a": IMAGE, "b": IMAGE}, functions=functions)
    model.ir_version = 10
    result = rewritten(model)
    assert [(f.name, f.overload) for f in result.functions] == [("Warp", "1"), ("Warp", "2")]
    inlined = inliner.inline_local_functions(result)  # older runtimes mix overloads up
    assert_gives_all(inlined, FEEDS, [grid_sample(X, GRID, "nearest", "zeros", False), linear()])


def test_an_input_that_a_call_leaves_out_is_absent_inside():
    rng = np.random.default_rng(0)
    shapes = {"w": (4, 3, 2, 2), "offset": (2, 8, 4, 6), "bias": (4,)}
    feeds = {"x": X} | {name: rng.standard_normal(s, np.float32) for name, s in shapes.items()}
    names = list(feeds)
    conv = function("Conv", [make_node("DeformConv", names, ["y"])], names, opset=19)
    nodes = [call("Conv", "a", names[:3]), call("Conv", "b", names)]
    model = make_model(nodes, feeds, {"a": IMAGE, "b": IMAGE}, opset=19, functions=[conv])
    options = {"strides": (1, 1), "pads": (0, 0), "dilations": (1, 1), "groups": 1}
    expected = [
        deform_conv(X, feeds["w"], feeds["offset"], bias, None, offset_groups=1, **options)
        for bias in (None, feeds["bias"])
    ]
    assert_gives_all(rewritten(model), feeds, expected)


def test_a_function_without_samplers_is_left_alone_however_it_is_called():
    turn = make_node("Transpose", ["x"], ["t"])
    turn.attribute.add(name="perm", ref_attr_name="order", type=AttributeProto.INTS)
    helper_function = function("Turn", [turn, make_node("Relu", ["t"], ["y"])], ["x"], ["order"])
    helper_function.value_info.append(tensor_type("t", (np.float32, [2, None, None, None])))
    nodes = [
        call("Turn", "a", ["x"], order=[0, 1, 3, 2]),
        call("Turn", "b", ["x"], order=[0, 2, 1, 3]),
        sampler("a", "y"),
        sampler("b", "z"),
    ]
    model = make_model(nodes, FEEDS, {"y": IMAGE, "z": IMAGE}, functions=[helper_function])
    assert list(assert_equivalent(model).functions) == [helper_function]


def test_a_refusal_names_the_scope():
    model = make_model(
        [call("Warp", how="lanczos")],
        FEEDS,
        {"y": IMAGE},
        functions=[function("Warp", [by_reference(sampler(name="inner"), mode="how")])],
    )
    with pytest.raises(gsrewrite.RewriteError, match=r"'inner' in local::Warp: .*lanczos"):
        gsrewrite.rewrite(model)


@pytest.mark.parametrize(("on_node", "on_import"), [(1, 0), (0, 1), (1, 1)])
def test_the_long_spelling_of_the_standard_domain(on_node, on_import):
    weight = numpy_helper.from_array(np.float32(2))
    nodes = [
        make_node("Constant", [], ["two"], value=weight),
        make_node("Mul", ["x", "two"], ["a"]),
    ]
    model = make_model([*nodes, sampler("a")], FEEDS, {"y": IMAGE})
    model.opset_import[0].domain = "ai.onnx" * on_import
    for node in all_nodes(model):
        node.domain = "ai.onnx" * on_node
    result = gsrewrite.rewrite(model)
    assert not op_types(result) & {"GridSample", "Shape"}
    assert result.opset_import == model.opset_import
    assert_gives_all(result, FEEDS, [linear(2 * X)])
