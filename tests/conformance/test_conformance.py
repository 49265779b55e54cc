"""The conformance suite on the runtimes of this environment. See docs/conformance.md."""

import sys
from dataclasses import replace

import numpy as np
import pytest

import gsrewrite
from tests.conformance import suite, table
from tests.conformance.browser import operators_on_cpu
from tests.conformance.judge import Result, compare, judge
from tests.conformance.runtimes import RUNTIMES
from tests.conformance.samplers import sampler_case
from tests.support import MODES, PADDINGS, need, op_types

MODULES = {
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
    "opencv": "cv2",
    "tract": "tract",
    "tensorrt": "tensorrt_rtx",
}
# Runtimes that compile each model try every n-th check here, and all in the full suite.
STRIDES = {"tensorrt": 11}


@pytest.mark.parametrize("name", MODULES)
def test_rewritten_models_pass(name):
    need(MODULES[name])
    runtime = RUNTIMES[name]
    selection = suite.checks(runtime)[:: STRIDES.get(name, 1)]
    outcomes = suite.run(runtime, sys.executable, selection, [runtime.target, "generic"])
    assert len(outcomes) >= len(selection) > 0
    assert [str(outcome) for outcome in outcomes if not outcome.result.passed] == []


@pytest.mark.parametrize("name", [name for name in MODULES if RUNTIMES[name].target != "generic"])
def test_a_node_that_is_kept_is_right(name):
    need(MODULES[name])
    outcomes = suite.run_kept(RUNTIMES[name], sys.executable)
    assert bool(outcomes) == (name != "opencv")
    assert [str(outcome) for outcome in outcomes if not outcome.result.passed] == []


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
    passed = [result.passed for result in judge(pairs, "onnxruntime", sys.executable)]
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
    assert all(ties.sum() >= 5 for ties in run.ties.values())
    assert np.isnan(run.feed["grid"]).any() and np.isinf(run.feed["grid"]).any()
    assert all(np.isnan(expected).mean() < 0.3 for expected in run.expected.values())


def test_nodes_on_the_cpu_are_read_from_the_browsers_log():
    lines = ["Node(s) placed on [WebGpuExecutionProvider]", "  Add (a)"]
    lines += ["Node(s) placed on [CPUExecutionProvider]", "  Round (b)"]
    log = [f"[V:onnxruntime:, VerifyEachNodeIsAssignedToAnEp] {line}" for line in lines]
    assert operators_on_cpu(log) == ["Round"]
    assert operators_on_cpu(log[:2]) == []
    with pytest.raises(RuntimeError):
        operators_on_cpu([])


def test_a_run_replaces_only_its_own_rows_of_the_table():
    page = table.PAGE.read_text("utf-8")
    outcomes = [suite.Outcome(next(suite.matrix()), "generic", Result("wrong"))]
    updated = table.update(page, "tract", "tract 0", outcomes)
    changed = set(updated.splitlines()) ^ set(page.splitlines())
    assert all(line.startswith("| `tract` |") for line in changed)
    assert "| `tract` | **W** | n/a |" in updated
