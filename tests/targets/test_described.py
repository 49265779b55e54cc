"""A target of the user's own: --without, and a TOML file."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import gsrewrite
from gsrewrite.targets import file_text, find_target
from tests.support import make_model, op_types, run, sampler_model
from tests.support.models import ANY, FEEDS, GRID, X, unary
from tests.support.targets import TARGETS

LINEAR = sampler_model(X, GRID, opset=16)


@pytest.fixture
def file(tmp_path):
    def save(text):
        path = tmp_path / "my.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


def blocked(model, **options):
    report = gsrewrite.check(model, **options)
    assert report.ok == (not report.blockers)
    return [(each.op, each.verdict) for each in report.blockers]


@pytest.mark.parametrize("name", [*TARGETS, "tensorrt@8.6", "tensorrt@10.13"])
def test_the_printed_file_of_a_target_describes_the_same_target(name, file):
    built_in, own = find_target(name), find_target(file(file_text(name)))
    for part in ("products", "version", "newest_opset", "prefers_native", "also_runs"):
        assert getattr(own, part) == getattr(built_in, part)
    ignored = {"name": "", "spare": {}}
    assert vars(own.profile) | ignored == vars(built_in.profile) | ignored


@pytest.mark.parametrize(
    "text",
    [
        'base = "generic"\nwithout = ["Floor", "Split:int32"]\n',
        'without = "floor, SPLIT : Int32,"',
        "\ufeff# from Notepad\r\nbase = 'Generic'\r\nwithout = ['FLOOR', 'split:int32']\r\n",
        'without = ["Floor", "Split:int32"]\n' + file_text("generic"),
    ],
)
def test_a_file_and_the_flag_take_the_same_operators_away(text, file):
    by_flag = find_target("generic", ["Floor", "Split:int32"]).profile
    by_file = find_target(str(file(text))).profile
    assert (by_file.operators, by_file.spare) == (by_flag.operators, by_flag.spare)
    assert not by_file.allows("Floor", TensorProto.FLOAT, 17)
    assert not by_file.allows("Split", TensorProto.INT32, 17)
    assert by_file.allows("Split", TensorProto.FLOAT, 17)


def test_spare_operators_are_for_described_targets_and_can_be_taken_away():
    spare = {op for op, _ in find_target("generic", ["clip"]).profile.spare}
    assert ("Round" in spare, "Clip" in spare) == (True, False)
    assert not find_target("generic").profile.spare


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('withuot = ["Floor"]', "unknown key 'withuot'.* 'without'"),
        ('name = "mine"', "unknown key 'name'.* the public keys are base, without"),
        ('without = ["Cast:long"]', "type for Cast, 'long'; write entries as in"),
        ("[limits]\nindex_bits = -3", "`limits.index_bits` is -3"),
        ('without = ["Flor"]', "unknown operator 'Flor'.* 'Floor'"),
        ('without = ["Split:int33"]', "type for Split, 'int33'.* 'int32'"),
        ('base = "tensorrrt@10.13"', "unknown target 'tensorrrt'.* 'tensorrt'"),
        ('base = "generic@1"', "takes no version"),
        ("# nothing", "it is empty"),
        ("base = 3", "`base` should be a quoted string"),
        ("without = [1]", "`without` should be a quoted string"),
        ('max_opset = "13"', "`max_opset` should be a whole number"),
        ("max_opset = 9", "`max_opset` is 9"),
        ("max_rank = true", "`max_rank` should be a whole number"),
        ("max_rank = 0", "`max_rank` is 0"),
        ('static_shapes = "yes"', "`static_shapes` should be true or false"),
        ("without = [Floor]", "not valid TOML.*line 1"),
        ('workarounds = ["no_such"]', "unknown workaround"),
        ('[operators]\nfloat33 = ["Add"]', "'float33'.* 'float32'"),
        ("[limits]\nindex_bit = 24", "'limits.index_bits'"),
        (file_text("cuda") + 'without = ["Floor"]', "move the key `without` above"),
        ("max_rank = 4".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_mistake_in_the_file_is_named(text, words, file):
    with pytest.raises(gsrewrite.InputError, match=f"my.toml: .*{words}"):
        gsrewrite.check(LINEAR, target=file(text))


def test_a_missing_file_and_a_wrong_flag_are_named(tmp_path):
    with pytest.raises(gsrewrite.InputError, match=r"none\.toml: cannot read it"):
        gsrewrite.check(LINEAR, target=tmp_path / "none.toml")
    with pytest.raises(gsrewrite.InputError, match=r"'gahter'.* 'Gather'"):
        gsrewrite.rewrite(LINEAR, without="Floor,gahter")


@pytest.mark.parametrize("without", ["gridsample", "GridSample:float32"])
def test_without_takes_a_native_sampler_away(without):
    options = {"target": "onnxruntime", "without": [without]}
    assert gsrewrite.check(LINEAR, **options).samplers[0].native == "rejected"
    result = gsrewrite.rewrite(LINEAR, keep_native=True, **options)
    assert "GridSample" not in op_types(result)
    np.testing.assert_allclose(run(result, FEEDS), run(LINEAR, FEEDS), atol=1e-5)


def test_a_replacement_that_needs_constant_nodes_is_refused_without_them():
    with pytest.raises(gsrewrite.RewriteError, match="it needs Constant"):
        gsrewrite.rewrite(LINEAR, without=["constant"])


def test_a_base_keeps_its_version(file):
    model = sampler_model(X, GRID, "cubic")
    assert gsrewrite.check(model, target=file('base = "tensorrt@11.2"')).ok
    assert not gsrewrite.check(model, target=file('base = "tensorrt@10.13"')).ok


def test_max_opset_lowers_the_model(file):
    target = file("max_opset = 13")
    assert blocked(unary("Relu", [2], opset=17), target=target) == [("opset 17", "rejected")]
    result = gsrewrite.rewrite(LINEAR, target=target)
    assert (result.opset_import[0].version, blocked(result, target=target)) == (13, [])


def test_check_lists_the_models_own_nodes_that_the_target_lacks():
    floor = unary("Floor", [2])
    assert blocked(floor, without=["Floor"]) == [("Floor", "rejected")]
    assert blocked(floor, without=["Floor:float"]) == [("Floor", "rejected")]
    assert blocked(floor, without=["Floor:float16", "Ceil"]) == []
    assert blocked(floor, without=["Floor"], keep=["y"]) == []
    cast = make_node("Cast", ["x"], ["y"], to=TensorProto.INT32)
    model = make_model([cast], {"x": X}, {"y": (np.int32, X.shape)})
    assert blocked(model, without=["Cast:int32"]) == [("Cast", "rejected")]


def test_check_holds_the_models_own_nodes_to_rank_and_static_shapes(file):
    target = file("max_rank = 4\nstatic_shapes = true")
    assert blocked(unary("Relu", [1] * 4), target=target) == []
    assert blocked(unary("Relu", [1] * 5), target=target) == [("Relu", "rejected")]
    chain = [make_node("Relu", ["x"], ["t"]), make_node("Neg", ["t"], ["y"])]
    model = make_model(chain, {"x": (np.float32, ["n"])}, {"y": ANY})
    assert blocked(model, target=target) == [("Relu", "rejected")]
    model = make_model([make_node("NonZero", ["x"], ["y"])], {"x": X}, {"y": (np.int64, None)})
    assert blocked(model, target=target) == [("NonZero", "unproven")]


def test_a_type_that_cannot_be_found_is_unproven():
    nodes = [make_node("Opaque", ["x"], ["t"], domain="my"), make_node("Abs", ["t"], ["u"])]
    model = make_model([*nodes, make_node("Opaque", "u", "y", domain="my")], {"x": X}, {"y": ANY})
    assert blocked(model, without=["Abs:int32"]) == [("Abs", "unproven")]
