"""Judge what a runtime makes of a model."""

import re
from dataclasses import dataclass, field

import numpy as np
import onnx

from gsrewrite.runtimes.adapter import Crashed, Misread, TimedOut

TOLERANCE = 1e-4
HALF_TOLERANCE = 5e-3
HALF_STEP = 2**-10  # float16's relative precision


@dataclass(frozen=True, eq=False)
class Run:
    """Inputs, and the outputs to expect by name. An expected NaN accepts any value."""

    feed: dict
    expected: dict
    ties: dict = field(default_factory=dict)  # by output: each point's pixels from the nearest tie


@dataclass(frozen=True, eq=False)
class Case:
    """A static model has one run. A dynamic one has two, of different sizes."""

    model: onnx.ModelProto
    runs: list[Run]
    extent: int = 16  # the largest pixel position that matters
    tolerance: float = TOLERANCE
    half_tolerance: float = HALF_TOLERANCE


@dataclass(frozen=True)
class Result:
    verdict: str  # a key of table.WORDS or table.SUCCESSES, or "coarse"
    detail: str = ""

    @property
    def passed(self):
        return self.verdict in ("right", "coarse", "placed", "builds") or "allowed" in self.verdict

    def __str__(self):
        return f"{self.verdict} {self.detail}".strip()


def judge(case, trial, coarse=False):
    """With `coarse`, a float16 device may round the positions, and leave nodes to the CPU."""
    if trial.error:
        verdicts = {Crashed: "crashed", TimedOut: "crashed", Misread: "wrong"}
        return Result(verdicts.get(type(trial.error), "rejected"), _shortened(str(trial.error)))
    coarse = coarse and trial.session.half
    result = _values(case, trial, coarse) if trial.runs else None
    if result and not result.passed:
        return result
    if coarse:
        return Result("coarse")
    if trial.on_cpu:
        return Result("on CPU", ", ".join(trial.on_cpu))
    return result or Result("placed" if trial.session.run else "builds")


def _shortened(error):
    """Some runtimes put the cause first, and others last."""
    text = " ".join(re.sub(r"OpenCV\S* \S+ error: ", "", error).split())
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"


def _values(case, trial, coarse):
    # Neighbouring pixels differ by up to 2, and a position is rounded more than once.
    slack = 2 * HALF_STEP * case.extent if coarse else 0
    tolerance = max(case.tolerance, case.half_tolerance * trial.session.half) + slack
    result, names = Result("right"), [output.name for output in case.model.graph.output]
    for run, outputs in zip(case.runs, trial.runs, strict=True):
        for name, got in zip(names, outputs, strict=True):
            found = compare(got, run.expected[name], run.ties.get(name, 1) <= slack, tolerance)
            if found.verdict == "wrong":
                return Result("wrong", f"{name}: {found.detail}")
            result = found if result.passed and not coarse else result
    return result


def compare(got, want, ties=False, tolerance=TOLERANCE):
    if got.shape != want.shape:
        return Result("wrong", f"shape {got.shape}, not {want.shape}")
    errors = np.abs(got.astype(np.float64) - want)
    differs = ~(errors <= tolerance) & ~np.isnan(want)
    if not differs.any():
        return Result("right")
    detail = (
        f"{differs.sum()} of {differs.size} values differ, by up to {errors[differs].max():.2g}"
    )
    return Result("wrong" if (differs & ~np.asarray(ties)).any() else "ties", detail)
