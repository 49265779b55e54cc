"""What each runtime can do, as data. docs/targets.md says how each entry is known."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from onnx import TensorProto

from gsrewrite.errors import InputError
from gsrewrite.limits import OLDEST_OPSET
from gsrewrite.model.tensors import FLOAT16, FLOAT32, FLOAT64, INT32, INT64

Form = Literal["flat", "planes", "rows"]
Verdict = Literal["runs", "rejected", "cpu", "wrong", "unproven"]
Operators = Mapping[tuple[str, int], int]  # (operator, operand type) -> first opset


@dataclass(frozen=True)
class Use:
    """A standard sampler node, as far as a runtime's support depends on it."""

    op: str
    opset: int
    types: frozenset[int]  # of its floating-point inputs
    rank: int  # of its image
    mode: str = ""
    padding: str = ""
    aligned: bool = False


@dataclass(frozen=True)
class Gap:
    """Standard nodes that a runtime does not run correctly, in some version that is covered."""

    verdict: Verdict
    reason: str
    applies: Callable[[Use], bool]


@dataclass(frozen=True)
class Target:
    name: str
    versions: str  # what the profile covers
    evidence: str  # how it is known
    operators: Operators
    gaps: tuple[Gap, ...]
    domains: tuple[str, ...] = ("",)  # whose GridSample it knows
    form: Form = "flat"
    rows_from: int | None = None  # from this many channels on, gather channels-last rows
    fuses_from: int | None = None  # from this head size on, an attention block is one operation
    tile: int | None = None  # elements per tile that stay in a CPU's cache
    repeats_up_to: int = 0  # over rows of up to this many channels, broadcasting is slow
    margin: bool = False  # whether a zero border around a copy of X beats masking
    index_bits: int = 31  # a table has at most 2**index_bits entries
    broadcasts_where: bool = True  # onnx2tf turns a Where that broadcasts into a product

    def allows(self, op: str, dtype: int, opset: int) -> bool:
        return opset >= self.operators.get((op, dtype), opset + 1)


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
    return Gap(verdict, f"any sampler but {op}", lambda use: use.op != op)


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

_TENSORRT = Target(
    "tensorrt",
    "TensorRT 8.5 and later, TensorRT-RTX 1.5 and later",
    "engines built with TensorRT-RTX 1.5, not run; the rest read",
    _DYNAMIC | _ROUND,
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
    rows_from=16,
    fuses_from=16,
)

_PROFILES = (
    Target(
        "generic",
        "any runtime",
        "run on every runtime of the conformance suite",
        _DYNAMIC | _DOUBLE | _EQUAL,
        (Gap("unproven", "any sampler, since some runtimes lack it", lambda use: True),),
        index_bits=63,
        broadcasts_where=False,
    ),
    _TENSORRT,
    Target(
        "onnxruntime",
        "ONNX Runtime 1.19 and later, on the CPU",
        "run",
        _DYNAMIC
        | _DOUBLE
        | _ROUND
        | _PAD
        | _ops("GatherElements", _ANY)
        | _ops("ThresholdedRelu", [FLOAT32]),
        (
            Gap("rejected", "DeformConv, before 1.25", lambda use: use.op == "DeformConv"),
            Gap(
                "wrong",
                "an aligned AffineGrid, on an axis of size 1",
                lambda use: use.op == "AffineGrid" and use.aligned,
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
        domains=("", "com.microsoft"),
        form="planes",
        rows_from=24,
        fuses_from=24,
        tile=2**17,
        repeats_up_to=80,
        margin=True,
        index_bits=63,
    ),
    replace(
        _TENSORRT,
        name="cuda",
        versions="ONNX Runtime 1.19 and later, CUDA provider",
        evidence="read, not run",
        operators=_DYNAMIC | _DOUBLE,
        gaps=(
            _only("GridSample", "cpu"),
            _only_4d("cpu", ", before 1.25"),
            _other_types("cpu", "float32", FLOAT32),
            Gap("cpu", "GridSample from opset 20 on, before 1.25", lambda use: use.opset >= 20),
            _REFLECTED_TIES,
        ),
        domains=("", "com.microsoft"),
        index_bits=63,
    ),
    Target(
        "openvino",
        "OpenVINO 2026.5, on the CPU",
        "run",
        _DYNAMIC | _ROUND | _PAD | _EQUAL,
        (
            _only_4d("rejected"),
            _other_types("unproven", *_FLOAT32_OR_16),
            _REFLECTED_TIES,
        ),
        rows_from=24,
        fuses_from=16,
        tile=2**17,
        margin=True,
    ),
    Target(
        "opencv",
        "OpenCV 4.14, static shapes",
        "run",
        _STATIC,
        (Gap("rejected", "any sampler", lambda use: True),),
        index_bits=24,  # it holds integers in float32
    ),
    Target(
        "tflite",
        "onnx2tf 2.6 with LiteRT",
        "run",
        _DYNAMIC,
        (
            Gap("rejected", "DeformConv", lambda use: use.op == "DeformConv"),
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
        broadcasts_where=False,
    ),
    Target(
        "webgpu",
        "onnxruntime-web 1.31, WebGPU",
        "run",
        _DYNAMIC,
        (
            _only("GridSample", "cpu"),
            _only_4d("cpu"),
            _other_types("unproven", "float32", FLOAT32),
            Gap("cpu", "GridSample from opset 20 on", lambda use: use.opset >= 20),
            _REFLECTED_TIES,
        ),
        rows_from=16,
    ),
)
TARGETS = {target.name: target for target in _PROFILES}


def find_target(name: str) -> Target:
    if (target := TARGETS.get(str(name).lower())) is None:
        raise InputError(f"unknown target {name!r}: choose one of {', '.join(TARGETS)}")
    return target
