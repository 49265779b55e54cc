"""`check` and --keep-native follow what each runtime was seen to do."""

import numpy as np
import onnx
import pytest
from onnx import helper

import gsrewrite
from tests.support import MODES, all_nodes, make_model, op_types, run, sampler_inputs, sampler_model
from tests.support.models import FEEDS, GRID, SAMPLED, X, custom_model

VOLUME, GRID3 = sampler_inputs((1, 2, 4, 5, 6), (2, 3, 4))


MODELS = {
    "linear 16": sampler_model(X, GRID, opset=16),
    "linear 20": sampler_model(X, GRID),
    "cubic 16": sampler_model(X, GRID, "cubic", opset=16),
    "cubic 20": sampler_model(X, GRID, "cubic"),
    "nearest 20": sampler_model(X, GRID, "nearest"),
    "reflected ties": sampler_model(X, GRID, "nearest", "reflection"),
    "float16": sampler_model(X.astype(np.float16), GRID.astype(np.float16), opset=16),
    "float64 grid": sampler_model(X, GRID.astype(np.float64), opset=17),
    "5-D": sampler_model(VOLUME, GRID3),
    "5-D cubic": sampler_model(VOLUME, GRID3, "cubic"),
}


@pytest.mark.parametrize(
    ("target", "model", "verdict"),
    [
        ("generic", "linear 16", "unproven"),
        ("tensorrt", "linear 16", "runs"),
        ("tensorrt", "cubic 16", "runs"),
        ("tensorrt", "float16", "runs"),
        ("tensorrt", "nearest 20", "runs"),
        ("tensorrt", "linear 20", "wrong"),
        ("tensorrt", "cubic 20", "wrong"),
        ("tensorrt", "5-D", "rejected"),
        ("onnxruntime", "linear 20", "runs"),
        ("onnxruntime", "5-D", "runs"),
        ("onnxruntime", "5-D cubic", "rejected"),
        ("onnxruntime", "float64 grid", "rejected"),
        ("onnxruntime", "reflected ties", "wrong"),
        ("cuda", "linear 16", "runs"),
        ("cuda", "float16", "cpu"),
        ("cuda", "5-D", "cpu"),
        ("openvino", "cubic 16", "runs"),
        ("openvino", "5-D", "rejected"),
        ("opencv", "linear 16", "rejected"),
        ("tflite", "linear 16", "runs"),
        ("tflite", "cubic 16", "rejected"),
        ("webgpu", "linear 16", "runs"),
        ("webgpu", "5-D", "cpu"),
    ],
)
def test_only_what_the_target_runs_passes_and_is_kept(target, model, verdict):
    model = MODELS[model]
    report = gsrewrite.check(model, target=target)
    (sampler,) = report.samplers
    assert (report.ok, sampler.native) == (verdict == "runs", verdict)
    assert (target in sampler.reason) == (verdict != "runs")

    kept = gsrewrite.rewrite(model, target=target, keep_native=True)
    assert (kept == model) == (verdict == "runs")
    assert gsrewrite.check(kept, target=target).ok
    assert "GridSample" not in op_types(gsrewrite.rewrite(model, target=target))


@pytest.mark.parametrize(("name", "hints"), [("linear 16", 1), ("cubic 20", 0)])
def test_the_report_says_when_the_flag_would_apply(name, hints, tmp_path):
    onnx.save(MODELS[name], path := tmp_path / "model.onnx")
    report = gsrewrite.rewrite_file(path, tmp_path / "out.onnx", target="tensorrt")
    assert sum("--keep-native" in note for note in report.notes) == hints


@pytest.mark.parametrize(("target", "opset"), [("tensorrt", 16), ("onnxruntime", 20)])
@pytest.mark.parametrize("mode", range(3), ids=MODES)
def test_a_custom_sampler_becomes_the_standard_node(mode, target, opset):
    codes = {"interpolation_mode": mode, "padding_mode": 1, "align_corners": 1}
    model = custom_model("grid_sampler", opset=opset, **codes)
    assert gsrewrite.check(model, target=target).samplers[0].native == "rejected"
    result = gsrewrite.rewrite(model, target=target, keep_native=True)
    onnx.checker.check_model(result, full_check=True)
    assert op_types(result) == {"GridSample"}
    assert [entry.domain for entry in result.opset_import] == [""]
    expected = run(sampler_model(X, GRID, MODES[mode], "border", True), FEEDS)
    np.testing.assert_allclose(run(result, FEEDS), expected, atol=1e-6)


