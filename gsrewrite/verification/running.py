"""Choose among the runtimes, and time them."""

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from gsrewrite.errors import Refusal
from gsrewrite.model.tensors import FLOAT32, Feeds
from gsrewrite.runtimes import RUNTIMES
from gsrewrite.runtimes.adapter import Job, Session, Unavailable
from gsrewrite.verification import evaluator

T = TypeVar("T")
Loader = Callable[[Job], Session]


def try_out(runtime: str | None) -> Session | None:
    """The runtime with a trivial model, or None if it is not here."""
    if runtime is None or runtime not in RUNTIMES:
        return None
    x, y = (helper.make_tensor_value_info(name, FLOAT32, [1, 1, 2, 2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "trivial", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
        try:
            return RUNTIMES[runtime].load(Job(path, {"y": 4}, [{"x": np.zeros((1, 1, 2, 2), "f")}]))
        except Unavailable:
            return None
        except Exception as error:  # it is here, and will say so again
            return Session(str(error), lambda feeds: [])


def own(runtime: str | None) -> list[Loader]:
    """The runtime, if it can run a model here."""
    session = try_out(runtime)
    return [RUNTIMES[runtime].load] if runtime and session and session.run else []


def portable(assume_rank: int | None) -> list[Loader]:
    """What stands in for any target, best first."""

    def reference(job: Job) -> Session:
        return Session("onnx's reference evaluator", evaluator.load(job.path, assume_rank))

    return [*own("onnxruntime"), reference]


def run(session: Session, feeds: Feeds) -> list[Any]:
    if session.run is None:
        raise Refusal(session.where)
    return session.run(feeds)


def first(loaders: Sequence[Loader], attempt: Callable[[Loader], T]) -> tuple[T, str]:
    """The result of the first runtime that gives one, and why those before it gave none."""
    causes: list[str] = []
    for load in loaders:
        try:
            return attempt(load), "; then ".join(causes)
        except Exception as error:  # each runtime has its own
            causes.append(" ".join(str(error).split())[:300] or type(error).__name__)
    raise Refusal("; then ".join(causes))


def milliseconds(sessions: Sequence[Session], feeds: Feeds) -> list[float]:
    """Medians of interleaved runs: five at least, and more for about a second."""
    laps: list[list[float]] = [[] for _ in sessions]
    deadline = time.perf_counter() + 1
    while len(laps[0]) < 5 or (time.perf_counter() < deadline and len(laps[0]) < 1000):
        for session, times in zip(sessions, laps):
            start = time.perf_counter()
            run(session, feeds)
            times.append(1000 * (time.perf_counter() - start))
    return list(map(statistics.median, laps))
