"""The conformance suite on the runtimes of this environment. See docs/conformance.md."""

from dataclasses import replace

import numpy as np
import pytest
from onnx.helper import make_node

import gsrewrite
from tests.conformance import suite, table, verdicts
from tests.conformance.bench import Bench
from tests.conformance.judge import Result, compare
from tests.conformance.runtimes import RUNTIMES, find_runtime
from tests.conformance.samplers import sampler_case
from tests.conformance.trials import attempt
from tests.support import MODES, PADDINGS, make_model, need, op_types, sampler_inputs, sampler_model
from tests.support.oracles import grid_sample

TRACT_REJECTS = ("Dynamic, Attention block, model 1, opset 17, generic: rejected",)


def slow(*cases):
    return [pytest.param(*case, marks=pytest.mark.slow) for case in cases]


def failures(name, every=1, targets=None, only=""):
    bench = Bench(name)
    selection = [check for check in suite.checks(bench.runtime) if only in str(check)][::every]
    outcomes = list(suite.run(bench, selection, targets or suite.targets_of(bench.runtime)))
    assert len(outcomes) >= len(selection) > 0
    return [str(outcome) for outcome in outcomes if not outcome.result.passed]


@pytest.mark.parametrize(
    ("name", "every"),
    [
        *[("onnxruntime", 5), ("openvino", 23), ("opencv", 7), ("tract", 23), ("tensorrt", 97)],
        *slow(("onnxruntime", 1), ("openvino", 1), ("opencv", 1), ("tract", 3), ("tensorrt", 19)),
    ],
)
def test_rewritten_models_pass(name, every):
    """Runtimes that take long to compile a model try every n-th check."""
    need(RUNTIMES[name].module)
    known = TRACT_REJECTS if name == "tract" else ()
    assert [each for each in failures(name, every) if not each.startswith(known)] == []


def test_tract_takes_an_attention_block_with_a_dynamic_batch():
    need("tract")
    assert failures("tract", only="Dynamic, Attention block") == []


@pytest.mark.slow
@pytest.mark.parametrize(("name", "every"), [("rknn", 7), ("qnn", 7), ("ncnn", 3), ("webgpu", 7)])
def test_a_sample_passes_on_a_device_or_its_simulator(name, every):
    assert failures(name, every, [RUNTIMES[name].target]) == []


@pytest.mark.slow
@pytest.mark.parametrize("only", ["Dynamic, Resampler", "Dynamic, RoiAlign"])
def test_masks_and_batch_indices_stay_on_webgpu(only):
    assert failures("webgpu", targets=["webgpu"], only=only) == []


@pytest.mark.slow
def test_a_single_column_of_a_volume_is_right_on_qualcomm():
    x, grid = sampler_inputs((1, 1, 4, 3, 4), (1, 4, 1))
    model = gsrewrite.rewrite(sampler_model(x, grid, padding="border", opset=20), target="qnn")
    (actual,) = attempt(model, {"x": x, "grid": grid}, "qnn").outputs
    np.testing.assert_allclose(actual, grid_sample(x, grid, "linear", "border", False), atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "only",
    ["Shared X", "Attention node, model 1", "Attention block", "few points, linear"],
)
def test_generic_is_right_on_rknn(only):
    """Its optimizer merges the Gathers of one table."""
    assert failures("rknn", targets=["generic"], only=only) == []


@pytest.mark.parametrize(
    ("name", "every"),
    [
        *[("onnxruntime", 1), ("openvino", 3), ("tensorrt-rtx", 3)],
        *slow(("onnxruntime@1.24", 1), ("cuda@1.23", 1), ("cuda", 1), ("tensorrt-rtx@1.7", 1)),
        *slow(("webgpu", 1), ("qnn", 1), ("rknn", 5), ("ncnn", 7)),
    ],
)
def test_the_verdicts_of_check_hold_both_ways(name, every):
    if module := find_runtime(name).module:
        need(module)
    findings = list(verdicts.hold(Bench(name), every=every))
    assert len({finding.verdict for finding in findings} - {"unproven"}) >= 2
    assert [str(finding) for finding in findings if finding.fault] == []


@pytest.mark.parametrize(
    ("verdict", "seen", "fault"),
    [
        ("runs", "ties", "false pass"),
        ("runs", "on CPU", "false pass"),
        ("wrong", "builds", "false alarm"),
        ("cpu", "placed", "false alarm"),
        ("cpu", "rejected", "wrong cause"),
        ("unproven", "right", ""),
    ],
)
def test_a_verdict_that_does_not_hold_is_named(verdict, seen, fault):
    assert verdicts.fault(verdict, Result(seen)) == fault


