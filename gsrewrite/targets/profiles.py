"""The table of targets. docs/targets.md says how each entry is known."""

from collections.abc import Iterable
from dataclasses import replace

from onnx import TensorProto

from gsrewrite.emit.profile import Profile, Tuning
from gsrewrite.emit.quirks import Quirk
from gsrewrite.model.tensors import FLOAT32, FLOAT64, INT32, INT64
from gsrewrite.targets import native, placement
from gsrewrite.targets.record import Target


def _ops(names: str, types: Iterable[int], since: int = 9) -> dict[tuple[str, int], int]:
    return {(name, dtype): since for name in names.split() for dtype in types}


_ANY, _INDEX = TensorProto.DataType.values(), (INT32, INT64)
_EXACT = "Add Sub Mul Div Greater Where"
_REAL = f"{_EXACT} Abs Floor Ceil Relu MatMul ReduceSum ReduceMax"

_BARE = (
    _ops("Cast Concat Expand Gather Reshape Slice Split Transpose", _ANY)
    | _ops(f"{_REAL} Sin Cos Sigmoid Softmax", [FLOAT32])
    | _ops(_EXACT, _INDEX)
    | _ops("Range", _INDEX, since=11)
)
_STATIC = _BARE | _ops("Min Max", [FLOAT32]) | _ops("Min Max", _INDEX, since=12)
_SHAPE = _ops("Shape", _ANY, since=11)
_DYNAMIC = _STATIC | _SHAPE
_DOUBLE = _ops(f"{_REAL} Min Max", [FLOAT64])
_ROUND = _ops("Round", [FLOAT32], since=11)
_PAD = _ops("Pad", [FLOAT32])
_LOOP = _ops("Loop", [INT64], since=11)
_RAMPS = _ops("Conv Clip", [FLOAT32])
_NPU = {key: since for key, since in _STATIC.items() if key[0] != "ReduceSum"} | _RAMPS
_CUSTOM_ON_RKNN = {"Ceil", "Min"}  # its compiler has no lowering for these
_WEBGPU = (
    {key: since for key, since in _BARE.items() if key not in _ops("Slice Split", [INT32])}
    | _SHAPE
    | _ops("Clip", [FLOAT32])
)
_NCNN = (
    _RAMPS
    | _ROUND
    | _ops(
        "Concat Reshape Slice Transpose Add Sub Mul Div Abs Floor Ceil Relu "
        "Min Max MatMul Sin Cos Sigmoid Softmax",
        [FLOAT32],
    )
)

_ORT_QUIRKS = {Quirk.REQUANTIZES, Quirk.FLOOR_WRAPS}
_GPU_QUIRKS = {Quirk.REQUANTIZES, Quirk.DEMOTES}
_NPU_QUIRKS = {Quirk.FIXES_SIZES, Quirk.FOUR_AXES}
# The way around the browser's Where costs a tenth more nodes and time.
_GENERIC_QUIRKS = set(Quirk) - _NPU_QUIRKS - {Quirk.CONFUSES_WHERE}
_GPU = Tuning(fuses_from=16)
_ANY_CPU = Tuning(rows_from=4, cache=2**21, sums_by="halves")