@pytest.mark.parametrize("opset", [13, 20], ids=["before the node", "misread"])
def test_a_custom_sampler_is_replaced_where_the_standard_node_will_not_do(opset):
    model = custom_model("grid_sampler", opset=opset, interpolation_mode=2)
    result = gsrewrite.rewrite(model, target="tensorrt", keep_native=True)
    assert not op_types(result) & {"GridSample", "grid_sampler"}
    np.testing.assert_allclose(run(result, FEEDS), run(MODELS["cubic 16"], FEEDS), atol=1e-5)


@pytest.mark.parametrize(("dtype", "native"), [(np.float32, True), (np.float16, False)])
def test_a_scaled_grid_is_divided_in_float32(dtype, native):
    """BEVFormer's grid is channels-first and spans ±10."""
    feeds = {"x": X.astype(dtype), "grid": (10 * GRID.transpose(0, 3, 1, 2)).astype(dtype)}
    node = helper.make_node("GridSampler2DTRT", ["x", "grid"], ["y"])
    model = make_model([node], feeds, {"y": (dtype, SAMPLED[1])})
    result = gsrewrite.rewrite(model, target="tensorrt", keep_native=True)
    assert ("Cast" not in op_types(result)) == native
    expected = run(MODELS["linear 16"], FEEDS)
    np.testing.assert_allclose(run(result, feeds), expected, atol=1e-5 if native else 0.02)


def test_the_other_opsets_mode_name_is_corrected():
    model = custom_model("GridSample", "", opset=20, mode="bilinear")
    assert not gsrewrite.check(model, target="onnxruntime").ok
    result = gsrewrite.rewrite(model, target="onnxruntime", keep_native=True)
    assert op_types(result) == {"GridSample"}
    np.testing.assert_allclose(run(result, FEEDS), run(MODELS["linear 16"], FEEDS), atol=1e-6)


def test_tensorrt_keeps_a_linear_node_of_opset_20_without_its_mode():
    result = gsrewrite.rewrite(MODELS["linear 20"], target="tensorrt@10.13", keep_native=True)
    (node,) = all_nodes(result)
    assert (node.op_type, "mode" in [each.name for each in node.attribute]) == ("GridSample", False)


def test_a_lower_opset_lets_tensorrt_keep_a_linear_node():
    result = gsrewrite.rewrite(MODELS["linear 20"], target="tensorrt", keep_native=True, opset=16)
    (node,) = all_nodes(result)
    assert helper.get_node_attr_value(node, "mode") == b"bilinear"
    assert result.opset_import[0].version == 16


def test_microsofts_node_runs_only_where_it_is_known():
    model = custom_model("GridSample", "com.microsoft", opset=11)
    assert gsrewrite.rewrite(model, target="onnxruntime", keep_native=True) == model
    assert gsrewrite.check(model, target="onnxruntime").ok
    assert gsrewrite.check(model, target="tensorrt").ok
    assert not gsrewrite.check(model, target="openvino").ok


@pytest.mark.parametrize(
    ("op", "ok"), [("DCNv3", False), ("MyWarp", False), ("PythonOp", False), ("FastGelu", True)]
)
def test_an_unsupported_node_fails_if_it_may_be_a_sampler(op, ok):
    report = gsrewrite.check(custom_model(op, "my"), target="onnxruntime")
    assert (report.ok, [node.op for node in report.custom_nodes]) == (ok, [f"my::{op}"])


def test_an_invalid_sampler_fails_and_is_never_kept():
    model = custom_model("GridSample", "", mode="lanczos")
    report = gsrewrite.check(model, target="onnxruntime")
    assert (report.ok, "lanczos" in report.samplers[0].reason) == (False, True)
    with pytest.raises(gsrewrite.RewriteError, match="lanczos"):
        gsrewrite.rewrite(model, target="onnxruntime", keep_native=True)


def test_a_quantized_grid_is_a_warning_with_the_step_in_pixels():
    nodes = [
        helper.make_node("QuantizeLinear", ["grid", "step", "origin"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "step", "origin"], ["g"]),
        helper.make_node("GridSample", ["x", "g"], ["y"]),
    ]
    inputs = {"x": (np.float32, [2, 3, 480, 640]), "grid": GRID}
    model = make_model(
        nodes, inputs, {"y": SAMPLED}, constants={"step": np.float32(0.01), "origin": np.int8(0)}
    )
    report = gsrewrite.check(model, target="tensorrt")
    assert report.ok
    assert "a step of 3.2 pixels" in report.samplers[0].notes[0]  # 0.01 of the 2 that span 640
