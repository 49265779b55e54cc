"""OpenCV's dnn module."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

from gsrewrite.runtimes.adapter import Job, Session, require

_READS = "import sys, cv2; cv2.dnn.readNetFromONNX(sys.argv[1])"


def load(job: Job) -> Session:
    cv2 = require("cv2", "opencv-python-headless")
    # Its reader crashes on some models, so another process goes first.
    with tempfile.TemporaryDirectory() as empty:  # `-c` imports from the working folder
        command = [sys.executable, "-c", _READS, str(job.path.resolve())]
        if subprocess.run(command, capture_output=True, cwd=empty).returncode not in (0, 1):
            raise RuntimeError(f"OpenCV {cv2.__version__} crashes while it reads the model")
    net = cv2.dnn.readNetFromONNX(str(job.path))

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        for name, array in feeds.items():
            net.setInput(array, name)
        pairs = zip(net.forward(list(job.outputs)), job.outputs.values())
        # It has no arrays of fewer than two axes.
        return [a.reshape([-1] * n if n in (0, 1) else a.shape).copy() for a, n in pairs]

    return Session(f"OpenCV {cv2.__version__}, CPU", run, version=cv2.__version__)
