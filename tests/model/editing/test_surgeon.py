"""A graphsurgeon graph is edited in place, and stays one that graphsurgeon can work on."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from onnx.helper import make_node

import gsrewrite
from tests.support import make_model, op_types, run
from tests.support.models import COUNT, FEEDS, FLAG, GRID, IMAGE, X, sampler
from tests.support.oracles import grid_sample, linear
from tests.support.paths import load_fixture
from tests.support.running import assert_gives_all
from tests.support.scopes import STALE, branches, by_reference, call, function, loop


def exported(graph):
    """What a user does next."""
    model = gs.export_onnx(graph.cleanup(recurse_functions=False).toposort())
    model.ir_version = min(model.ir_version, 9)  # graphsurgeon's default outruns the runtimes
    assert "GridSample" not in op_types(model)
    onnx.checker.check_model(model, full_check=True)
    return model


def by_hand(op="GridSample", domain=None, opset=17, **attrs):
    x, a, y = (gs.Variable(name, np.float32, [None] * 4) for name in "xay")
    sampled = gs.Variable("sampled")
    nodes = [
        gs.Node("Relu", inputs=[x], outputs=[a]),
        gs.Node(op, "warp", attrs, [a, gs.Constant("grid", GRID)], [sampled], domain=domain),
        gs.Node("Neg", inputs=[sampled], outputs=[y]),
    ]
    return gs.Graph(nodes, [x], [y], opset=opset)


def test_the_other_nodes_and_tensors_stay_the_same_objects():
    graph = by_hand()
    (first, old, last), tensors = graph.nodes, graph.tensors()
    assert gsrewrite.rewrite(graph) is graph
    assert graph.nodes[0] is first and graph.nodes[-1] is last
    after = graph.tensors(check_duplicates=True)
    del tensors["grid"]  # a constant grid is folded into the new nodes
    assert all(after[name] is tensor for name, tensor in tensors.items())
    assert not old.inputs and not old.outputs
    assert len(tensors["sampled"].inputs) == 1
    assert graph.import_domains is None
    assert_gives_all(exported(graph), {"x": X}, [-linear(X.clip(0))])


def test_a_refusal_changes_nothing():
    graph = by_hand(mode="lanczos")
    before = str(graph)
    with pytest.raises(gsrewrite.RewriteError, match="warp"):
        gsrewrite.rewrite(graph)
    assert str(graph) == before


@pytest.mark.parametrize("imported", [False, True])
def test_a_custom_domain_goes_with_its_last_node(imported):
    graph = by_hand("grid_sampler", "mmcv", opset=11)
    graph = gs.import_onnx(gs.export_onnx(graph)) if imported else graph
    model = exported(gsrewrite.rewrite(graph))
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 11)]
    assert_gives_all(model, {"x": X}, [-linear(X.clip(0))])


def test_lowering_the_opset():
    model = exported(gsrewrite.rewrite(by_hand(), opset=12))
    assert [entry.version for entry in model.opset_import] == [12]
    assert_gives_all(model, {"x": X}, [-linear(X.clip(0))])


def test_subgraphs_that_read_an_outer_constant():
    body = [branches([sampler("state", "a")], [sampler("state", "b", mode="nearest")], "next")]
    inputs = {"x": X, "flag": FLAG, "trips": COUNT}
    model = make_model([loop(body)], inputs, {"y": IMAGE}, constants={"grid": GRID})
    graph = gs.import_onnx(model)
    inner = graph.nodes[0].attrs["body"]
    result = exported(gsrewrite.rewrite(graph))
    assert graph.nodes[0].attrs["body"] is inner
    for flag in (True, False):
        feeds = {"x": X, "flag": np.array(flag), "trips": np.array(2)}
        assert_gives_all(result, feeds, run(model, feeds))


def test_a_function_whose_calls_disagree():
    warp = function("Warp", [by_reference(sampler(), mode="how")], attributes=["how"])
    nodes = [call("Warp", "a", how="nearest"), call("Warp", "b", how="bicubic")]
    graph = gs.import_onnx(make_model(nodes, FEEDS, {"a": IMAGE, "b": IMAGE}, functions=[warp]))
    calls = list(graph.nodes)
    expected = [grid_sample(X, GRID, mode, "zeros", False) for mode in ("nearest", "cubic")]
    assert_gives_all(exported(gsrewrite.rewrite(graph)), FEEDS, expected)
    assert all(any(node is old for node in graph.nodes) for old in calls)


def test_a_function_that_holds_a_constant():
    body = by_hand()
    warp = gs.Function("Warp", "local", body.nodes, body.inputs, body.outputs, opset=17)
    x, y = (gs.Variable(name, np.float32, [None] * 4) for name in "xy")
    node = gs.Node("Warp", inputs=[x], outputs=[y], domain="local")
    graph = gsrewrite.rewrite(gs.Graph([node], [x], [y], opset=17, functions=[warp]))
    assert_gives_all(exported(graph), {"x": X}, [-linear(X.clip(0))])


@pytest.mark.parametrize("case", ["plain", "in a loop"])
def test_a_batch_made_dynamic_with_graphsurgeon(case):
    inputs = {"x": X[:1], "grid": GRID[:1], "trips": COUNT}
    model = onnx.shape_inference.infer_shapes(make_model(STALE[case], inputs, {"z": IMAGE}))
    graph = gs.import_onnx(model)
    for tensor in graph.inputs[:2]:
        tensor.shape[0] = "batch"
    result = exported(gsrewrite.rewrite(graph))
    expected = linear(X.clip(0) if case == "plain" else X)
    assert_gives_all(result, {**FEEDS, "trips": np.array(1)}, [expected])


def test_an_unsorted_graph():
    nodes = [sampler("a"), sampler(y="a"), make_node("Neg", ["points"], ["grid"])]
    graph = gs.import_onnx(make_model(nodes, {"x": X, "points": GRID}, {"y": IMAGE}))
    model = gs.export_onnx(gsrewrite.rewrite(graph), ir_version=8)
    assert "GridSample" not in op_types(model)
    assert_gives_all(model, {"x": X, "points": -GRID}, [linear(linear())])


@pytest.mark.parametrize("name", ["attention_dynamo", "attention_legacy", "tps_rectifier"])
def test_real_exports(name):
    original, feeds, expected = load_fixture(name)
    graph = gs.import_onnx(original)
    model = exported(gsrewrite.rewrite(graph, target="onnxruntime"))
    assert_gives_all(model, feeds, [expected])
