"""TensorRT and TensorRT-RTX. The latter builds an engine without a GPU, but cannot run it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gsrewrite.runtimes import onnxruntime
from gsrewrite.runtimes.adapter import Job, Misread, Session, Unavailable, require


def load(job: Job) -> Session:
    """Run the engine through ONNX Runtime's provider where that works. Otherwise only build it."""
    try:
        session = onnxruntime.load(job, onnxruntime.TENSORRT)
    except Unavailable as error:
        try:
            return replace(_build(job, ["tensorrt", "tensorrt_rtx"]), device_error=str(error))
        except Unavailable as other:
            raise Unavailable(f"{error}; {other}") from None
    if session.on_cpu:  # the provider hides why; on its own, TensorRT may reject the model
        with suppress(Unavailable):
            _build(job, ["tensorrt"])
    version = getattr(sys.modules.get("tensorrt"), "__version__", "")
    return replace(session, version=version if version.startswith("10.") else "")


def load_rtx(job: Job) -> Session:
    return _build(job, ["tensorrt_rtx"])


def _build(job: Job, modules: Sequence[str]) -> Session:
    for module in modules:
        try:
            trt = require(module, module)
            logger = _logger(trt)
            builder = trt.Builder(logger)
        except Exception:  # the regular package needs a GPU
            continue
        name = f"{module} {trt.__version__}"
        if hasattr(trt, "init_libnvinfer_plugins"):
            trt.init_libnvinfer_plugins(logger, "")
        batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
        network = builder.create_network(0 if batch is None else 1 << int(batch))
        parser = trt.OnnxParser(network, logger)
        if not parser.parse_from_file(str(job.path)):
            causes = [_cause(parser.get_error(index)) for index in range(parser.num_errors)]
            raise RuntimeError(f"{name} rejects the model: {'; '.join(causes or logger.errors)}")
        if misread := _misread_mode(trt, network, job):
            raise Misread(f"{name} {misread}")
        config = builder.create_builder_config()
        config.add_optimization_profile(_profile(builder, network, job))
        if builder.build_serialized_network(network, config) is None:
            raise RuntimeError(f"{name} cannot build an engine: {'; '.join(logger.errors)}")
        return Session(f"{name} built an engine, which was not run", None, version=trt.__version__)
    raise Unavailable("no engine was built: pip install tensorrt-rtx, which needs no GPU")


_loggers: dict[str, Any] = {}


def _logger(trt: Any) -> Any:
    """It collects the errors. TensorRT keeps the first that it is given, so there is only one."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        errors: list[str]

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors.append(message)

    logger = _loggers.setdefault(trt.__name__, Logger())
    logger.errors = []
    return logger


def _cause(error: Any) -> str:
    operator = error.node_operator() if hasattr(error, "node_operator") else ""
    return f"{operator}: {error.desc()}" if operator else str(error.desc())


def _misread_mode(trt: Any, network: Any, job: Job) -> str | None:
    """Some versions take a mode name that they do not know for nearest, without a word."""
    layers = {layer.name: layer for layer in network if layer.type.name == "GRID_SAMPLE"}
    for node in job.nodes:
        name = node.name or f"node_of_{node.outputs[0]}"
        if node.op_type == "GridSample" and node.mode and name in layers:
            layers[name].__class__ = trt.IGridSampleLayer
            parsed = layers[name].interpolation_mode.name.lower()
            if not node.mode.endswith(parsed):
                return f"reads the mode {node.mode} of GridSample '{name}' as {parsed}"
    return None


def _profile(builder: Any, network: Any, job: Job) -> Any:
    """It spans the sizes of the samples."""
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        given = [feeds[tensor.name] for feeds in job.samples if tensor.name in feeds]
        if given and (tensor.is_shape_tensor or -1 in tensor.shape):
            sizes = np.array([x.ravel() if tensor.is_shape_tensor else x.shape for x in given])
            setter = profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape
            setter(tensor.name, *(s.tolist() for s in (sizes.min(0), sizes[0], sizes.max(0))))
    return profile
