"""What each runtime makes of the sampler nodes themselves. docs/targets.md gives the evidence."""

from collections.abc import Set

from gsrewrite.model.tensors import FLOAT16, FLOAT32, FLOAT64
from gsrewrite.operators.record import Use
from gsrewrite.targets.record import Gap, Product, Runs, Verdict
from gsrewrite.targets.versions import Span

_SINGLE, _HALF_TOO, _DOUBLE_TOO = {FLOAT32}, {FLOAT16, FLOAT32}, {FLOAT16, FLOAT32, FLOAT64}
_MICROSOFT_TOO = {"", "com.microsoft"}


def _lacks(op_type: str, verdict: Verdict = "rejected", before: str | None = None) -> Gap:
    return Gap(verdict, op_type, lambda use: use.op_type == op_type, Span(before=before))


def _only_4d(verdict: Verdict, before: str | None = None) -> Gap:
    return Gap(verdict, "a sampler that is not 4-D", lambda use: use.rank != 4, Span(before=before))


def _only_types(verdict: Verdict, named: str, types: Set[int]) -> Gap:
    def applies(use: Use) -> bool:
        return len(use.types) > 1 or not use.types <= types

    return Gap(verdict, f"inputs that are not {named}", applies)


def _grid_sample_from(opset: int, verdict: Verdict, versions: Span) -> Gap:
    what = f"GridSample from opset {opset} on"
    return Gap(verdict, what, lambda use: _is_standard_grid(use) and use.opset >= opset, versions)


def _is_standard_grid(use: Use) -> bool:
    return use.op_type == "GridSample" and not use.domain


def _misreads_modes(before: str) -> Gap:
    def applies(use: Use) -> bool:
        named = use.attributes is None or "mode" in use.attributes
        return _is_standard_grid(use) and use.opset >= 20 and named and use.mode != "nearest"

    what = "linear or cubic mode from opset 20 on, which it reads as nearest"
    return Gap("wrong", what, applies, Span(before=before))


_REFLECTED_TIES = Gap(
    "wrong",
    "nearest mode with reflection, midway between two pixels",
    lambda use: (use.mode, use.padding) == ("nearest", "reflection"),
)
_LONE_PIXEL = Gap(
    "wrong",
    "an aligned AffineGrid with an axis that may have size 1",
    lambda use: use.op_type == "AffineGrid" and use.aligned and use.lone_pixel,
)
_RANKS_4_AND_5 = Gap("rejected", "a rank other than 4 or 5", lambda use: use.rank not in (4, 5))


def _no_cubic_volumes(verdict: Verdict) -> Gap:
    return Gap(verdict, "5-D cubic mode", lambda use: (use.rank, use.mode) == (5, "cubic"))


TENSORRT = Product(
    "TensorRT",
    "8.5",
    "11.2",
    (
        Runs("GridSample", {4, 5}, _HALF_TOO, _MICROSOFT_TOO),
        Runs("DeformConv", {4}, _HALF_TOO),
        Runs("RoiAlign", {4}, _HALF_TOO),
        Runs("ROIAlign_TRT", {4}, _HALF_TOO, None),
        Runs("MultiscaleDeformableAttnPlugin_TRT", {4}, _HALF_TOO, None),
        Runs("ModulatedDeformConv2d", {4}, _HALF_TOO, None),
    ),
    (
        _lacks("GridSample", before="8.5"),
        _lacks("AffineGrid"),
        _lacks("DeformConv", before="10.1"),
        _lacks("ModulatedDeformConv2d", "unproven", before="8.6"),
        _only_4d("rejected", before="11.2"),
        _only_types("unproven", "all float32 or all float16", _HALF_TOO),
        _misreads_modes(before="11.2"),
    ),
    miscompiles_attention=Span("10.13", "11.2"),
)

TENSORRT_RTX = Product(
    "TensorRT-RTX",
    "1.5",
    "1.7",
    (Runs("GridSample", {4, 5}, _DOUBLE_TOO, _MICROSOFT_TOO),),
    (
        *map(_lacks, ["AffineGrid", "DeformConv", "RoiAlign"]),
        _only_4d("rejected", before="1.6"),
        _misreads_modes(before="1.6"),
    ),
)

