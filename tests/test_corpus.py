"""Real exports of other people's models, from the folder that GSREWRITE_CORPUS names."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import gsrewrite
from tests.support import missing, op_types, run
from tests.support.paths import CORPUS
from tests.support.targets import PROFILES, WIDER_TARGETS

MODELS = sorted(Path(CORPUS).glob("*/model.onnx")) if CORPUS else []


@pytest.fixture(params=MODELS or [None], ids=lambda path: path and path.parent.name)
def source(request):
    return request.param or missing("the corpus in GSREWRITE_CORPUS")


@pytest.mark.parametrize("target", WIDER_TARGETS)
@pytest.mark.slow
def test_the_expected_outputs(source, target, tmp_path):
    out = tmp_path / "out.onnx"
    assert gsrewrite.rewrite_file(source, out, target=target).samplers
    assert_expected_outputs(source, out)


@pytest.mark.slow
def test_the_expected_outputs_at_opset_11(source, tmp_path):
    gsrewrite.rewrite_file(source, out := tmp_path / "out.onnx", opset=11)
    assert [entry.version for entry in onnx.load(out).opset_import] == [11]
    assert_expected_outputs(source, out)


def test_attention_in_whole_models_is_fused(source, tmp_path, monkeypatch):
    """These heads are too small for a fusion to pay, so lower the bar."""
    target = PROFILES["onnxruntime"]
    profile = replace(target.profile, tuning=replace(target.profile.tuning, fuses_from=1))
    monkeypatch.setitem(PROFILES, "onnxruntime", replace(target, profile=profile))
    out = tmp_path / "out.onnx"
    report = gsrewrite.rewrite_file(source, out, target="onnxruntime")
    has_attention = any(word in source.parent.name for word in ("detr", "mask2former"))
    assert {s.action for s in report.samplers} == {"fused" if has_attention else "replaced"}
    assert_expected_outputs(source, out)


def assert_expected_outputs(source, out):
    model = onnx.load(out)
    assert "GridSample" not in op_types(model)
    onnx.checker.check_model(out, full_check=True)
    cases = sorted(source.parent.glob("inputs_*.npz"))
    assert cases
    for inputs in cases:
        with np.load(inputs) as feeds:
            outputs = run(out, feeds)
        with np.load(inputs.with_name(inputs.name.replace("inputs", "expected"))) as expected:
            for info, actual in zip(model.graph.output, outputs):
                np.testing.assert_allclose(actual, expected[info.name], 0, 1e-3, err_msg=info.name)


@pytest.mark.slow
def test_each_replacement_alone(source):
    result = gsrewrite.rewrite(source, target="onnxruntime")
    verification = gsrewrite.verify(source, result, inputs=source.with_name("inputs_0.npz"))
    assert verification.passed, verification.diagnosis
    assert {each.kind for each in verification.comparisons} == {"output", "sampler"}
