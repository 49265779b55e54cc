"""Time models side by side, after checking their outputs.

A time is the least CPU time of several turns, on which other processes have little effect.
"""

import functools
import math
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from gsrewrite.runtimes.runner import job_for
from tests.conformance import environments, trials
from tests.support.models import unary

IN_PROCESS = ("onnxruntime", "openvino", "opencv", "tract", "tensorrt-rtx")
RUNTIMES = (*IN_PROCESS, "mnn", "tflite")  # these two run in a worker, and by the wall clock
LEAST_TURNS = 3


@dataclass
class Timing:
    load: float = math.nan  # seconds
    run: float = math.nan  # milliseconds
    fault: str = ""  # why there is no time


@contextmanager
def loaded(model, feeds, runtime, threads=1):
    """Gives the session, and the seconds that it took to load."""
    with ExitStack() as stack:
        if runtime in IN_PROCESS:
            load, clock = warmed_up(runtime), time.process_time
        else:
            worker = environments.start(runtime)
            stack.callback(worker.close)
            trials.identify(worker)  # so that its start is not counted
            worker.deadline = None
            load, clock = worker.load, time.perf_counter
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
        onnx.save(model, path)
        job = job_for(path, [feeds], threads)
        start = clock()
        session = load(job)
        yield session, clock() - start


@functools.cache
def warmed_up(runtime):
    """The runtime's adapter, after a first load has paid for its imports."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(unary("Relu", (1, 8, 2, 2), opset=13), path := Path(folder, "model.onnx"))
        environments.ADAPTERS[runtime](job_for(path, threads=1))
    return environments.ADAPTERS[runtime]


def race(models, feeds, expected, runtime, threads=1, seconds=1.0):
    """A Timing for each model. They take turns for `seconds`, and at least three times."""
    timings, sessions = {name: Timing() for name in models}, {}
    with ExitStack() as stack:
        for name, model in models.items():
            try:
                session, load = stack.enter_context(loaded(model, feeds, runtime, threads))
                if session.run:
                    _check(session.run(feeds), expected())
                    sessions[name] = session
                timings[name].load = load
            except Exception as error:  # each runtime raises its own
                timings[name].fault = " ".join(str(error).split())[:200]
        turns, end = 0, time.perf_counter() + seconds
        while sessions and (turns < LEAST_TURNS or time.perf_counter() < end):
            turns += 1
            for name, session in sessions.items():
                taken = _milliseconds(session, feeds, runtime, threads)
                timings[name].run = float(np.fmin(timings[name].run, taken))
    return timings


def _check(outputs, expected):
    for got, want in zip(outputs, expected, strict=True):
        share = 1 - np.isclose(got.reshape(want.shape), want, rtol=0, atol=5e-3).mean()
        if share > 1e-3:  # a few nearest ties may fall the other way
            raise ValueError(f"{share:.1%} of the values are wrong")


def _milliseconds(session, feeds, runtime, threads):
    clock = time.process_time if threads == 1 and runtime in IN_PROCESS else session.clock
    if threads > 1:
        time.sleep(0.05)  # until the last session's idle threads stop spinning
    start = clock()
    session.run(feeds)
    return 1000 * (clock() - start)
