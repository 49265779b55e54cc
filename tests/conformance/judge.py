"""Hand models to a runner in another process, and judge what comes back."""

import json
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

RUNNERS = Path(__file__).with_name("runners.py")
TOLERANCE = 1e-4
SECONDS_PER_BATCH = 3600


@dataclass(frozen=True, eq=False)
class Run:
    """Inputs, and the outputs to expect by name. An expected NaN accepts any value."""

    feed: dict
    expected: dict
    ties: dict = field(default_factory=dict)  # by output: the points midway between two pixels


@dataclass(frozen=True, eq=False)
class Case:
    """A static model has one run. A dynamic one has two, of different sizes."""

    model: onnx.ModelProto
    runs: list[Run]


class Result(NamedTuple):
    verdict: str  # right, builds, ties, wrong, on CPU, rejected, crashed or refused
    detail: str = ""

    @property
    def passed(self):
        return self.verdict in ("right", "builds")


def judge(cases, runner, python):
    """Run the cases under the given interpreter and return a result for each."""
    with tempfile.TemporaryDirectory() as folder:
        jobs = [Path(folder, f"{index:04}") for index in range(len(cases))]
        for job, case in zip(jobs, cases):
            _write(job, case)
        while waiting := _waiting(jobs):
            process = subprocess.run(
                [python, RUNNERS, runner, folder],
                cwd=folder,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=SECONDS_PER_BATCH,
            )
            if _waiting(jobs) == waiting:
                raise RuntimeError(f"the {runner} runner does not start:\n{process.stderr[-2000:]}")
        return [_read(job, case) for job, case in zip(jobs, cases)]


def compare(got, want, ties=False):
    if got.shape != want.shape:
        return Result("wrong", f"shape {got.shape}, not {want.shape}")
    differs = ~(np.abs(got - want) <= TOLERANCE) & ~np.isnan(want)
    if not differs.any():
        return Result("right")
    detail = f"{differs.sum()} of {differs.size} values differ"
    return Result("wrong" if (differs & ~np.asarray(ties)).any() else "ties", detail)


def _waiting(jobs):
    return [job for job in jobs if not (job / "result.json").exists()]


def _write(job, case):
    job.mkdir()
    onnx.save(case.model, job / "model.onnx")
    (job / "outputs.json").write_text(json.dumps([v.name for v in case.model.graph.output]))
    for index, run in enumerate(case.runs):
        np.savez(job / f"inputs-{index}.npz", **run.feed)


def _read(job, case):
    reported = Result(*json.loads((job / "result.json").read_text()))
    if reported.verdict not in ("ran", "on CPU"):
        return reported
    result = Result("right")
    for index, run in enumerate(case.runs):
        with np.load(job / f"outputs-{index}.npz") as outputs:
            for name, want in run.expected.items():
                found = compare(outputs[name], want, run.ties.get(name, False))
                if found.verdict == "wrong":
                    return Result("wrong", f"{name}: {found.detail}")
                result = found if result.passed else result
    # With dynamic shapes, arithmetic on sizes belongs on the CPU.
    return reported if reported.verdict == "on CPU" and len(case.runs) == 1 else result
