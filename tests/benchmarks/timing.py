"""Time contenders side by side in one process, after checking that they agree."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from gsrewrite import runtimes
from gsrewrite.runtimes.adapter import Job

RUNTIMES = ("onnxruntime", "openvino", "cuda")


def load(model, runtime, threads=1):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        job = Job(path, {output.name: None for output in model.graph.output}, threads=threads)
        session = runtimes.RUNTIMES[runtime].load(job)
    if "fell back" in session.where:
        raise SystemExit("CUDA is not available, and a CPU's time would mislead")
    return session


def race(models, feeds, runtime, threads=1, seconds=2.0):
    """Median milliseconds by name. "native" is left out if the runtime rejects it."""
    sessions = {}
    for name, model in models.items():
        try:
            sessions[name] = load(model, runtime, threads)
        except Exception:
            if name != "native":
                raise
    first, *others = (session.run(feeds)[0] for session in sessions.values())
    for other in others:  # a few nearest ties may fall the other way
        assert np.mean(np.abs(other - first) > 5e-3) < 1e-3
    laps, deadline = {name: [] for name in sessions}, time.perf_counter() + seconds
    while len(laps["gsrewrite"]) < 7 or time.perf_counter() < deadline:
        for name, session in sessions.items():
            if threads > 1:
                time.sleep(0.05)  # until the last session's idle threads stop spinning
            start = time.perf_counter()
            session.run(feeds)
            laps[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(own) for name, own in laps.items()}


def ratio(times, top, bottom):
    return times[top] / times[bottom] if top in times and bottom in times else None


def mean(ratios):
    return statistics.geometric_mean([each for each in ratios if each is not None])


def print_table(header, rows):
    def cell(value):
        return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)

    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
    print()
