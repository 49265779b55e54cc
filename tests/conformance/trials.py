"""Try models on a runtime. One process of it serves all calls.

from tests.conformance.trials import attempt, attempt_all

trial = attempt(model, {"x": x, "grid": grid}, "rknn")
print(trial.error, trial.on_cpu, trial.seconds, trial.outputs[0].shape)
"""

import functools
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from gsrewrite.runtimes.adapter import Session, Unavailable
from gsrewrite.runtimes.runner import job_for
from tests.conformance import environments
from tests.conformance.runtimes import find_runtime
from tests.support.models import unary

SECONDS_PER_MODEL = 180
worker_of = functools.cache(environments.start)


@dataclass
class Trial:
    session: Session | None = None  # None if the model does not load
    runs: list = field(default_factory=list)  # the outputs, in order, for each set of inputs
    error: Exception | None = None
    seconds: float = 0.0  # to load
    log: str = ""  # what the runtime printed while it loaded

    @property
    def outputs(self):
        return self.runs[0] if self.runs else None

    @property
    def on_cpu(self):
        return self.session.on_cpu if self.session else ()


def attempt(model, feeds, name, limit=SECONDS_PER_MODEL):
    """`feeds` is one set of inputs, or a list of them. `name` is NAME or NAME@VERSION."""
    return attempt_with(worker_of(name), model, feeds, limit, not find_runtime(name).stand_ins)


def attempt_all(models, feeds, name, limit=SECONDS_PER_MODEL):
    """Several models that take the same inputs."""
    return [attempt(model, feeds, name, limit) for model in models]


def attempt_with(worker, model, feeds, limit=SECONDS_PER_MODEL, compute=True):
    samples, trial = [feeds] if isinstance(feeds, Mapping) else feeds, Trial()
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        worker.deadline, start = time.monotonic() + limit, time.perf_counter()
        try:
            try:
                trial.session = worker.load(job_for(path, samples, threads=1))
            finally:
                trial.seconds, trial.log = time.perf_counter() - start, worker.log
            if trial.session.fell_back:
                raise Unavailable(trial.session.where)
            if compute and trial.session.run:
                trial.runs = [trial.session.run(each) for each in samples]
        except RuntimeError as error:
            trial.error = error
    return trial


def identify(worker, limit=SECONDS_PER_MODEL):
    """The session of a trivial model, which says what runs and in which version."""
    x = np.zeros((1, 8, 2, 2), np.float32)
    trial = attempt_with(worker, unary("Relu", x.shape, opset=11), {"x": x}, limit, compute=False)
    if trial.error:
        raise Unavailable(f"it cannot load a lone Relu: {trial.error}")
    return trial.session
