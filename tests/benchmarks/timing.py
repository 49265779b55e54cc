"""Time contenders side by side in one process, after checking that they agree."""

import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import onnx

from gsrewrite import runtimes
from gsrewrite.runtimes.adapter import Job
from tests.conformance import environments, trials
from tests.support import all_nodes, op_types

SAMPLERS = {"GridSample", "DeformConv", "RoiAlign"}
IN_PROCESS = ("onnxruntime", "openvino", "cuda")
RUNTIMES = (*IN_PROCESS, "opencv", "tract", "mnn", "tflite", "tensorrt-rtx")


@contextmanager
def loader(runtime, threads=1):
    """Gives load(model, feeds) -> (session, seconds). Its sessions live as long as it does."""
    with ExitStack() as stack:

        def load(model, feeds):
            adapter = runtimes.RUNTIMES[runtime] if runtime in IN_PROCESS else None
            if adapter is None:
                adapter = environments.start(runtime)
                stack.callback(adapter.close)
                trials.identify(adapter)  # so that its start is not counted
                adapter.deadline = None
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            onnx.save(model, path)
            outputs = {output.name: None for output in model.graph.output}
            start = time.perf_counter()
            session = adapter.load(Job(path, outputs, [feeds], threads))
            if session.fell_back:
                raise SystemExit("CUDA is not available, and a CPU's time would mislead")
            return session, time.perf_counter() - start

        yield load


def race(models, feeds, runtime, threads=1, seconds=2.0):
    """Median milliseconds by name. A peer is left out if the runtime rejects it."""
    with loader(runtime, threads) as load:
        sessions, results = {}, []
        for name, model in models.items():
            try:
                session, _ = load(model, feeds)
                results.append(session.run(feeds)[0].copy())
                sessions[name] = session
            except Exception:
                if name == "gsrewrite":
                    raise
        for other in results[1:]:  # a few nearest ties may fall the other way
            assert np.mean(np.abs(other - results[0]) > 5e-3) < 1e-3
        laps, deadline = {name: [] for name in sessions}, time.perf_counter() + seconds
        while len(laps["gsrewrite"]) < 7 or time.perf_counter() < deadline:
            for name, session in sessions.items():
                if threads > 1:
                    time.sleep(0.05)  # until the last session's idle threads stop spinning
                start = session.clock()
                session.run(feeds)
                laps[name].append(1000 * (session.clock() - start))
    return {name: statistics.median(own) for name, own in laps.items()}


def seconds_to_load(model, feeds, runtime):
    """The least of three tries, or None if the runtime rejects a sampler that is left."""
    times = []
    for _ in range(3):
        with loader(runtime) as load:
            try:
                times.append(load(model, feeds)[1])
            except Exception:
                if op_types(model) & SAMPLERS:
                    return None
                raise
    return min(times)


def count_nodes(model):
    return sum(node.op_type != "Constant" for node in all_nodes(model))


def ratio(times, top, bottom):
    return times[top] / times[bottom] if top in times and bottom in times else None


def mean(ratios):
    known = [each for each in ratios if each is not None]
    return statistics.geometric_mean(known) if known else None


def cell(value):
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def print_table(header, rows):

    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
    print()
