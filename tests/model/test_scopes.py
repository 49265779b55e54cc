"""Samplers in subgraphs and functions, and what may be believed about their inputs' shapes."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, inliner, numpy_helper
from onnx.helper import make_node

import gsrewrite
from tests.support import (
    all_nodes,
    make_model,
    op_types,
    rewritten,
    run,
    sampler_inputs,
    tensor_type,
)
from tests.support.models import ANY, COUNT, FEEDS, FLAG, GRID, IMAGE, X, sampler
from tests.support.oracles import deform_conv, grid_sample, linear
from tests.support.running import assert_equivalent, assert_gives_all
from tests.support.scopes import STALE, branches, by_reference, call, function, graph, loop
from tests.support.targets import MAIN_TARGETS


@pytest.mark.parametrize("target", MAIN_TARGETS)
def test_nested_branches_read_outer_tensors(target):
    inner = branches([sampler(y="a", mode="bicubic")], [sampler(y="b")], "c")
    nodes = [branches([inner], [sampler(y="a", mode="nearest")], "d"), sampler("d")]
    model = make_model(nodes, {**FEEDS, "flag": FLAG}, {"y": IMAGE})
    feeds = [{**FEEDS, "flag": np.array(flag)} for flag in (True, False)]
    assert "Shape" not in op_types(assert_equivalent(model, *feeds, target=target))


def test_branches_of_different_sizes_leave_the_size_open():
    choice = branches([sampler(y="a")], [make_node("Relu", ["x"], ["b"])], "c")
    model = make_model([choice, sampler("c")], {**FEEDS, "flag": FLAG}, {"y": IMAGE})
    assert_equivalent(model, *({**FEEDS, "flag": np.array(flag)} for flag in (True, False)))


@pytest.mark.parametrize("update", ["resampled", "growing"])
def test_loop_state_may_change_its_shape(update):
    step = {
        "resampled": make_node("Identity", ["each"], ["next"]),
        "growing": make_node("Concat", ["state", "state"], ["next"], axis=3),
    }[update]
    nodes = [loop([sampler("state", "each"), step]), sampler("y", "z")]
    outputs = {"z": IMAGE, "all": (np.float32, [None] * 5)}
    model = make_model(nodes, {**FEEDS, "trips": COUNT}, outputs)
    assert_equivalent(model, *({**FEEDS, "trips": np.array(trips)} for trips in (1, 3)))


def test_a_counter_is_not_taken_for_its_first_value():
    nodes = [
        make_node("Slice", ["image", "zero", "state", "axis"], ["part"]),
        sampler("part", "each"),
        make_node("Add", ["state", "one"], ["next"]),
    ]
    constants = {"x": [2], "one": [1], "zero": [0], "axis": [3], "trips": 3}
    feeds = {"image": X, "grid": GRID}
    outputs = {"all": (np.float32, [None] * 5)}
    model = make_model([loop(nodes, (np.int64, [1]))], feeds, outputs, constants=constants)
    assert_gives_all(rewritten(model), feeds, [np.stack([linear(X[..., :n]) for n in (2, 3, 4)])])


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


def test_assume_rank_is_asked_for_and_used_only_where_the_rank_is_unknown():
    volume, points = sampler_inputs((1, 2, 3, 4, 5), (2, 3, 2))
    nodes = [sampler("v", "z", "p", name="blind"), sampler()]
    model = make_model(nodes, {**FEEDS, "v": ANY, "p": ANY}, {"y": ANY, "z": ANY}, opset=20)
    with pytest.raises(gsrewrite.RewriteError, match=r"'blind'.*--assume-rank"):
        gsrewrite.rewrite(model)
    result = gsrewrite.rewrite(model, assume_rank=5)
    assert_gives_all(
        result, {**FEEDS, "v": volume, "p": points}, [linear(), linear(volume, points)]
    )


@pytest.mark.parametrize("outputs", ["z", "yz"])
@pytest.mark.parametrize("case", STALE)
def test_a_batch_made_dynamic_by_editing_the_inputs(case, outputs):
    options = {"flag": np.array(True), "trips": np.array(2)}
    inputs = {"x": X[:1], "grid": GRID[:1], **options}
    fresh = make_model(STALE[case], inputs, dict.fromkeys(outputs, IMAGE))
    model = onnx.shape_inference.infer_shapes(fresh)
    for info in model.graph.input[:2]:
        info.type.tensor_type.shape.dim[0].dim_param = "batch"
    one_by_one = [run(fresh, {"x": x[None], "grid": g[None], **options}) for x, g in zip(X, GRID)]
    assert_gives_all(rewritten(model), FEEDS | options, list(map(np.concatenate, zip(*one_by_one))))


def test_wrong_value_info_is_not_believed_and_is_reported(tmp_path):
    model = make_model(STALE["plain"], FEEDS, {"z": IMAGE})
    model.graph.value_info.append(tensor_type("y", (np.float32, (2, 3, 7, 5))))
    onnx.save(model, tmp_path / "in.onnx")
    report = gsrewrite.rewrite_file(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert any("declared shape" in note for note in report.notes)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert_gives_all(tmp_path / "out.onnx", FEEDS, [linear(X.clip(0))])


def test_an_initializer_that_is_also_an_input_is_no_constant():
    nodes = [make_node("Reshape", ["x", "shape"], ["image"]), sampler("image")]
    inputs = {**FEEDS, "shape": (np.int64, [4])}
    model = make_model(nodes, inputs, {"y": IMAGE}, constants={"shape": X.shape, "grid": GRID})
    assert_equivalent(model, {"x": X}, {"x": X, "grid": -GRID, "shape": np.array([2, 3, 7, 5])})


POOL = {"kernel_shape": [2, 3], "strides": [2, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1}


@pytest.mark.parametrize(
    ("node", "size", "as_in_pytorch"),
    [
        (make_node("Resize", ["x", "", "scales"], ["image"]), (10, 5), (7, 7)),
        (make_node("MaxPool", ["x"], ["image"], **POOL), (5, 8), (3, 3)),
        (make_node("AveragePool", ["x"], ["image"], **POOL), (6, 9), (4, 4)),
    ],
)
def test_sizes_that_onnx_infers_wrongly(node, size, as_in_pytorch):
    feeds = {"x": sampler_inputs((2, 3, *size))[0], "grid": GRID}
    constants = {"scales": np.float32([1, 1, 0.7, 1.4])}
    (image,) = run(make_model([node], feeds, {"image": ANY}, constants=constants), feeds)
    if image.shape[2:] != as_in_pytorch:
        pytest.skip("this ONNX Runtime keeps a pooling window that PyTorch drops")
    model = make_model([node, sampler("image")], feeds, {"y": IMAGE}, constants=constants)
    assert_gives_all(rewritten(onnx.shape_inference.infer_shapes(model)), feeds, [linear(image)])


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
