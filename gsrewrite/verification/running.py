"""Load and run a model on a runtime. Whatever a runtime raises becomes a Refusal in its words."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import GraphProto, helper

from gsrewrite.errors import Refusal
from gsrewrite.files.read import Source
from gsrewrite.files.write import writing
from gsrewrite.model import walk
from gsrewrite.model.tensors import BFLOAT16, FLOAT32
from gsrewrite.runtimes import RUNTIMES
from gsrewrite.runtimes.adapter import Job, Session, Unavailable
from gsrewrite.verification import evaluator
from gsrewrite.verification.request import Values

_LONGEST_ERROR = 800


@dataclass(frozen=True, eq=False)
class Engine:
    """A runtime that is here, and how it took a trivial model."""

    load: Callable[[Job], Session]
    about: Session  # without its model
    runs: bool = True  # or else it only builds

    @property
    def title(self) -> str:
        return self.about.where.partition(" built ")[0]


@dataclass(frozen=True)
class Loaded:
    session: Session
    graph: GraphProto

    def __call__(self, feeds: Values) -> Values:
        if self.session.run is None:
            raise Refusal(self.session.where)
        taken = {info.name: feeds[info.name] for info in self.graph.input if info.name in feeds}
        with _in_its_words():
            return dict(zip(walk.output_names(self.graph), self.session.run(taken), strict=True))


def find(runtime: str) -> Engine:
    """Raises Unavailable, which says what to install."""
    if runtime not in RUNTIMES:
        raise Unavailable(f"gsrewrite cannot drive {runtime}")
    x, y = (helper.make_tensor_value_info(name, FLOAT32, [1, 1, 2, 2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "trivial", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    load, feeds = RUNTIMES[runtime].load, {"x": np.zeros((1, 1, 2, 2), np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
        try:
            session = load(Job(path, {"y": 4}, [feeds]))
        except Unavailable:
            raise
        except Exception:  # it is here, and will say again what is wrong with it
            return Engine(load, Session(runtime, None))
    return Engine(load, replace(session, run=None), session.run is not None)


def reference(assume_rank: int | None) -> Engine:
    about = Session("onnx's reference evaluator", None)
    return Engine(lambda job: replace(about, run=evaluator.load(job.path, assume_rank)), about)


@contextmanager
def loaded(engine: Engine, source: Source, samples: Sequence[Values]) -> Iterator[Loaded]:
    """`samples` are the inputs to come. Those that the model lacks are left out."""
    graph, names = source.model.graph, walk.names(source.model.graph.input)
    kinds = {output.name: output.type.tensor_type for output in graph.output}
    ranks = {name: len(k.shape.dim) if k.HasField("shape") else None for name, k in kinds.items()}
    taken = [{name: feeds[name] for name in names if name in feeds} for feeds in samples]
    with _on_disk(_with_plain_ends(source)) as path:
        with _in_its_words():
            session = engine.load(Job(path, ranks, taken))
        yield Loaded(session, graph)


def run(engine: Engine, source: Source, feeds: Values) -> Values:
    with loaded(engine, source, [feeds]) as model:
        return detached(model(feeds))


def detached(results: Values) -> Values:
    """An array from a runtime can keep all of that runtime's working memory alive."""
    return deepcopy(results)


def milliseconds(models: Sequence[Loaded], feeds: Values) -> list[float]:
    """Medians of interleaved runs: five at least, and more for about a second."""
    laps: list[list[float]] = [[] for _ in models]
    deadline = time.perf_counter() + 1
    while len(laps[0]) < 5 or (time.perf_counter() < deadline and len(laps[0]) < 1000):
        for model, times in zip(models, laps):
            start = model.session.clock()
            model(feeds)
            times.append(1000 * (model.session.clock() - start))
    return list(map(statistics.median, laps))


@contextmanager
def _in_its_words() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each runtime has its own
        raise Refusal(_one_line(error)) from None


def _one_line(error: Exception) -> str:
    """Some runtimes put the cause first, and others last."""
    text, half = " ".join(str(error).split()) or type(error).__name__, _LONGEST_ERROR // 2
    return text if len(text) <= _LONGEST_ERROR else f"{text[:half]} ... {text[-half:]}"


@contextmanager
def _on_disk(source: Source) -> Iterator[Path]:
    """A file that any runtime opens."""
    if source.path and source.path.suffix == ".onnx" and not source.has_links:
        yield source.path
        return
    with tempfile.TemporaryDirectory() as folder:
        with writing(source.copy(), path := Path(folder, "model.onnx")):
            pass  # which moves it into place
        yield path


def _with_plain_ends(source: Source) -> Source:
    """Runtimes neither take nor give bfloat16 arrays, so those ends become float32 and a Cast."""

    def brains(graph: GraphProto) -> set[str]:
        ends, stored = (*graph.input, *graph.output), {t.name for t in graph.initializer}
        return {end.name for end in ends if end.type.tensor_type.elem_type == BFLOAT16} - stored

    if not (names := brains(source.model.graph)):
        return source
    copy = replace(source.copy(), path=None)
    graph, unique = copy.model.graph, walk.namer(copy.model)
    inner, fed = {name: unique(name) for name in sorted(names)}, walk.names(graph.input)
    for body in walk.bodies(graph):
        for node in body.node:
            node.input[:] = [inner.get(name, name) for name in node.input]
            node.output[:] = [inner.get(name, name) for name in node.output]
        for info in (*body.value_info, *(() if body is graph else body.output)):
            info.name = inner.get(info.name, info.name)
    for name, brain in inner.items():
        if name in fed:
            graph.node.insert(0, helper.make_node("Cast", [name], [brain], to=BFLOAT16))
        else:
            graph.node.append(helper.make_node("Cast", [brain], [name], to=FLOAT32))
    for end in (*graph.input, *graph.output):
        if end.name in inner:
            end.type.tensor_type.elem_type = FLOAT32
    return copy
