"""OpenCV's dnn module."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gsrewrite.runtimes.adapter import Job, Session, require


def load(job: Job) -> Session:
    cv2 = require("cv2", "opencv-python-headless")
    if job.threads:
        cv2.setNumThreads(job.threads)
    net = cv2.dnn.readNetFromONNX(str(job.path))

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        for name, array in feeds.items():
            net.setInput(array, name)
        pairs = zip(net.forward(list(job.outputs)), job.outputs.values())
        # It has no arrays of fewer than two axes.
        return [a.reshape([-1] * n if n in (0, 1) else a.shape).copy() for a, n in pairs]

    return Session(f"OpenCV {cv2.__version__}, CPU", run, version=cv2.__version__)
