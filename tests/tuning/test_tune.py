"""--tune from end to end. The models really run, but the test says how long they take."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import gsrewrite
from gsrewrite.model import walk
from gsrewrite.runtimes import runner
from gsrewrite.runtimes.adapter import Session, Unavailable
from gsrewrite.tuning import models, race, regions
from tests.support import FIXTURES, pyramids
from tests.support.commands import invoke
from tests.support.models import OPTIONS, model_of, op_types, sampler, sampler_inputs, sampler_model
from tests.support.optional import need
from tests.support.scopes import call, function

X, GRID = sampler_inputs()
FEEDS = {"x": X, "grid": GRID}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    need("onnxruntime")
    monkeypatch.setattr(regions, "_SECONDS", 0)
    monkeypatch.setattr(models, "_SECONDS", 0)


@pytest.fixture
def costs(monkeypatch):
    """Call it with a function from a model to its milliseconds."""

    def install(cost):
        real = runner.RUNTIMES["onnxruntime"]

        def load(job):
            return replace(real(job), version=cost(onnx.load(job.path)))

        monkeypatch.setitem(runner.RUNTIMES, "onnxruntime", load)
        monkeypatch.setattr(race, "laps", lambda sessions, *_: [[x.version] * 5 for x in sessions])

    return install


def count(model, op_type):
    return sum(node.op_type == op_type for node in walk.nodes(model))


def tuned(tmp_path, model, **options):
    onnx.save(model, source := tmp_path / "in.onnx")
    report = gsrewrite.rewrite_file(source, tmp_path / "out.onnx", tune=True, **options)
    assert report.verification.passed
    return report, onnx.load(tmp_path / "out.onnx")


def test_the_command_prints_and_reports_real_times(tmp_path):
    words = [FIXTURES / "volume_warp.onnx", tmp_path / "out.onnx", "--target", "onnxruntime"]
    assert "--tune times both" in invoke(*words).stdout
    assert json.loads(invoke(*words, "--json").stdout)["tuning"] is None
    words += ["--tune", "--inputs", FIXTURES / "volume_warp.npz"]
    text = invoke(*words).stdout
    assert all(x in text for x in ("original nodes", "The whole model", "Latency", "PASSED"))
    assert "--keep-native" not in text

    tuning = json.loads(invoke(*words, "--json").stdout)["tuning"]
    (region,) = tuning["regions"]
    assert len(region["trials"]) > 5
    assert all(trial["milliseconds"] > 0 for trial in region["trials"])
    assert tuning["milliseconds_after"] <= 1.1 * min(x["milliseconds"] for x in tuning["models"])


def test_a_faster_original_stays_as_it_is(costs):
    costs(lambda model: len(model.graph.node))
    model = sampler_model(X, GRID)
    assert gsrewrite.rewrite(model, target="onnxruntime", tune=True, inputs=FEEDS) == model


def test_a_sampler_never_stays_on_a_target_that_lacks_it(costs, tmp_path):
    costs(lambda model: len(model.graph.node))
    report, result = tuned(tmp_path, sampler_model(X, GRID), inputs=FEEDS)
    assert "GridSample" not in op_types(result)
    assert report.tuning.milliseconds_before == 1


@pytest.mark.parametrize(("mode", "padding", "aligned"), OPTIONS[::5])
def test_each_alternative_is_right_and_the_winner_is_written(
    costs, tmp_path, mode, padding, aligned
):
    costs(lambda model: 1000 - len(model.graph.node))
    model = sampler_model(X, GRID, mode, padding, aligned)
    report, result = tuned(tmp_path, model, inputs=FEEDS)
    assert not any(trial.reason for trial in report.tuning.regions[0].trials)
    assert "8 tiles" in report.samplers[0].method
    assert len(result.graph.node) > len(gsrewrite.rewrite(model).graph.node)


def test_the_default_returns_if_the_whole_model_loses(costs, tmp_path):
    costs(lambda x: 1000 - len(x.graph.node) if x.graph.name == "candidate" else len(x.graph.node))
    model = sampler_model(X, GRID)
    assert tuned(tmp_path, model, inputs=FEEDS)[1] == gsrewrite.rewrite(model)


def test_equal_regions_are_timed_once(costs, tmp_path):
    costs(lambda model: 1)
    model = model_of(sampler(y="a"), sampler(y="b"), onnx.helper.make_node("Add", "ab", "y"))
    assert [region.count for region in tuned(tmp_path, model)[0].tuning.regions] == [2]


def test_a_pyramid_is_timed_against_its_windows(costs, tmp_path):
    costs(lambda model: count(model, "Gather") + 10 * count(model, "GridSample"))
    model, feeds = pyramids.plain()
    report, _ = tuned(tmp_path, model, target="onnxruntime", inputs=feeds)
    assert all(each.method.startswith("pyramid") for each in report.samplers)


def test_a_sampler_in_a_function_is_timed_with_the_whole_model(costs, tmp_path):
    costs(lambda model: len(list(walk.nodes(model))))
    model = model_of(call("Warp"), functions=[function("Warp", [sampler()])])
    report, result = tuned(tmp_path, model, target="onnxruntime")
    assert result == model
    assert any("only as part of the whole model" in note for note in report.tuning.notes)


def test_a_dynamic_model_is_tuned_at_the_given_shapes_and_stays_dynamic(costs):
    costs(lambda model: 1000 - len(model.graph.node))
    model = sampler_model(X, GRID, dynamic=(0, 2, 3, "points"))
    result = gsrewrite.rewrite(model, tune=True, shapes={"x": X.shape, "grid": GRID.shape})
    x, grid = sampler_inputs((3, 3, 9, 4), (1, 1))
    assert gsrewrite.verify(model, result, inputs={"x": x, "grid": grid})


def absent(_job):
    raise Unavailable("openvino is not installed: pip install openvino")


def session(run=lambda feeds: [], **facts):
    return lambda _job: Session("the runtime", run, **facts)


@pytest.mark.parametrize(
    ("adapter", "words"),
    [
        (absent, "pip install openvino"),
        (session(simulated=True), "say nothing about the device"),
        (session(run=None), "only builds engines"),
        (session(fell_back=True, device_error="pip install gpu"), "pip install gpu"),
        (session(), "cannot run the model"),
    ],
)
def test_without_a_real_runtime_it_exits_with_2(monkeypatch, tmp_path, adapter, words):
    monkeypatch.setitem(runner.RUNTIMES, "openvino", adapter)
    out = tmp_path / "out.onnx"
    result = invoke(FIXTURES / "volume_warp.onnx", out, "--target", "openvino", "--tune")
    assert (result.exit_code, out.exists()) == (2, False)
    assert words in result.output


@pytest.mark.parametrize(
    ("options", "words"),
    [({"without": ["Floor"]}, "no runtime"), ({"inputs": np.ones(3)}, "dicts of arrays")],
)
def test_wrong_usage(options, words):
    with pytest.raises(gsrewrite.InputError, match=words):
        gsrewrite.rewrite(sampler_model(X, GRID), tune=True, **options)
