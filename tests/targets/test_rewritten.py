"""`check` judges the nodes of an earlier rewrite for the target that is asked."""

import numpy as np
import pytest
from onnx.helper import make_node

import gsrewrite
from tests.support import make_model, sampler_inputs, sampler_model
from tests.support.models import GRID, IMAGE, X, model_of, sampler
from tests.support.targets import TARGETS

LINEAR = sampler_model(X, GRID, opset=17)


def blocked(model, target, **options):
    report = gsrewrite.check(model, target=target, **options)
    assert not (report.ok and report.blockers)
    return {each.op: each.verdict for each in report.blockers if each.kind == "replacement"}


def anonymous(model, keep=("x", "grid", "y")):
    """The model with new names for all its nodes, and for all tensors but these."""
    names = {name: name for name in (*keep, "")}
    for number, node in enumerate(model.graph.node):
        node.name = f"n{number}"
        for side in (node.input, node.output):
            side[:] = [names.setdefault(name, f"t{len(names)}") for name in side]
    for each in (*model.graph.initializer, *model.graph.input, *model.graph.output):
        each.name = names[each.name]
    return model


def unrecorded(model):
    del model.metadata_props[:]
    return model


@pytest.mark.parametrize("target", TARGETS)
def test_a_file_passes_for_its_own_target(target):
    volume = sampler_inputs((1, 2, 4, 5, 6), (2, 3, 4))
    for model in sampler_model(X, GRID, "nearest", "reflection"), sampler_model(*volume):
        report = gsrewrite.check(anonymous(gsrewrite.rewrite(model, target=target)), target=target)
        assert report.ok, report


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt", "cuda", "openvino", "opencv"])
def test_a_generic_file_passes_where_indices_are_integers(target):
    assert gsrewrite.check(gsrewrite.rewrite(LINEAR), target=target).ok


@pytest.mark.parametrize("change", [anonymous, unrecorded])
@pytest.mark.parametrize("target", ["ncnn", "npu", "sophgo"])
def test_a_generic_file_fails_where_there_is_no_gather(target, change):
    assert blocked(change(gsrewrite.rewrite(LINEAR)), target)["Gather"] == "unproven"


def test_the_models_own_nodes_are_not_taken_for_a_replacement():
    before, after = make_node("Tile", ["x", "k"], ["t"]), make_node("Neg", ["s"], ["y"])
    model = model_of(before, sampler("t", "s"), after, constants={"k": np.ones(4, np.int64)})
    assert gsrewrite.check(gsrewrite.rewrite(model, target="npu"), target="npu").ok


def test_a_region_that_cannot_be_found_is_unproven_for_another_target():
    model = anonymous(gsrewrite.rewrite(LINEAR), keep=())
    assert (blocked(model, "ncnn"), blocked(model, "generic")) == ({"Region": "unproven"}, {})


def test_a_prepared_grid_is_unproven_without_its_record():
    model = gsrewrite.rewrite(sampler_model(X, GRID, "nearest"), target="ncnn")
    assert [s.native for s in gsrewrite.check(model, target="ncnn").samplers] == ["runs"]
    assert gsrewrite.check(unrecorded(model), target="ncnn").samplers[0].native == "unproven"


def test_the_limits_of_the_target_hold():
    inputs = {"x": (np.float32, [1, 1, 5000, 5000]), "grid": (np.float32, [1, 2, 2, 2])}
    large = gsrewrite.rewrite(make_model([sampler()], inputs, {"y": IMAGE}))
    assert (blocked(large, "opencv"), blocked(large, "tensorrt")) == ({"Gather": "wrong"}, {})
    dynamic = gsrewrite.rewrite(sampler_model(X, GRID, dynamic=(0,)))
    assert blocked(dynamic, "opencv")["Mul"] == "rejected"
    assert blocked(dynamic, "tensorrt") == {}
    assert blocked(gsrewrite.rewrite(LINEAR), "generic", without=["Floor"]) == {"Floor": "rejected"}


def test_verify_fails_a_replacement_that_the_target_is_known_to_reject():
    result = gsrewrite.verify(LINEAR, gsrewrite.rewrite(LINEAR), without=["Floor"])
    assert "Floor in a replacement" in result.diagnosis
    assert gsrewrite.verify(LINEAR, gsrewrite.rewrite(LINEAR, without=["Floor"]), without=["Floor"])


def test_a_file_past_the_targets_opset_fails():
    report = gsrewrite.check(gsrewrite.rewrite(LINEAR, target="npu"), target="rdk-x5")
    assert (report.ok, [each.op for each in report.blockers]) == (False, ["opset 17"])


def test_a_file_that_lacks_a_workaround_is_unproven():
    model = gsrewrite.rewrite(LINEAR, target="cuda", without=["Split"])
    assert blocked(model, "rknn")["Gather"] == "unproven"
    assert "Gather" not in blocked(gsrewrite.rewrite(LINEAR), "rknn")


def test_a_constant_mask_fails_for_opencv_which_reads_none():
    model = make_model([sampler()], {"x": X}, {"y": IMAGE}, constants={"grid": GRID * 2})
    assert blocked(gsrewrite.rewrite(model, target="cuda"), "opencv")["Where"] == "unproven"
    assert blocked(gsrewrite.rewrite(model, target="opencv"), "opencv") == {}


def test_an_input_that_a_replacement_no_longer_reads_fails_for_opencv():
    inputs = {"x": X[:1], "r": np.zeros((2, 4), np.float32), "i": np.zeros(2, np.int64)}
    model = make_model([make_node("RoiAlign", "xri", "y", sampling_ratio=1)], inputs, {"y": IMAGE})
    assert blocked(gsrewrite.rewrite(model, target="tensorrt"), "opencv")["Input"] == "rejected"
    assert blocked(gsrewrite.rewrite(model, target="opencv"), "opencv") == {}


@pytest.mark.parametrize(("target", "notes"), [("npu", 1), ("nnapi", 1), ("generic", 0)])
def test_the_report_says_when_inputs_must_be_finite(target, notes, tmp_path):
    (tmp_path / "in.onnx").write_bytes(LINEAR.SerializeToString())
    report = gsrewrite.rewrite_file(tmp_path / "in.onnx", tmp_path / "out.onnx", target=target)
    assert sum("finite inputs only" in note for note in report.notes) == notes
