"""Choosing among candidates, on a runtime whose clock the test controls."""

import numpy as np
import pytest

from gsrewrite.files.read import Source
from gsrewrite.runtimes.adapter import Session
from gsrewrite.runtimes.runner import Runner
from gsrewrite.tuning.race import Candidate, choose, race
from tests.support.models import unary


@pytest.mark.parametrize(
    ("times", "nodes", "expected"),
    [
        ([[10] * 5, [5] * 5], [1, 100], 1),
        ([[10.2] * 5, [10] * 5], [1, 100], 0),  # a tie goes to the simpler
        ([[10] * 5, [10.2] * 5], [100, 1], 1),
        ([[10.5] * 5, [10] * 5], [1, 100], 1),  # beyond the noise of steady runs
        ([[10.5] * 5, [8, 9, 10, 11, 12]], [1, 100], 0),  # but within that of these
        ([[11] * 5, [2, 5, 10, 15, 20]], [1, 100], 1),  # no noise excuses a tenth
        ([[10] * 5, [5, 5, 5, 5, 500]], [1, 100], 1),  # one slow run decides nothing
    ],
)
def test_the_simpler_stays_unless_it_loses_beyond_the_noise(times, nodes, expected):
    assert choose(times, nodes) == expected


def test_the_fastest_must_also_load_be_right_be_allowed_and_stay_on_the_device():
    x, now = np.ones(2, np.float32), [0.0]
    behaviours = {  # milliseconds, result, operators on the CPU
        "rejected": None,
        "wrong": (1, -x, ()),
        "forbidden": (2, x, ()),
        "falls back": (3, x, ("Gather",)),
        "slow": (9, x, ()),
        "good": (4, x, ()),
    }
    loads = iter(behaviours.values())

    def load(_job):
        if (behaviour := next(loads)) is None:
            raise RuntimeError("no kernel")
        cost, result, on_cpu = behaviour

        def run(_feeds):
            now[0] += cost / 1000
            return [result]

        return Session("fake", run, on_cpu, clock=lambda: now[0])

    source = Source(unary("Relu", [2]))
    candidates = [Candidate(n, 1, source, "no" if n == "forbidden" else "") for n in behaviours]

    def fault(outputs):
        (result,) = outputs.values()
        return "negative" if result.min() < 0 else ""

    trials = race(Runner(load, Session("fake", None)), candidates, {"x": x}, 0, fault)
    assert [trial.method for trial in trials if trial.chosen] == ["good"]
    assert [trial.milliseconds for trial in trials] == pytest.approx([None, None, 2, 3, 9, 4])
    reasons = ["no kernel", "it is wrong: negative", "no", "it leaves Gather on the CPU", "", ""]
    assert [trial.reason for trial in trials] == reasons
