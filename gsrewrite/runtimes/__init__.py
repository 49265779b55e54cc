"""The table of runtimes. Each is imported only when it is used."""

from __future__ import annotations

from functools import partial

from gsrewrite.runtimes import (
    iree,
    mnn,
    ncnn,
    onnxruntime,
    opencv,
    openvino,
    rknn,
    tensorrt,
    tflite,
    tract,
    tvm,
)
from gsrewrite.runtimes.adapter import Adapter
from gsrewrite.runtimes.adapter import Runtime as Runtime
from gsrewrite.runtimes.worker import apart

_TAME: dict[str, Adapter] = {
    "onnxruntime": onnxruntime.load,
    "cuda": onnxruntime.load_cuda,
    "tensorrt": tensorrt.load,
    "tensorrt-rtx": tensorrt.load_rtx,
    "openvino": openvino.load,
}
# These can crash, print, or write into the working folder, so they get a process of their own.
_UNRULY: dict[str, Adapter] = {
    "webgpu": partial(onnxruntime.load, provider=onnxruntime.WEBGPU),
    "qnn": partial(onnxruntime.load, provider=onnxruntime.QNN),
    "opencv": opencv.load,
    "tflite": tflite.load,
    "rknn": rknn.load,
    "ncnn": ncnn.load,
    "tract": tract.load,
    "mnn": mnn.load,
    "tvm": tvm.load,
    "iree": iree.load,
}

ADAPTERS = {**_TAME, **_UNRULY}
RUNTIMES = {
    name: Runtime(apart(adapter) if name in _UNRULY else adapter)
    for name, adapter in ADAPTERS.items()
}
