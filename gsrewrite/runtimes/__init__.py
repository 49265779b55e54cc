"""The table of runtimes. Each is imported only when it is used."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gsrewrite.runtimes import onnxruntime, opencv, openvino, tensorrt
from gsrewrite.runtimes.adapter import Job, Session


@dataclass(frozen=True)
class Runtime:
    load: Callable[[Job], Session]
    module: str | None  # that must be installed to run a model; None if it only builds one

    @property
    def runs(self) -> bool:
        try:
            return self.module is not None and bool(importlib.import_module(self.module))
        except Exception:  # a broken install raises anything
            return False


RUNTIMES = {
    "onnxruntime": Runtime(onnxruntime.load, "onnxruntime"),
    "cuda": Runtime(partial(onnxruntime.load, cuda=True), "onnxruntime"),
    "openvino": Runtime(openvino.load, "openvino"),
    "opencv": Runtime(opencv.load, "cv2"),
    "tensorrt": Runtime(tensorrt.load, None),
    "tensorrt-rtx": Runtime(tensorrt.load, None),
}
