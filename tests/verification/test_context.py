"""Where the models ran, what --require-runtime makes of it, and who is blamed for a rejection."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import gsrewrite
from gsrewrite.passes import pipeline
from gsrewrite.runtimes.adapter import Unavailable
from gsrewrite.runtimes.runner import RUNTIMES
from gsrewrite.targets import TARGETS
from tests.support import sampler_inputs, sampler_model
from tests.support.models import GRID, X, unary
from tests.support.verifying import model_at_20, named_sampler, passed, rejecting

MODEL = model_at_20(named_sampler(y="s"), make_node("Tanh", "s", "y"))
REWRITTEN = gsrewrite.rewrite(MODEL)


def absent(job):
    raise Unavailable("pip install it")


@pytest.mark.parametrize(
    ("session", "target", "remark"),
    [
        (None, "openvino", "did not run on openvino itself: pip install it"),
        ({"fell_back": True}, "openvino", "the CPU stood in"),
        ({"on_cpu": ("Tanh",)}, "openvino", "Fake left Tanh on the CPU"),
        ({"run": None, "where": "Fake built it"}, "openvino", "Fake built it"),
        ({"version": "2026.50.1"}, "openvino@2026.5", "version 2026.50.1 is installed"),
        ({"version": ""}, "openvino@2026.5", "not known to be openvino@2026.5"),
    ],
)
def test_a_shortfall_is_a_note_unless_the_runtime_is_required(
    session, target, remark, fake_runtime, monkeypatch
):
    fake_runtime("openvino", **session or {})
    if session is None:
        monkeypatch.setitem(RUNTIMES, "openvino", absent)
    result = gsrewrite.verify(MODEL, REWRITTEN, target=target)
    assert (result.passed, [remark in note for note in result.notes]) == (True, [True])
    result = gsrewrite.verify(MODEL, REWRITTEN, target=target, require_runtime=True)
    assert (result.passed, remark in result.diagnosis) == (False, True)


def test_the_runtime_of_the_version_asked_for_is_enough(fake_runtime):
    fake_runtime("openvino", version="2026.5.1-abc")
    result = gsrewrite.verify(MODEL, REWRITTEN, target="openvino@2026.5", require_runtime=True)
    assert (result.passed, result.notes) == (True, ())


def test_onnx_runtime_is_the_runtime_of_generic(runtime):
    result = gsrewrite.verify(MODEL, REWRITTEN, require_runtime=True)
    assert result.passed == (runtime == "ONNX Runtime")


def test_requiring_the_runtime_verifies_a_rewrite(fake_runtime):
    fake_runtime("openvino", fell_back=True)
    with pytest.raises(gsrewrite.RewriteError, match="--require-runtime is not met"):
        gsrewrite.rewrite(MODEL, target="openvino", require_runtime=True)


@pytest.mark.parametrize("builds", [False, True])
@pytest.mark.parametrize(
    ("rejected", "words"),
    [
        (["Gather"], "though it takes the original: no kernel for Gather"),
        (["Tanh"], "so the rewrite is not the cause: no kernel for Tanh"),
        (["Gather", "GridSample"], "Gather; it rejects the original too: no kernel for GridSample"),
    ],
)
def test_a_rejection_is_tried_on_the_original(rejected, words, builds, fake_runtime):
    fake_runtime("openvino", rejecting(*rejected), **{"run": None} if builds else {})
    assert words in gsrewrite.verify(MODEL, REWRITTEN, target="openvino").diagnosis


@pytest.mark.parametrize("target", ["generic", "openvino"])
def test_a_model_that_only_the_evaluator_loads_fails(target, fake_runtime, monkeypatch):
    fake_runtime("onnxruntime", rejecting("Tanh"))
    monkeypatch.setitem(RUNTIMES, "openvino", absent)
    result = gsrewrite.verify(MODEL, REWRITTEN, target=target)
    assert (result.passed, "no kernel for Tanh" in result.diagnosis) == (False, True)


def test_the_evaluator_may_compute_what_the_target_builds(fake_runtime):
    fake_runtime("openvino", run=None)
    fake_runtime("onnxruntime", rejecting("Tanh"))
    result = gsrewrite.verify(MODEL, REWRITTEN, target="openvino")
    assert (result.passed, result.comparisons[-1].ran) == (True, "onnx's reference evaluator")


def coarse(array):
    return array + np.float32(4e-3)


def test_float16_has_its_own_tolerance_and_a_tight_comparison_beside_it(fake_runtime):
    fake_runtime("openvino", noise=coarse, half=True)
    result = gsrewrite.verify(MODEL, REWRITTEN, target="openvino")
    assert (result.diagnosis, passed(result, "output")) == ("", [True, True])

    nodes = *MODEL.graph.node[:1], make_node("Mul", "sk", "t"), make_node("Tanh", "t", "y")
    slightly_wrong = gsrewrite.rewrite(model_at_20(*nodes, constants={"k": np.float32(1.005)}))
    result = gsrewrite.verify(MODEL, slightly_wrong, target="openvino")
    assert passed(result, "output") == [False, True]

    fake_runtime("openvino", noise=coarse)
    assert passed(gsrewrite.verify(MODEL, REWRITTEN, target="openvino"), "sampler") == [False]


def test_the_rounding_of_inputs_to_float16_is_not_blamed_on_the_rewrite(monkeypatch):
    def load(job):
        session = RUNTIMES["onnxruntime"](job)

        def run(feeds):
            return session.run({name: np.float32(np.float16(x)) for name, x in feeds.items()})

        return replace(session, run=run, half=True)

    monkeypatch.setitem(RUNTIMES, "openvino", load)
    model = sampler_model(*sampler_inputs((1, 1, 2, 4000), (2, 300)))
    result = gsrewrite.verify(model, gsrewrite.rewrite(model), target="openvino")
    assert (result.diagnosis, result.notes) == ("", ())


def test_a_kept_sampler_is_accepted_and_the_rest_is_verified():
    def model(op):
        plugin = make_node("grid_sampler", ["x", "grid"], ["s"], "plugin", domain="mmdeploy")
        return model_at_20(plugin, make_node(op, "s", "y"))

    kept = gsrewrite.rewrite(model("Abs"), keep="plug*", rtol=1e-3)
    assert [node.op_type for node in kept.graph.node] == ["grid_sampler", "Abs"]
    assert "is still there" in gsrewrite.verify(model("Abs"), kept).diagnosis
    result = gsrewrite.verify(model("Abs"), kept, keep=["plug*"])
    assert (result.passed, result.comparisons[-1].ran[:12]) == (True, "ONNX Runtime")
    assert "does not take the samplers that were kept" in result.notes[0]
    assert not gsrewrite.verify(model("Relu"), kept, keep=["plug*"])
    assert not gsrewrite.verify(model("Abs"), kept, keep=["plug*"], require_runtime=True)


@pytest.mark.parametrize("keep", [3, [None], [b"name"]])
def test_keep_takes_only_names(keep):
    with pytest.raises(gsrewrite.InputError, match="list of globs"):
        gsrewrite.check(MODEL, keep=keep)


def test_a_sampler_on_the_cpu_is_a_note_for_a_target_that_prefers_it(fake_runtime, monkeypatch):
    fake_runtime("cuda")
    model = sampler_model(X.astype(np.float16), GRID.astype(np.float16))
    assert "is still there" in gsrewrite.verify(model, model, target="cuda").diagnosis
    monkeypatch.setitem(TARGETS, "cuda", replace(TARGETS["cuda"], prefers_native=True))
    result = gsrewrite.verify(model, model, target="cuda")
    assert (result.passed, "is still there" in result.notes[0]) == (True, True)
    assert not gsrewrite.verify(model, model, target="cuda", require_runtime=True)


def test_an_opset_that_a_target_lowers_unasked_is_written_and_verified(monkeypatch, tmp_path):
    def lowering(model, options, *rest, rewrite=pipeline.rewrite):
        return rewrite(model, replace(options, opset=13), *rest)

    monkeypatch.setattr(pipeline, "rewrite", lowering)
    onnx.save(unary("Relu", [3]), path := tmp_path / "model.onnx")
    assert gsrewrite.rewrite_file(path, path).verification.passed
    assert onnx.load(path).opset_import[0].version == 13
