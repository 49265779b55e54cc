"""What each runtime can do, as data. docs/targets.md says how each entry is known."""

from collections.abc import Iterable

from onnx import TensorProto

from gsrewrite.emit.profile import Profile, Tuning
from gsrewrite.emit.quirks import Quirk
from gsrewrite.limits import OLDEST_OPSET
from gsrewrite.model.tensors import FLOAT16, FLOAT32, FLOAT64, INT32, INT64
from gsrewrite.operators.record import Use
from gsrewrite.targets.record import Gap, Target, Verdict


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


def _only(op: str, verdict: Verdict = "rejected") -> Gap:
    return Gap(verdict, f"any sampler but {op}", lambda use: use.op_type != op)


def _only_4d(verdict: Verdict, when: str = "") -> Gap:
    return Gap(verdict, f"a sampler that is not 4-D{when}", lambda use: use.rank != 4)


def _other_types(verdict: Verdict, named: str, *types: int) -> Gap:
    def applies(use: Use) -> bool:
        return len(use.types) > 1 or not use.types <= set(types)

    return Gap(verdict, f"inputs that are not {named}", applies)


_REFLECTED_TIES = Gap(
    "wrong",
    "nearest mode with reflection, midway between two pixels",
    lambda use: (use.mode, use.padding) == ("nearest", "reflection"),
)
_FLOAT32_OR_16 = ("all float32 or all float16", FLOAT32, FLOAT16)

_ALL_QUIRKS = frozenset(Quirk)
_QUIRKS = _ALL_QUIRKS - {Quirk.MULTIPLIES_WHERE}

PROFILES = (
    Target(
        Profile("generic", (_DYNAMIC | _DOUBLE | _EQUAL), _ALL_QUIRKS, index_bits=63),
        "any runtime",
        "run on every runtime of the conformance suite",
        (),
        (Gap("unproven", "any sampler, since some runtimes lack it", lambda use: True),),
    ),
    Target(
        Profile(
            "tensorrt", (_DYNAMIC | _ROUND), _QUIRKS, tuning=Tuning(rows_from=16, fuses_from=16)
        ),
        "TensorRT 8.5 and later, TensorRT-RTX 1.5 and later",
        "engines built with TensorRT-RTX 1.5, not run; the rest read",
        ("GridSample",),
        (
            _only("GridSample"),
            _only_4d("rejected", ", before TensorRT 11.2 and TensorRT-RTX 1.6"),
            _other_types("rejected", *_FLOAT32_OR_16),
            Gap(
                "wrong",
                "linear or cubic mode from opset 20 on, which released versions read as nearest",
                lambda use: use.opset >= 20 and use.mode != "nearest",
            ),
        ),
        runtime="tensorrt",
    ),
    Target(
        Profile(
            "onnxruntime",
            (
                _DYNAMIC
                | _DOUBLE
                | _ROUND
                | _PAD
                | _ops("GatherElements", _ANY)
                | _ops("ThresholdedRelu", [FLOAT32])
            ),
            _QUIRKS,
            index_bits=63,
            tuning=Tuning(rows_from=24, fuses_from=24, tile=2**17, repeats_up_to=80, margin=True),
        ),
        "ONNX Runtime 1.19 and later, on the CPU",
        "run",
        ("GridSample", "AffineGrid"),
        (
            Gap("rejected", "DeformConv, before 1.25", lambda use: use.op_type == "DeformConv"),
            Gap(
                "wrong",
                "an aligned AffineGrid, on an axis of size 1",
                lambda use: use.op_type == "AffineGrid" and use.aligned,
            ),
            Gap("rejected", "a rank other than 4 or 5", lambda use: use.rank not in (4, 5)),
            Gap("rejected", "5-D cubic mode", lambda use: (use.rank, use.mode) == (5, "cubic")),
            Gap(
                "rejected",
                "float64 below opset 20",
                lambda use: FLOAT64 in use.types and use.opset < 20,
            ),
            _other_types("rejected", "all of one float type", FLOAT16, FLOAT32, FLOAT64),
            _REFLECTED_TIES,
        ),
        runtime="onnxruntime",
        domains=("", "com.microsoft"),
    ),
    Target(
        Profile(
            "cuda",
            (_DYNAMIC | _DOUBLE),
            _QUIRKS,
            index_bits=63,
            tuning=Tuning(rows_from=16, fuses_from=16),
        ),
        "ONNX Runtime 1.19 and later, CUDA provider",
        "read, not run",
        ("GridSample",),
        (
            _only("GridSample", "cpu"),
            _only_4d("cpu", ", before 1.25"),
            _other_types("cpu", "float32", FLOAT32),
            Gap("cpu", "GridSample from opset 20 on, before 1.25", lambda use: use.opset >= 20),
            _REFLECTED_TIES,
        ),
        runtime="cuda",
        domains=("", "com.microsoft"),
    ),
    Target(
        Profile(
            "openvino",
            (_DYNAMIC | _ROUND | _PAD | _EQUAL),
            _QUIRKS,
            tuning=Tuning(rows_from=24, fuses_from=16, tile=2**17, margin=True),
        ),
        "OpenVINO 2026.5, on the CPU",
        "run",
        ("GridSample", "AffineGrid", "DeformConv"),
        (
            _only_4d("rejected"),
            _other_types("unproven", *_FLOAT32_OR_16),
            _REFLECTED_TIES,
        ),
        runtime="openvino",
    ),
    Target(
        Profile("opencv", (_STATIC), _QUIRKS, index_bits=24),
        "OpenCV 4.14, static shapes",
        "run",
        (),
        (Gap("rejected", "any sampler", lambda use: True),),
        runtime="opencv",
    ),
    Target(
        Profile("tflite", (_DYNAMIC), _ALL_QUIRKS),
        "onnx2tf 2.6 with LiteRT",
        "run",
        ("GridSample",),
        (
            Gap("rejected", "DeformConv", lambda use: use.op_type == "DeformConv"),
            _only("GridSample", "unproven"),
            Gap("rejected", "cubic mode", lambda use: use.mode == "cubic"),
            Gap("rejected", "reflection padding", lambda use: use.padding == "reflection"),
            Gap(
                "rejected",
                "any rank but 4, or 5 in linear mode",
                lambda use: use.rank != 4 and (use.rank, use.mode) != (5, "linear"),
            ),
            _other_types("unproven", "float32", FLOAT32),
        ),
    ),
    Target(
        Profile("webgpu", (_DYNAMIC), _QUIRKS, tuning=Tuning(rows_from=16)),
        "onnxruntime-web 1.31, WebGPU",
        "run",
        ("GridSample",),
        (
            _only("GridSample", "cpu"),
            _only_4d("cpu"),
            _other_types("unproven", "float32", FLOAT32),
            Gap("cpu", "GridSample from opset 20 on", lambda use: use.opset >= 20),
            _REFLECTED_TIES,
        ),
    ),
)