@pytest.mark.parametrize("mode", MODES)
def test_the_generic_target_keeps_nothing(mode):
    model = sampler_case(suite.SIZES[4][:1], mode, "zeros", 16).model
    assert "GridSample" not in op_types(gsrewrite.rewrite(model, keep_native=True))


def test_the_judge_tells_every_mode_and_padding_from_the_others():
    need("onnxruntime")
    kinds = [(mode, padding) for mode in MODES for padding in PADDINGS]
    cases = [sampler_case(suite.SIZES[4][:1], *kind, 20) for kind in kinds]
    models = [gsrewrite.rewrite(case.model) for case in cases]
    pairs = [replace(case, model=model) for case in cases for model in models]
    passed = [result.passed for result in map(Bench("onnxruntime").judge, pairs)]
    np.testing.assert_array_equal(np.reshape(passed, (9, 9)), np.eye(9))


@pytest.mark.parametrize(
    ("got", "verdict"),
    [
        ([1, 2, 7], "right"),
        ([1, 3, 7], "ties"),
        ([0, 2, 7], "wrong"),
        ([np.nan, 2, 7], "wrong"),
        ([1, 2], "wrong"),
    ],
)
def test_verdicts(got, verdict):
    assert compare(np.array(got), np.array([1, 2, np.nan]), [False, True, False]).verdict == verdict


@pytest.mark.parametrize("rank", suite.SIZES)
def test_the_grid_holds_ties_and_values_that_are_not_finite(rank):
    (run,) = sampler_case(suite.SIZES[rank][:1], "nearest", "zeros", 20).runs
    assert all((ties == 0).sum() >= 5 for ties in run.ties.values())
    assert np.isnan(run.feed["grid"]).any() and np.isinf(run.feed["grid"]).any()
    assert all(np.isnan(expected).mean() < 0.3 for expected in run.expected.values())


def test_a_run_replaces_only_its_own_rows_of_the_table():
    page = table.update(table.PAGE.read_text("utf-8"), "tract", "tract", [])
    outcomes = [suite.Outcome(next(suite.matrix()), "generic", Result("wrong"))]
    updated = table.update(page, "tract", "tract 0", outcomes)
    changed = set(updated.splitlines()) ^ set(page.splitlines())
    assert all(line.startswith("| `tract` |") for line in changed)
    assert "| `tract` | `generic` | **wrong**: 4-D linear zeros | the same |" in updated


def test_a_cell_of_the_table_names_whole_groups():
    def outcome(check):
        wrong = check.padding == "reflection" or check.family == "5-D cubic"
        return suite.Outcome(check, None, Result("wrong" if wrong else "right"))

    cell = table.summary([outcome(check) for check in suite.matrix() if not check.dynamic])
    assert cell == "**wrong**: reflection, 5-D cubic; otherwise right"


@pytest.mark.slow
@pytest.mark.parametrize("target", ["generic", "tensorrt", "openvino", "qnn"])
@pytest.mark.parametrize(
    ("shape", "points"), [((1, 1, 32, 100), (32, 100)), ((1, 3, 16, 1280), (16, 64))], ids=str
)
def test_in_float16_a_rewrite_is_at_most_twice_as_far_off_as_the_native_node(shape, points, target):
    """Qualcomm's emulator really computes in float16, and rounds the grid first."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, shape).astype(np.float32)
    grid = rng.uniform(-1, 1, (1, *points, 2)).astype(np.float32)
    native = sampler_model(x, grid, opset=16)

    def error(model):
        trial = attempt(model, {"x": x, "grid": grid}, "qnn")
        assert (trial.error, trial.on_cpu) == (None, ())
        return np.abs(trial.outputs[0] - grid_sample(x, grid, "linear", "zeros", False)).max()

    assert error(gsrewrite.rewrite(native, target=target)) <= 2 * error(native)


@pytest.mark.slow
def test_ncnn_gets_a_batch_of_grids_that_nodes_compute_from_constants():
    x, stored = sampler_inputs((2, 3, 8, 9), (12, 16))
    nodes = [make_node("Tanh", ["stored"], ["grid"]), make_node("GridSample", ["x", "grid"], ["y"])]
    outputs = {"y": (np.float32, (2, 3, 12, 16))}
    model = make_model(nodes, {"x": x}, outputs, constants={"stored": stored}, opset=16)
    assert gsrewrite.check(model, target="ncnn").samplers[0].native == "wrong"
    trial = attempt(gsrewrite.rewrite(model, target="ncnn"), {"x": x}, "ncnn")
    expected = grid_sample(x, np.tanh(stored), "linear", "zeros", False)
    np.testing.assert_allclose(trial.outputs[0], expected, 0, 1e-4)