PROFILES = (
    Target(
        Profile("generic", _DYNAMIC | _DOUBLE | _LOOP, _GENERIC_QUIRKS, 63, _ANY_CPU),
        "the runtimes of the conformance suite",
        "run",
        (),
    ),
    Target(
        Profile("tensorrt", _DYNAMIC | _ROUND, _GPU_QUIRKS, tuning=_GPU),
        "TensorRT 8.5 and later, TensorRT-RTX 1.5 and later",
        "engines built with TensorRT-RTX, not run; the rest read",
        (native.TENSORRT, native.TENSORRT_RTX),
        "tensorrt",
    ),
    Target(
        Profile("tensorrt-rtx", _DYNAMIC | _ROUND, _GPU_QUIRKS, tuning=_GPU),
        "TensorRT-RTX 1.5 and later",
        "engines built, not run",
        (native.TENSORRT_RTX,),
        "tensorrt-rtx",
    ),
    Target(
        Profile(
            "onnxruntime",
            _DYNAMIC
            | _DOUBLE
            | _ROUND
            | _PAD
            | _LOOP
            | _ops("GatherElements", _ANY, since=11)
            | _ops("ThresholdedRelu", [FLOAT32], since=10),
            _ORT_QUIRKS,
            63,
            Tuning(
                rows_from=12,
                fuses_from=24,
                tile=2**18,
                most_tiles=64,
                matmul_from=320,
                repeats_up_to=80,
                sums_by="MatMul",
                margin=True,
            ),
        ),
        "ONNX Runtime 1.19 and later, on the CPU",
        "run",
        (native.ONNXRUNTIME,),
        "onnxruntime",
    ),
    Target(
        Profile("cuda", _DYNAMIC | _DOUBLE | _LOOP, {Quirk.REQUANTIZES}, 63, _GPU),
        "ONNX Runtime 1.19 and later, CUDA provider",
        "placed, not run",
        (native.CUDA,),
        "cuda",
    ),
    Target(
        Profile(
            "openvino",
            _DYNAMIC | _ROUND | _PAD | _LOOP,
            _GPU_QUIRKS,
            tuning=Tuning(
                rows_from=24,
                fuses_from=16,
                tile=2**19,
                most_tiles=32,
                margin=True,
            ),
        ),
        "OpenVINO 2026.5, on the CPU",
        "run",
        (native.OPENVINO,),
        "openvino",
    ),
    Target(
        Profile(
            "opencv",
            _STATIC,
            {Quirk.REQUANTIZES, Quirk.MISREADS_ROW},
            24,  # it holds integers in float32
            replace(_ANY_CPU, tile=2**20),
        ),
        "OpenCV 4.14, static shapes",
        "run",
        (native.OPENCV,),
        "opencv",
    ),
    Target(
        Profile(
            "tflite",
            _DYNAMIC,
            _GPU_QUIRKS | {Quirk.MULTIPLIES_WHERE, Quirk.LOSES_BATCH, Quirk.DOUBTS_SHAPES},
            tuning=replace(_ANY_CPU, sums_by="ReduceSum"),
        ),
        "onnx2tf 2.6 with LiteRT",
        "run",
        (native.TFLITE,),
        "tflite",
    ),
    Target(
        Profile(
            "webgpu",
            _WEBGPU,
            {Quirk.REQUANTIZES, Quirk.OVERWRITES_UPLOADS, Quirk.CONFUSES_WHERE},
            tuning=Tuning(sums_by="only halves"),
        ),
        "onnxruntime-web 1.31 and onnxruntime-ep-webgpu 0.4",
        "run on a software adapter",
        (native.WEBGPU,),
        "webgpu",
    ),
    Target(
        Profile(
            "rknn",
            {key: since for key, since in _NPU.items() if key[0] not in _CUSTOM_ON_RKNN},
            _NPU_QUIRKS | {Quirk.DEMOTES, Quirk.MERGES_GATHERS},
            tuning=Tuning(fuses_from=1, ramps_up_to=2**31, shuns_reshapes=True),
            on_cpu=frozenset({"GridSample", "Gather", "Floor", "Greater", "Sin", "Cos"}),
            doubts=placement.on_rknn,
        ),
        "RKNN-Toolkit2 2.5 for the RK3588, static shapes",
        "run in its simulator",
        (native.RKNN,),
        "rknn",
        prefers_native=True,
        newest_opset=19,
    ),
    Target(
        Profile(
            "qnn",
            _NPU,
            _NPU_QUIRKS | _GPU_QUIRKS,
            tuning=Tuning(ramps_up_to=2**31),
            doubts=placement.on_qnn,
        ),
        "onnxruntime-qnn 2.7 on the HTP, static shapes",
        "run on its emulator",
        (native.QNN,),
        "qnn",
        prefers_native=True,
    ),
    Target(
        Profile(
            "ncnn",
            _NCNN,
            _NPU_QUIRKS,
            tuning=Tuning(fuses_from=1, ramps_up_to=2**31),
        ),
        "ncnn and pnnx 20261020, static shapes",
        "run on the CPU",
        (native.NCNN,),
        "ncnn",
        prefers_native=True,
    ),
)
