"""tract, on the CPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gsrewrite.runtimes.adapter import Job, Session, require, version_of


def load(job: Job) -> Session:
    tract, version = require("tract", "tract"), version_of("tract")
    model = tract.onnx().load(str(job.path)).into_model().into_runnable()
    inputs = job.inputs

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        return [tensor.to_numpy() for tensor in model.run([feeds[name] for name in inputs])]

    return Session(f"tract {version}, CPU", run, version=version)
