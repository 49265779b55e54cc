"""Outside the replaced nodes, the model is the same after serialisation."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import gsrewrite
from tests.support import (
    FIXTURES,
    ROOT,
    all_nodes,
    make_model,
    op_types,
    pyramids,
    run,
    tensor_type,
)
from tests.support.models import FEEDS, FLAG, IMAGE, sampler
from tests.support.oracles import linear
from tests.support.paths import EXPORTS
from tests.support.running import assert_gives_all
from tests.support.scopes import branches, call, function
from tests.support.targets import TWO_TARGETS

UNKNOWN_FIELD = b"\xf8\x7f\x2a"  # field 2047, the number 42


def plain():
    """A sampler in the graph, in a branch and in a function, each between two other nodes."""

    def around(x, y):
        before, after = make_node("Relu", [x], [f"{y}0"]), make_node("Neg", [f"{y}1"], [y])
        return [before, sampler(f"{y}0", f"{y}1", name="sampler"), after]

    choice = branches(around("a", "b"), [make_node("Abs", ["a"], ["c"])], "d")
    inputs = {
        "x": (np.float32, ["batch", 3, "height", None]),
        "grid": (np.float32, ["batch", 4, 6, 2]),
        "flag": FLAG,
    }
    model = make_model(
        [*around("x", "a"), choice, call("Warp", inputs=["d", "grid"])],
        inputs,
        {"y": (np.float32, ["batch", 3, "rows", -1])},
        functions=[function("Warp", around("x", "y"))],
    )
    model.graph.value_info.append(tensor_type("a0", inputs["x"]))
    model.graph.value_info.append(tensor_type("a1", (np.float32, ["batch", 3, 4, 6])))
    return model


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from messages(child)


def metadata(model):
    model.producer_name, model.domain, model.model_version = "someone", "org.example", 7
    for message in list(messages(model)):
        if hasattr(message, "doc_string"):
            message.doc_string = "документация"
        if hasattr(message, "denotation"):
            message.denotation = "DATA_BATCH"
        if hasattr(message, "metadata_props"):
            message.metadata_props.add(key="key", value="value")


def initializers(model):
    graph = model.graph
    graph.initializer.extend(
        [
            numpy_helper.from_array(np.arange(4.0), "unused"),
            helper.make_tensor("typed", TensorProto.FLOAT, [2], [1, np.nan]),
            helper.make_tensor("words", TensorProto.STRING, [2], [b"a", b"\xff"]),
            TensorProto(name="int4", data_type=TensorProto.INT4, dims=[3], raw_data=b"\x21\x03"),
            TensorProto(name="fp8", data_type=TensorProto.FLOAT8E4M3FN, dims=[1], int32_data=[9]),
            numpy_helper.from_array(np.array(True), "flag"),
        ]
    )
    values, indices = numpy_helper.from_array(np.float32([1]), "sparse"), np.array([2])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [4])
    graph.sparse_initializer.append(sparse)


def functions(model):
    for overload in ("one", "two"):
        model.functions.append(function("Unused", [make_node("Neg", ["x"], ["y"])], alpha=1.5))
        model.functions[-1].overload = overload
    model.opset_import.add(domain="never.used", version=3)


def annotations(model):
    annotation = model.graph.quantization_annotation.add(tensor_name="a1")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    model.training_info.add().algorithm.name = "training"


def odd_nodes(model):
    element = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    kinds = {
        "optional": helper.make_optional_type_proto(element),
        "sequence": helper.make_sequence_type_proto(element),
        "map": helper.make_map_type_proto(TensorProto.INT64, element),
    }
    model.graph.input.extend(helper.make_value_info(*item) for item in kinds.items())
    node = model.graph.node.add(op_type="Odd", domain="local", input=[*kinds, ""], output=["", "o"])
    node.attribute.add(name="empty", type=onnx.AttributeProto.INTS)


def unknown_fields(model):
    for message in list(messages(model)):
        message.MergeFromString(UNKNOWN_FIELD)


def ir_version(model):
    model.ir_version = 99


def forget_the_rewrite(model):
    for index in reversed(range(len(model.metadata_props))):
        if model.metadata_props[index].key.startswith("gsrewrite."):
            del model.metadata_props[index]


def without_samplers(model):
    """The bytes of all but the samplers, the nodes named after them, and the record of those."""
    forget_the_rewrite(model)
    for body in [each for each in messages(model) if hasattr(each, "node")]:
        for index in reversed(range(len(body.node))):
            if body.node[index].name.startswith("sampler"):
                del body.node[index]
    return model.SerializeToString()


@pytest.mark.parametrize(
    "feature",
    [metadata, initializers, functions, annotations, odd_nodes, unknown_fields, ir_version],
)
def test_everything_else_is_kept(feature, tmp_path):
    feature(model := plain())
    (tmp_path / "in.onnx").write_bytes(before := model.SerializeToString())
    gsrewrite.rewrite_file(tmp_path / "in.onnx", tmp_path / "out.onnx")
    result = gsrewrite.rewrite(model)
    assert model.SerializeToString() == before
    assert result.SerializeToString() == (tmp_path / "out.onnx").read_bytes()
    assert "GridSample" not in op_types(result)
    assert without_samplers(result) == without_samplers(model)


def disagreeing_calls(node):
    nodes = [call("F", "a"), call("F", "y", ["a", "grid"], unread=1)]
    return make_model(nodes, FEEDS, {"y": IMAGE}, functions=[function("F", [node])])


@pytest.mark.parametrize("mode", ["nearest", "lanczos"])
def test_an_argument_is_never_changed(mode):
    model = disagreeing_calls(sampler(mode=mode))
    before = model.SerializeToString()
    gsrewrite.check(model)
    try:
        assert gsrewrite.rewrite(model, opset=13) is not model
    except gsrewrite.RewriteError:
        assert mode == "lanczos"
    assert model.SerializeToString() == before


@pytest.mark.parametrize(
    "node", [sampler(), make_node("ATen", ["x"], ["y"], operator="erfinv")], ids=["kept", "none"]
)
def test_a_model_in_which_nothing_is_replaced_comes_back_equal(node):
    model = disagreeing_calls(node)
    assert gsrewrite.rewrite(model, target="onnxruntime", keep_native=True) == model


def test_a_file_without_samplers_is_copied_byte_for_byte(tmp_path):
    model = make_model([make_node("Relu", ["x"], ["y"])], FEEDS, {"y": IMAGE})
    (tmp_path / "in.onnx").write_bytes(data := UNKNOWN_FIELD + model.SerializeToString())
    assert not gsrewrite.rewrite_file(tmp_path / "in.onnx", tmp_path / "out.onnx").samplers
    assert (tmp_path / "out.onnx").read_bytes() == data


@pytest.mark.parametrize("name", ["", "twin"])
def test_unnamed_and_duplicate_named_nodes(name):
    nodes = [sampler(y="a", name=name), sampler("a", name=name)]
    result = gsrewrite.rewrite(make_model(nodes, FEEDS, {"y": IMAGE}))
    assert len({node.name for node in result.graph.node}) == len(result.graph.node)
    assert_gives_all(result, FEEDS, [linear(linear())])


def test_unsorted_nodes_keep_their_order():
    others = [make_node("Neg", ["b"], ["y"]), make_node("Relu", ["x"], ["r"])]
    nodes = [others[0], sampler("a", "b"), sampler("r", "a"), others[1]]
    model = make_model(nodes, FEEDS, {"y": IMAGE})
    result = gsrewrite.rewrite(model)
    assert [result.graph.node[0], result.graph.node[-1]] == others
    assert_gives_all(result, FEEDS, run(model, FEEDS))


def test_new_names_avoid_those_of_every_scope():
    def model(taken):
        chain = [make_node("Neg", [a], [b], b) for a, b in zip(["x", *taken], taken)]
        half = len(taken) // 2
        choice = branches(chain[half:], [sampler(y="b", name="warp")], "z")
        nodes = [sampler(name="warp"), *chain[:half], choice]
        return make_model(nodes, {**FEEDS, "flag": FLAG}, {"y": IMAGE, "z": IMAGE})

    def names(of):
        return [name for node in all_nodes(of) for name in {node.name, *node.output} if name]

    taken = sorted(name for name in names(gsrewrite.rewrite(model(["t"]))) if "warp" in name)
    result = gsrewrite.rewrite(model(taken))
    assert len(names(result)) == len(set(names(result)))
    onnx.checker.check_model(result, full_check=True)
    assert_gives_all(result, {**FEEDS, "flag": np.array(False)}, [linear(), linear()])


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_real_exports_keep_their_other_parts_and_a_second_rewrite_changes_nothing(path):
    model, target = onnx.load(path), TWO_TARGETS[EXPORTS.index(path) % 2]
    result = gsrewrite.rewrite(model, target=target)
    assert gsrewrite.rewrite(result, target=target) == result
    kept = [node for node in result.graph.node if "/gsrewrite/" not in node.name]
    assert kept == [node for node in model.graph.node if node in kept]
    # What went was a sampler, or was read by nothing but what went.
    gone = [node for node in model.graph.node if node not in kept]
    read = {name for node in kept for name in node.input} | {o.name for o in model.graph.output}
    rewritten = {name for node in result.graph.node for name in node.output}
    assert not read & {name for node in gone for name in node.output} - rewritten
    read = {name for node in result.graph.node for name in node.input}
    assert list(result.graph.initializer) == [t for t in model.graph.initializer if t.name in read]
    for each in (model, result):
        for field in ("node", "initializer", "value_info"):
            each.graph.ClearField(field)
    forget_the_rewrite(result)
    assert result == model


def test_another_process_writes_the_same_bytes(tmp_path):
    onnx.save(plain(), tmp_path / "plain.onnx")
    onnx.save(pyramids.plain()[0], tmp_path / "pyramid.onnx")
    jobs = [
        (str(tmp_path / "plain.onnx"), "onnxruntime", []),
        (str(tmp_path / "pyramid.onnx"), "generic", ["Floor", "Where"]),
        (str(tmp_path / "pyramid.onnx"), "npu", []),
        (str(FIXTURES / "attention_dynamo.onnx"), "generic", []),
    ]
    script = (
        "import gsrewrite, sys\n"
        f"for path, target, without in {jobs!a}:\n"
        "    model = gsrewrite.rewrite(path, target=target, without=without)\n"
        "    sys.stdout.buffer.write(model.SerializeToString())"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    command = [sys.executable, "-c", script]
    theirs = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, check=True)
    ours = (gsrewrite.rewrite(path, target=name, without=without) for path, name, without in jobs)
    assert theirs.stdout == b"".join(model.SerializeToString() for model in ours)
