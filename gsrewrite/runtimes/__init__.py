"""The table of runtimes. Each is imported only when it is used."""

from __future__ import annotations

from functools import partial

from gsrewrite.runtimes import onnxruntime, opencv, openvino, tensorrt
from gsrewrite.runtimes.adapter import Runtime as Runtime

RUNTIMES = {
    "onnxruntime": Runtime(onnxruntime.load),
    "cuda": Runtime(partial(onnxruntime.load, cuda=True)),
    "openvino": Runtime(openvino.load),
    "opencv": Runtime(opencv.load),
    "tensorrt": Runtime(tensorrt.load),
    "tensorrt-rtx": Runtime(partial(tensorrt.load, modules=["tensorrt_rtx"])),
}
