"""Apache TVM, compiled for this CPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gsrewrite.runtimes.adapter import Job, Session, require

_PACKAGES = "apache-tvm onnx"


def load(job: Job) -> Session:
    tvm, relax = require("tvm", _PACKAGES), require("tvm.relax", _PACKAGES)
    onnx, frontend = require("onnx", _PACKAGES), require("tvm.relax.frontend.onnx", _PACKAGES)
    program = tvm.compile(frontend.from_onnx(onnx.load(str(job.path))), target="llvm")
    machine, inputs = relax.VirtualMachine(program, tvm.cpu()), job.inputs

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        results = machine["main"](*(tvm.runtime.tensor(feeds[name]) for name in inputs))
        return [each.numpy() for each in (results if len(job.outputs) > 1 else [results])]

    return Session(f"TVM {tvm.__version__}, CPU", run, version=tvm.__version__)
