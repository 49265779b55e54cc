"""One way to load, run and time a model on any runtime."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, helper

from gsrewrite import limits
from gsrewrite.errors import Refusal
from gsrewrite.files import weights
from gsrewrite.files.read import Source, open_model
from gsrewrite.files.write import writing
from gsrewrite.model import walk
from gsrewrite.model.tensors import BFLOAT16, FLOAT32
from gsrewrite.runtimes import ncnn, onnxruntime, opencv, openvino, rknn, tensorrt, tflite
from gsrewrite.runtimes.adapter import Adapter, Job, NodeInfo, Session, TimedOut, Unavailable
from gsrewrite.runtimes.worker import in_subprocess

Values = Mapping[str, Any]  # by name: arrays, or lists and dicts for ONNX's sequences and maps

IN_PROCESS: dict[str, Adapter] = {
    "onnxruntime": onnxruntime.load,
    "cuda": onnxruntime.load_cuda,
    "tensorrt": tensorrt.load,
    "tensorrt-rtx": tensorrt.load_rtx,
    "openvino": openvino.load,
}
# These can crash, hang, print, or write into the working folder.
SUBPROCESS: dict[str, Adapter] = {
    "webgpu": partial(onnxruntime.load, provider=onnxruntime.WEBGPU),
    "qnn": partial(onnxruntime.load, provider=onnxruntime.QNN),
    "opencv": opencv.load,
    "tflite": tflite.load,
    "rknn": rknn.load,
    "ncnn": ncnn.load,
}
RUNTIMES = IN_PROCESS | {name: in_subprocess(adapter) for name, adapter in SUBPROCESS.items()}

_LONGEST_ERROR = 800


@dataclass(frozen=True, eq=False)
class Runner:
    """An installed runtime. Its errors become a Refusal, or TimedOut if it was stopped."""

    adapter: Adapter
    info: Session  # of a trivial model: the runtime's name, version and precision
    runs: bool = True  # False if it only builds, as TensorRT does without a GPU

    @property
    def title(self) -> str:
        return self.info.where.partition(" built ")[0]

    @contextmanager
    def load(
        self, source: Source, samples: Sequence[Values] = (), threads: int = 0
    ) -> Iterator[Session]:
        """`samples` are the inputs to come. Feeds that the model has no input for are ignored."""
        names = walk.names(source.model.graph.input)

        def fed(feeds: Values) -> Values:
            return {name: feeds[name] for name in names if name in feeds}

        with _on_disk(source := _with_float32_ends(source)) as path:
            job = job_for(path, list(map(fed, samples)), threads, source)
            session = refusing(self.adapter)(replace(job, timeout=limits.RUNTIME_SECONDS))
            run, bind = session.run, session.bind
            if run is not None:
                session = replace(session, run=refusing(lambda feeds: run(fed(feeds))))
            if bind is not None:
                session = replace(session, bind=refusing(lambda x: refusing(bind(fed(x)))))
            yield session

    def run(self, source: Source, feeds: Values) -> Values:
        with self.load(source, [feeds]) as session:
            return outputs_of(session, source, feeds)


def find(name: str) -> Runner:
    """Raises Unavailable, which says what to install."""
    if name not in RUNTIMES:
        raise Unavailable(f"gsrewrite cannot drive {name}")
    x, y = (helper.make_tensor_value_info(end, FLOAT32, [1, 1, 2, 2]) for end in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "trivial", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    with _on_disk(Source(model)) as path:
        job = job_for(path, [{"x": np.zeros((1, 1, 2, 2), np.float32)}])
        try:
            session = RUNTIMES[name](replace(job, timeout=limits.RUNTIME_SECONDS))
        except Unavailable:
            raise
        except Exception:  # it is installed, and will repeat its error for a real model
            return Runner(RUNTIMES[name], Session(name, None))
    return Runner(RUNTIMES[name], session.unloaded(), session.run is not None)


def outputs_of(session: Session, source: Source, feeds: Values) -> Values:
    """The outputs by name. They are copies, since a runtime's array keeps its whole arena alive."""
    if session.run is None:
        raise Refusal(session.where)
    names = walk.output_names(source.model.graph)
    results = deepcopy(session.run(feeds))
    if len(results) != len(names):
        raise Refusal(f"{session.where} gives {len(results)} outputs, not {len(names)}")
    return dict(zip(names, results))


