"""The runtimes that a model can be tried on. Each is imported only when it is used."""

import importlib
import io
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gsrewrite.errors import Refusal
from gsrewrite.files.read import open_model
from gsrewrite.model.tensors import Array
from gsrewrite.verification import evaluator

T = TypeVar("T")
Feeds = Mapping[str, Array]

_OPENCV_READS = """
import sys, cv2, numpy
cv2.dnn.readNetFromONNX(numpy.frombuffer(sys.stdin.buffer.read(), numpy.uint8))
"""


@dataclass(frozen=True)
class Session:
    where: str  # what really runs
    run: Callable[[Feeds], list[Any]]  # gives the outputs in the graph's order


Loader = Callable[[Path], Session]


def installed(module: str) -> Any:
    """The module, or None."""
    try:
        return importlib.import_module(module)
    except Exception:  # a broken install raises anything
        return None


def reference(path: Path, assume_rank: int | None = None) -> Session:
    return Session("onnx's reference evaluator", evaluator.load(path, assume_rank))


def onnxruntime(path: Path, cuda: bool = False, threads: int = 0) -> Session:
    ort = importlib.import_module("onnxruntime")
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    providers: list[Any] = ["CPUExecutionProvider"]
    if cuda and "CUDAExecutionProvider" in ort.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0}))
    with redirect_stdout(io.StringIO()):  # it prints when it falls back
        session = ort.InferenceSession(str(path), options, providers=providers)
    session.disable_fallback()
    on_gpu = "CUDAExecutionProvider" in session.get_providers()
    device = "CUDA" if on_gpu else "CPU (fell back: CUDA is not available)" if cuda else "CPU"
    return Session(
        f"ONNX Runtime {ort.__version__}, {device}", lambda f: session.run(None, dict(f))
    )


def openvino(path: Path, threads: int = 0) -> Session:
    ov = importlib.import_module("openvino")
    # Left alone, it computes in bfloat16 on the CPUs that have it.
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = ov.Core().compile_model(str(path), "CPU", options).create_infer_request()
    where = f"OpenVINO {ov.__version__.split('-')[0]}, CPU"
    return Session(
        where, lambda feeds: list(request.infer(dict(feeds), share_inputs=True).values())
    )


def opencv(path: Path) -> Session:
    cv2, model = importlib.import_module("cv2"), open_model(path).load_weights()
    data, outputs = model.SerializeToString(), model.graph.output
    # Its reader crashes on some models, so another process goes first.
    with tempfile.TemporaryDirectory() as empty:  # `-c` imports from the working folder
        scout = subprocess.run(
            [sys.executable, "-c", _OPENCV_READS], input=data, capture_output=True, cwd=empty
        )
    if scout.returncode not in (0, 1):
        raise Refusal(f"OpenCV {cv2.__version__} crashes while it reads the model")
    net = cv2.dnn.readNetFromONNX(np.frombuffer(data, np.uint8))

    def run(feeds: Feeds) -> list[Any]:
        for name, array in feeds.items():
            net.setInput(array, name)
        arrays = net.forward([output.name for output in outputs])
        ranks = [len(output.type.tensor_type.shape.dim) for output in outputs]
        # It has no arrays of fewer than two axes.
        return [a.reshape([-1] * n if n < 2 else a.shape).copy() for a, n in zip(arrays, ranks)]

    return Session(f"OpenCV {cv2.__version__}, CPU", run)


# Each target's own runtime: the module that must be installed, and how to load a model.
_OWN: dict[str, tuple[str, Loader]] = {
    "onnxruntime": ("onnxruntime", onnxruntime),
    "cuda": ("onnxruntime", partial(onnxruntime, cuda=True)),
    "openvino": ("openvino", openvino),
    "opencv": ("cv2", opencv),
}


def own(target: str) -> list[Loader]:
    """The target's own runtime, if it can be run here."""
    return [_OWN[target][1]] if target in _OWN and installed(_OWN[target][0]) else []


def portable(assume_rank: int | None) -> list[Loader]:
    """What stands in for any target, best first."""
    return [*own("onnxruntime"), partial(reference, assume_rank=assume_rank)]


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
            session.run(feeds)
            times.append(1000 * (time.perf_counter() - start))
    return list(map(statistics.median, laps))


def build_engine(path: Path, samples: list[Feeds]) -> str:
    """Build a TensorRT engine that takes these inputs, and say what happened. Raise if rejected."""
    for module in ("tensorrt", "tensorrt_rtx"):
        if (trt := installed(module)) is None:
            continue
        logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
        try:
            builder = trt.Builder(logger)
        except (RuntimeError, TypeError):  # the regular package needs a GPU
            continue
        batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
        network = builder.create_network(0 if batch is None else 1 << int(batch))
        parser, name = trt.OnnxParser(network, logger), f"{module} {trt.__version__}"
        if not parser.parse_from_file(str(path)):
            cause = parser.get_error(0).desc() if parser.num_errors else "no reason given"
            raise Refusal(f"{name} rejects the rewritten model: {cause}")
        config, profile = builder.create_builder_config(), builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            given = [feeds[tensor.name] for feeds in samples if tensor.name in feeds]
            if given and (tensor.is_shape_tensor or -1 in tensor.shape):
                sizes = np.array([x.ravel() if tensor.is_shape_tensor else x.shape for x in given])
                setter = profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape
                setter(tensor.name, *(s.tolist() for s in (sizes.min(0), sizes[0], sizes.max(0))))
        config.add_optimization_profile(profile)
        if builder.build_serialized_network(network, config) is None:
            raise Refusal(f"{name} parses the rewritten model, but cannot build an engine")
        return f"{name} built an engine, which was not run"
    return "no engine was built: neither tensorrt nor tensorrt_rtx is installed and usable"
