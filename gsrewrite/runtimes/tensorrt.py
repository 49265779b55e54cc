"""TensorRT and TensorRT-RTX. An engine is built, which needs no GPU with the latter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gsrewrite.runtimes.adapter import Job, Session, Unavailable, require


def _logger(trt: Any, errors: list[str]) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                errors.append(message)

    return Logger()


def load(job: Job, modules: Sequence[str] = ("tensorrt", "tensorrt_rtx")) -> Session:
    errors: list[str] = []
    for module in modules:
        try:
            trt = require(module, module)
            builder = trt.Builder(logger := _logger(trt, errors))
        except Exception:  # the regular package needs a GPU
            continue
        batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
        network = builder.create_network(0 if batch is None else 1 << int(batch))
        parser, name = trt.OnnxParser(network, logger), f"{module} {trt.__version__}"
        if not parser.parse_from_file(str(job.path)):
            cause = parser.get_error(0).desc() if parser.num_errors else "no reason given"
            raise RuntimeError(f"{name} rejects the model: {cause}")
        config, profile = builder.create_builder_config(), builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            given = [feeds[tensor.name] for feeds in job.samples if tensor.name in feeds]
            if given and (tensor.is_shape_tensor or -1 in tensor.shape):
                sizes = np.array([x.ravel() if tensor.is_shape_tensor else x.shape for x in given])
                setter = profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape
                setter(tensor.name, *(s.tolist() for s in (sizes.min(0), sizes[0], sizes.max(0))))
        config.add_optimization_profile(profile)
        if builder.build_serialized_network(network, config) is None:
            raise RuntimeError(f"{name} cannot build an engine: {' '.join(errors[-2:])}")
        return Session(f"{name} built an engine, which was not run", None, version=trt.__version__)
    raise Unavailable("no engine was built: pip install tensorrt-rtx, which needs no GPU")