ONNXRUNTIME = Product(
    "ONNX Runtime",
    "1.19",
    "1.32",
    (
        Runs("GridSample", {4, 5}, _DOUBLE_TOO, _MICROSOFT_TOO),
        Runs("AffineGrid", {4, 5}, {FLOAT32, FLOAT64}),
        Runs("DeformConv", {4}, _SINGLE),
        Runs("RoiAlign", {4}, _SINGLE),
    ),
    (
        _lacks("DeformConv", before="1.25"),
        _RANKS_4_AND_5,
        _no_cubic_volumes("rejected"),
        _grid_sample_from(22, "rejected", Span(before="1.22")),
        Gap(
            "rejected",
            "float64 below opset 20",
            lambda use: use.op_type == "GridSample" and FLOAT64 in use.types and use.opset < 20,
        ),
        Gap(
            "rejected",
            "a float16 AffineGrid, at batch 1",
            lambda use: use.op_type == "AffineGrid" and FLOAT16 in use.types,
        ),
        _only_types("rejected", "all of one float type", _DOUBLE_TOO),
        _LONE_PIXEL,
        _REFLECTED_TIES,
    ),
)

CUDA = Product(
    "ONNX Runtime",
    "1.19",
    "1.32",
    (
        Runs("GridSample", {4, 5}, _SINGLE, _MICROSOFT_TOO),
        Runs("DeformConv", {4}, _SINGLE),
        Runs("RoiAlign", {4}, _SINGLE),
    ),
    (
        _lacks("AffineGrid", "cpu"),
        _lacks("DeformConv", "cpu", before="1.25"),
        _only_4d("cpu", before="1.25"),
        Gap("cpu", "5-D below opset 20", lambda use: use.rank == 5 and use.opset < 20),
        _no_cubic_volumes("rejected"),
        _only_types("cpu", "float32", _SINGLE),
        _grid_sample_from(20, "cpu", Span(before="1.25")),
        Gap(
            "cpu",
            "RoiAlign from opset 16 on",
            lambda use: use.op_type == "RoiAlign" and use.opset >= 16,
            Span(before="1.25"),
        ),
        _REFLECTED_TIES,
    ),
)

OPENVINO = Product(
    "OpenVINO",
    "2026.5",
    "2026.5",
    tuple(Runs(name, {4}, _HALF_TOO) for name in ("GridSample", "AffineGrid", "DeformConv")),
    (
        _only_4d("rejected"),
        _only_types("unproven", "all float32 or all float16", _HALF_TOO),
        _grid_sample_from(20, "rejected", Span(before="2025.3")),
        _LONE_PIXEL,
        _REFLECTED_TIES,
    ),
)

OPENCV = Product("OpenCV", "4.14", "4.14", (), (Gap("rejected", "any sampler", lambda use: True),))

TFLITE = Product(
    "onnx2tf",
    "2.6",
    "2.6",
    (Runs("GridSample", {4, 5}, _SINGLE),),
    (
        _lacks("DeformConv"),
        Gap("rejected", "cubic mode", lambda use: use.mode == "cubic"),
        Gap("rejected", "reflection padding", lambda use: use.padding == "reflection"),
        Gap(
            "rejected",
            "any rank but 4, or 5 in linear mode",
            lambda use: use.rank != 4 and (use.rank, use.mode) != (5, "linear"),
        ),
    ),
)

WEBGPU = Product(
    "onnxruntime-web",
    "1.31",
    "1.31",
    (Runs("GridSample", {4}, _SINGLE),),
    (
        _lacks("AffineGrid", "cpu"),
        _lacks("DeformConv", "cpu"),
        _only_4d("cpu"),
        _grid_sample_from(20, "cpu", Span()),
        _REFLECTED_TIES,
    ),
)

RKNN = Product(
    "RKNN-Toolkit2",
    "2.5",
    "2.5",
    (),
    (
        Gap("rejected", "any model from opset 20 on", lambda use: use.opset >= 20),
        _lacks("GridSample", "cpu"),
    ),
)

QNN = Product(
    "onnxruntime-qnn",
    "2.7",
    "2.7",
    (Runs("GridSample", {4}, _HALF_TOO),),
    (
        Gap(
            "rejected", "a 5-D GridSample", lambda use: (use.op_type, use.rank) == ("GridSample", 5)
        ),
        Gap("cpu", "cubic mode", lambda use: use.mode == "cubic"),
        Gap("cpu", "dynamic shapes", lambda use: use.dynamic),
    ),
)

NCNN = Product(
    "ncnn",
    "1.0.20261020",
    "1.0.20261020",
    (Runs("GridSample", {4, 5}, _SINGLE),),
    (_no_cubic_volumes("unproven"),),
)
