"""A version decides the verdict, and what is not known is unproven."""

import numpy as np
import pytest
from onnx import helper

import gsrewrite
from tests.conformance.probes import probes
from tests.support import make_model, op_types, sampler_inputs, sampler_model
from tests.support.dialects import cached_case
from tests.support.models import GRID, SAMPLED, X, model_of, sampler

LINEAR_20 = sampler_model(X, GRID)
VOLUME = sampler_model(*sampler_inputs((1, 2, 4, 5, 6), (2, 3, 4)))


def first(model, target):
    return gsrewrite.check(model, target=target).samplers[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tensorrt@", "has no version"),
        ("tensorrt@ten", "has no version"),
        ("tensorrt@10.", "has no version"),
        ("tensorrt@10@11", "has no version"),
        ("generic@1", "takes no version"),
        ("@10.13", "unknown target"),
    ],
)
def test_a_version_that_is_none_is_refused(text, words):
    with pytest.raises(gsrewrite.InputError, match=words):
        gsrewrite.check(LINEAR_20, target=text)


@pytest.mark.parametrize(
    ("model", "target", "verdict"),
    [
        (LINEAR_20, "tensorrt@10.13", "wrong"),
        (LINEAR_20, "TensorRT@11.1.0.106", "wrong"),
        (LINEAR_20, "tensorrt@11", "wrong"),  # which includes 11.1
        (LINEAR_20, "tensorrt@11.2", "runs"),
        (LINEAR_20, "tensorrt-rtx@1.5", "wrong"),
        (LINEAR_20, "tensorrt-rtx@1.6", "runs"),
        (LINEAR_20, "cuda@1.24.4", "cpu"),
        (LINEAR_20, "cuda@1.25.1", "runs"),
        (LINEAR_20, "cuda@1.100", "runs"),  # numbers are not compared as text
        (LINEAR_20, "onnxruntime@1.9", "unproven"),
        (LINEAR_20, "opencv@4.14", "rejected"),
        (LINEAR_20, "opencv@5.1", "runs"),
        (VOLUME, "tensorrt@10.13", "rejected"),
        (VOLUME, "tensorrt-rtx@1.7", "runs"),
    ],
)
def test_the_version_decides_the_verdict_and_what_is_kept(model, target, verdict):
    assert first(model, target).native == verdict
    kept = gsrewrite.rewrite(model, target=target, keep_native=True)
    assert (kept == model) == (verdict == "runs")
    assert gsrewrite.check(kept, target=target).ok


def test_a_version_newer_than_any_known_gets_the_newest_verdict_and_a_note():
    def notes(target):
        report = gsrewrite.check(VOLUME, target=target)
        assert report.ok
        return [note for note in report.notes if "newer than any known" in note]

    assert (len(notes("tensorrt@99")), notes("tensorrt@11.2.1")) == (1, [])


@pytest.mark.parametrize(
    ("model", "target", "at_fault"),
    [
        (LINEAR_20, "tensorrt", "(TensorRT before 11.2; TensorRT-RTX before 1.6)"),
        (LINEAR_20, "cuda", "(ONNX Runtime before 1.25)"),
        (VOLUME, "tensorrt-rtx", "(TensorRT-RTX before 1.6)"),
    ],
)
def test_without_a_version_the_reason_names_those_at_fault(model, target, at_fault):
    assert first(model, target).reason.endswith(at_fault)


@pytest.mark.parametrize("target", ["onnxruntime", "cuda", "tensorrt", "openvino", "tflite"])
@pytest.mark.parametrize("hidden", ["x", "grid"])
def test_a_type_that_is_not_known_is_unproven(hidden, target):
    before = helper.make_node("Opaque", [hidden], ["t"], domain="my")
    after = helper.make_node("Opaque", ["sampled"], ["y"], domain="my")
    model = model_of(before, sampler(y="sampled", **{hidden: "t"}), after, opset=16)
    assert first(model, target).native == "unproven"


@pytest.mark.parametrize(("target", "ok"), [("tensorrt@10.13", True), ("tensorrt-rtx", False)])
def test_nvidias_own_plugins_run_where_they_are_shipped(target, ok):
    model = cached_case("attention-nvidia").model()
    (op,) = op_types(model)
    assert gsrewrite.check(model, target=target).ok == ok
    assert (op in op_types(gsrewrite.rewrite(model, target=target, keep_native=True))) == ok


@pytest.mark.parametrize(("pads", "verdict"), [([1, 1, 1, 1], "runs"), ([0, 1, 2, 0], "rejected")])
def test_tensorrt_takes_only_even_pads(pads, verdict):
    model = probes()[f"DeformConv with pads {pads}, opset 19"]().model
    assert first(model, "tensorrt@10.13").native == verdict


@pytest.mark.parametrize(("size", "ok"), [("4x6", True), ("1x6", False), ("3x4x1", False)])
def test_openvino_misshapes_an_aligned_grid_with_a_lone_pixel(size, ok):
    model = probes()[f"AffineGrid {size} aligned, opset 20"]().model
    assert gsrewrite.check(model, target="openvino").ok == ok
    kept = gsrewrite.rewrite(model, target="openvino", keep_native=True)
    assert ("AffineGrid" in op_types(kept)) == ok


@pytest.mark.parametrize(
    ("dtype", "width", "step"),
    [(np.float16, 2048, "0.5 pixels"), (np.float16, 64, None), (np.float32, 2048, None)],
)
def test_a_float16_grid_that_is_too_coarse_is_a_warning(dtype, width, step):
    """Just below 1, float16 steps by 1/2048, and the grid's 2 span the width."""
    inputs = {"x": (dtype, [2, 3, 2, width]), "grid": GRID.astype(dtype)}
    model = make_model([sampler()], inputs, {"y": (dtype, SAMPLED[1])}, opset=16)
    found = first(model, "tensorrt")
    assert found.native == "runs"
    assert [step in note for note in found.notes] == [True] * bool(step)
