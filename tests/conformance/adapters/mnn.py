"""MNN's converter, and its interpreter on the CPU."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gsrewrite.runtimes import logs
from gsrewrite.runtimes.adapter import Job, Session, require, version_of


def load(job: Job) -> Session:
    mnn, version = require("MNN", "MNN"), version_of("MNN")
    converter = require("_tools", "MNN")  # its wrapper in MNN.tools reports usage over the network
    with logs.captured(1, 2) as log:
        converter.mnnconvert(
            ["", "-f", "ONNX", "--modelFile", str(job.path), "--MNNModel", "m.mnn"]
        )
    if not Path("m.mnn").exists():
        raise RuntimeError(f"MNN's converter wrote no model: {logs.last_lines(log.getvalue())}")
    inputs, expr = list(job.inputs), mnn.expr
    module = mnn.nn.load_module_from_file("m.mnn", inputs, list(job.outputs))

    def tensor(array: Any) -> Any:
        real = array.dtype.kind == "f"
        values = np.ascontiguousarray(array, np.float32 if real else np.int32)
        return expr.const(values, list(array.shape), expr.NCHW, expr.float if real else expr.int)

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        outputs = module.forward([tensor(feeds[name]) for name in inputs])
        if len(outputs) != len(job.outputs):
            raise RuntimeError("MNN gives no outputs")
        return [np.array(expr.convert(output, expr.NCHW).read()) for output in outputs]

    return Session(f"MNN {version}, CPU", run, version=version)
