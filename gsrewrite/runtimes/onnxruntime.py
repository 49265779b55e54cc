"""ONNX Runtime, on the CPU or on CUDA."""

from __future__ import annotations

import io
from contextlib import redirect_stdout
from typing import Any

from gsrewrite.runtimes.adapter import Job, Session, require


def load(job: Job, cuda: bool = False) -> Session:
    ort = require("onnxruntime", "onnxruntime-gpu" if cuda else "onnxruntime")
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, job.threads
    providers: list[Any] = ["CPUExecutionProvider"]
    if cuda and "CUDAExecutionProvider" in ort.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0}))
    with redirect_stdout(io.StringIO()):  # it prints when it falls back
        session = ort.InferenceSession(str(job.path), options, providers=providers)
    session.disable_fallback()
    on_gpu = "CUDAExecutionProvider" in session.get_providers()
    device = "CUDA" if on_gpu else "CPU (fell back: CUDA is not available)" if cuda else "CPU"
    return Session(
        f"ONNX Runtime {ort.__version__}, {device}",
        lambda f: session.run(None, dict(f)),
        version=ort.__version__,
        fell_back=cuda and not on_gpu,
    )
