"""OpenVINO, on the CPU."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from gsrewrite.runtimes.adapter import Job, Session, require


def load(job: Job) -> Session:
    ov = require("openvino", "openvino")
    # Left alone, it computes in bfloat16 on the CPUs that have it.
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": job.threads}
    request = _core(ov).compile_model(str(job.path), "CPU", options).create_infer_request()
    version = ov.__version__.split("-")[0]
    return Session(
        f"OpenVINO {version}, CPU",
        lambda feeds: list(request.infer(dict(feeds), share_inputs=True).values()),
        version=version,
    )


@lru_cache(1)
def _core(ov: Any) -> Any:
    """One for the process. In 2026.5, Cores that die out of order make the next Ctrl-C a crash."""
    return ov.Core()