def laps(sessions: Sequence[Session], feeds: Values, seconds: float = 1) -> list[list[float]]:
    """Each session's milliseconds per run, with the data on the device.

    The sessions take turns. After one run to warm up, each gets five runs at least.
    """
    steps = [session.bound(feeds) for session in sessions]
    for step in steps:
        step()
    times: list[list[float]] = [[] for _ in sessions]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < 5 or (time.perf_counter() < deadline and len(times[0]) < 1000):
        for session, step, own in zip(sessions, steps, times):
            start = session.clock()
            step()
            own.append(1000 * (session.clock() - start))
    return times


def milliseconds(sessions: Sequence[Session], feeds: Values, seconds: float = 1) -> list[float]:
    return list(map(statistics.median, laps(sessions, feeds, seconds)))


def job_for(
    path: Path, samples: Sequence[Values] = (), threads: int = 0, source: Source | None = None
) -> Job:
    """Describe a file to an adapter. `source` is its model, if that has been read already."""
    if source is None or (source.path != path and source.files):  # a copy renames its weight file
        source = open_model(path)
    graph = source.model.graph
    constants = {tensor.name for tensor in graph.initializer}
    kinds = {output.name: output.type.tensor_type for output in graph.output}
    external = filter(weights.is_external, weights.stored_tensors(source.model))
    return Job(
        path,
        {name: len(k.shape.dim) if k.HasField("shape") else None for name, k in kinds.items()},
        samples,
        threads,
        inputs=[name for name in walk.names(graph.input) if name not in constants],
        nodes=list(_nodes(graph, set())),
        data_files=sorted(set(map(weights.location, external))),
    )


def _nodes(graph: GraphProto, outer_sizes: set[str]) -> Iterator[NodeInfo]:
    sizes = {"", *outer_sizes, *(tensor.name for tensor in graph.initializer)}
    for node in graph.node:
        bodies = [body for _, body in walk.subgraphs(node)]
        sizes_only = not bodies and sizes.issuperset(node.input)
        if sizes_only or node.op_type in ("Shape", "Size"):
            sizes.update(node.output)
        mode = "".join(a.s.decode(errors="replace") for a in node.attribute if a.name == "mode")
        yield NodeInfo(node.op_type, node.name, list(node.output), mode, sizes_only)
        for body in bodies:
            yield from _nodes(body, sizes)


def refusing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function of a runtime, so that its errors become a Refusal of one line."""

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except TimedOut:
            raise
        except Exception as error:  # each runtime has its own classes
            text = " ".join(str(error).split()) or type(error).__name__
            if len(text) > _LONGEST_ERROR:  # some runtimes put the cause first, and others last
                text = f"{text[: _LONGEST_ERROR // 2]} ... {text[-_LONGEST_ERROR // 2 :]}"
            raise Refusal(text) from None

    return call


@contextmanager
def _on_disk(source: Source) -> Iterator[Path]:
    """A file that any runtime opens."""
    if source.path and source.path.suffix == ".onnx" and not source.has_links:
        yield source.path
        return
    with tempfile.TemporaryDirectory() as folder:
        with writing(source.copy(), path := Path(folder, "model.onnx")):
            pass  # leaving the block moves the file into place
        yield path


def _with_float32_ends(source: Source) -> Source:
    """Runtimes neither take nor give bfloat16 arrays, so those ends become float32 and a Cast."""
    graph = source.model.graph
    ends = (*graph.input, *graph.output)
    names = {end.name for end in ends if end.type.tensor_type.elem_type == BFLOAT16}
    names -= {tensor.name for tensor in graph.initializer}
    if not names:
        return source
    copy = replace(source.copy(), path=None)
    graph, unique = copy.model.graph, walk.namer(copy.model)
    inner = {name: unique(name) for name in sorted(names)}
    for body in walk.bodies(graph):
        for node in body.node:
            node.input[:] = [inner.get(name, name) for name in node.input]
            node.output[:] = [inner.get(name, name) for name in node.output]
        for info in (*body.value_info, *(() if body is graph else body.output)):
            info.name = inner.get(info.name, info.name)
    for name, narrow in inner.items():
        if name in walk.names(graph.input):
            graph.node.insert(0, helper.make_node("Cast", [name], [narrow], to=BFLOAT16))
        else:
            graph.node.append(helper.make_node("Cast", [narrow], [name], to=FLOAT32))
    for end in (*graph.input, *graph.output):
        if end.name in inner:
            end.type.tensor_type.elem_type = FLOAT32
    return copy
