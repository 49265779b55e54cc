"""What each runtime can do, as data. docs/targets.md says how each entry is known."""

from collections.abc import Iterable

from onnx import TensorProto

from gsrewrite.emit.profile import Profile, Tuning
from gsrewrite.emit.quirks import Quirk
from gsrewrite.limits import OLDEST_OPSET
from gsrewrite.model.tensors import FLOAT32, FLOAT64, INT32, INT64
from gsrewrite.targets import native
from gsrewrite.targets.record import Target


def _ops(names: str, types: Iterable[int], since: int = OLDEST_OPSET) -> dict[tuple[str, int], int]:
    return {(name, dtype): since for name in names.split() for dtype in types}


_ANY, _INDEX = TensorProto.DataType.values(), (INT32, INT64)
_EXACT = "Add Sub Mul Div Greater Where"
_REAL = f"{_EXACT} Abs Floor Ceil Min Max MatMul"

_STATIC = (
    _ops("Cast Concat Expand Gather Reshape Slice Split Transpose", _ANY)
    | _ops(_REAL, [FLOAT32])
    | _ops(f"{_EXACT} Range", _INDEX)
    | _ops("Min Max", _INDEX, since=12)
)
_DYNAMIC = _STATIC | _ops("Shape", _ANY)
_DOUBLE = _ops(_REAL, [FLOAT64])
_ROUND = _ops("Round", [FLOAT32])
_PAD = _ops("Pad", [FLOAT32])
_EQUAL = _ops("Equal", [FLOAT32, FLOAT64])  # finds NaN on OpenVINO, which gets Greater wrong there


_ALL_QUIRKS = frozenset(Quirk)
_QUIRKS = _ALL_QUIRKS - {Quirk.MULTIPLIES_WHERE}
_GPU = Tuning(rows_from=16, fuses_from=16)
_ORT = (
    _DYNAMIC
    | _DOUBLE
    | _ROUND
    | _PAD
    | _ops("GatherElements", _ANY)
    | _ops("ThresholdedRelu", [FLOAT32])
)

PROFILES = (
    Target(
        Profile("generic", _DYNAMIC | _DOUBLE | _EQUAL, _ALL_QUIRKS, 63),
        "the runtimes of the conformance suite",
        "run",
        (),
    ),
    Target(
        Profile("tensorrt", _DYNAMIC | _ROUND, _QUIRKS, tuning=_GPU),
        "TensorRT 8.5 and later, TensorRT-RTX 1.5 and later",
        "engines built with TensorRT-RTX, not run; the rest read",
        (native.TENSORRT, native.TENSORRT_RTX),
        "tensorrt",
    ),
    Target(
        Profile("tensorrt-rtx", _DYNAMIC | _ROUND, _QUIRKS, tuning=_GPU),
        "TensorRT-RTX 1.5 and later",
        "engines built, not run",
        (native.TENSORRT_RTX,),
        "tensorrt-rtx",
    ),
    Target(
        Profile("onnxruntime", _ORT, _QUIRKS, 63, Tuning(24, 24, 2**17, 80, True)),
        "ONNX Runtime 1.19 and later, on the CPU",
        "run",
        (native.ONNXRUNTIME,),
        "onnxruntime",
    ),
    Target(
        Profile("cuda", _DYNAMIC | _DOUBLE, _QUIRKS, 63, _GPU),
        "ONNX Runtime 1.19 and later, CUDA provider",
        "read, not run",
        (native.CUDA,),
        "cuda",
    ),
    Target(
        Profile(
            "openvino",
            _DYNAMIC | _ROUND | _PAD | _EQUAL,
            _QUIRKS,
            31,
            Tuning(24, 16, 2**17, 0, True),
        ),
        "OpenVINO 2026.5, on the CPU",
        "run",
        (native.OPENVINO,),
        "openvino",
    ),
    Target(
        Profile("opencv", _STATIC, _QUIRKS, 24),
        "OpenCV 4.14, static shapes",
        "run",
        (native.OPENCV,),
        "opencv",
    ),
    Target(
        Profile("tflite", _DYNAMIC, _ALL_QUIRKS),
        "onnx2tf 2.6 with LiteRT",
        "run",
        (native.TFLITE,),
        "tflite",
    ),
    Target(
        Profile("webgpu", _DYNAMIC, _QUIRKS, tuning=Tuning(rows_from=16)),
        "onnxruntime-web 1.31, WebGPU",
        "run",
        (native.WEBGPU,),
        "webgpu",
    ),
)
