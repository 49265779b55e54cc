"""What each runtime makes of the sampler nodes themselves.

The conformance suite holds each entry against the real runtime, but for TensorRT's, which are read
from its parser's source.
"""

from gsrewrite.model.tensors import FLOAT16, FLOAT32, FLOAT64
from gsrewrite.targets.gaps import (
    CONTRIB_VOLUMES,
    CUBIC_VOLUMES,
    LONE_PIXEL,
    MISREAD_MODES,
    OTHER_RANKS,
    REFLECTED_TIES,
    before,
    from_opset,
    gap,
    names_mode_anew,
    omits,
    only_4d,
    pads_unevenly,
    unless_types,
)
from gsrewrite.targets.record import Gap, Product, Runs
from gsrewrite.targets.versions import Span

_SINGLE, _HALF_TOO, _ANY_FLOAT = {FLOAT32}, {FLOAT16, FLOAT32}, {FLOAT16, FLOAT32, FLOAT64}
_MICROSOFT_TOO = {"", "com.microsoft"}

TENSORRT = Product(
    "TensorRT",
    "8.5",
    "11.2",
    (
        Runs("GridSample", {4, 5}, _HALF_TOO, _MICROSOFT_TOO),
        Runs("DeformConv", {3, 4}, _HALF_TOO),
        Runs("RoiAlign", {4}, _HALF_TOO),
        Runs("ROIAlign_TRT", {4}, _HALF_TOO, None),
        Runs("MultiscaleDeformableAttnPlugin_TRT", {4}, _HALF_TOO, None),
        Runs("ModulatedDeformConv2d", {4}, _HALF_TOO, None),
    ),
    (
        before("8.5", gap("rejected", "GridSample")),
        before("11.2", only_4d("rejected")),
        before("11.2", MISREAD_MODES),
        gap("unproven", "GridSample", "with inputs of two types", lambda u: len(u.types) > 1),
        gap("rejected", "AffineGrid"),
        before("10.1", gap("rejected", "DeformConv")),
        gap("rejected", "DeformConv", "with uneven pads", pads_unevenly),
        before("8.6", gap("unproven", "ModulatedDeformConv2d")),
        gap(
            "wrong",
            "RoiAlign",
            "without a sampling_ratio, which it takes to be 1",
            lambda use: omits(use, "sampling_ratio"),
        ),
    ),
    miscompiles_attention=Span("10.13", "11.2"),
)

TENSORRT_RTX = Product(
    "TensorRT-RTX",
    "1.5",
    "1.7",
    (Runs("GridSample", {4, 5}, _ANY_FLOAT, _MICROSOFT_TOO),),
    (
        before("1.6", only_4d("rejected")),
        before("1.6", MISREAD_MODES),
        gap(
            "rejected",
            "GridSample",
            "with only one input in float16",
            lambda use: FLOAT16 in use.types and len(use.types) > 1,
        ),
        *(gap("rejected", name) for name in ("AffineGrid", "DeformConv", "RoiAlign")),
    ),
)

# Of ONNX Runtime's CPU kernels, to which every other provider falls back.
_ORT_FAULTS = (
    OTHER_RANKS,
    CUBIC_VOLUMES,
    unless_types("rejected", "GridSample", "floats", _ANY_FLOAT),
    gap(
        "rejected",
        "GridSample",
        "with float64, unless both inputs have it and the node is that of opset 20",
        lambda use: FLOAT64 in use.types and (len(use.types) > 1 or use.opset < 20 or use.domain),
    ),
    CONTRIB_VOLUMES,
    gap(
        "rejected",
        "AffineGrid",
        "in 2-D and float16, with a batch that may be 1",
        lambda use: FLOAT16 in use.types and use.rank == 4 and use.lone_image,
    ),
    LONE_PIXEL,
)
_ORT_BY_VERSION = (
    before("1.21", Gap("rejected", "any model from opset 22 on", lambda use: use.opset >= 22)),
    before("1.25", gap("rejected", "DeformConv")),
)
_NO_NEW_ROI_ALIGN = from_opset("rejected", "RoiAlign", 22)

ONNXRUNTIME = Product(
    "ONNX Runtime",
    "1.19",
    "1.32",
    (
        Runs("GridSample", {4, 5}, _ANY_FLOAT, _MICROSOFT_TOO),
        Runs("AffineGrid", {4, 5}, _ANY_FLOAT),
        Runs("DeformConv", {4}, _ANY_FLOAT),
        Runs("RoiAlign", {4}, _ANY_FLOAT),
    ),
    (*_ORT_FAULTS, *_ORT_BY_VERSION, REFLECTED_TIES, _NO_NEW_ROI_ALIGN),
)

CUDA = Product(
    "ONNX Runtime",
    "1.19",
    "1.32",
    (
        Runs("GridSample", {4, 5}, _SINGLE, _MICROSOFT_TOO),
        Runs("DeformConv", {4}, _ANY_FLOAT),
        Runs("RoiAlign", {4}, _ANY_FLOAT),
    ),
    (
        *_ORT_FAULTS,
        *_ORT_BY_VERSION,
        REFLECTED_TIES,
        before("1.25", from_opset("cpu", "GridSample", 20)),
        gap(
            "rejected",
            "GridSample",
            "in 5-D below opset 20",
            lambda u: u.rank == 5 and u.opset < 20,
        ),
        unless_types("cpu", "GridSample", "float32", _SINGLE),
        gap("cpu", "AffineGrid"),
        before("1.25", from_opset("cpu", "RoiAlign", 16)),
        before("1.25", _NO_NEW_ROI_ALIGN),
    ),
)

WEBGPU = Product(
    "onnxruntime-web",
    "1.31",
    "1.31",
    (Runs("GridSample", {4}, _SINGLE, _MICROSOFT_TOO),),
    (
        *_ORT_FAULTS,
        REFLECTED_TIES,
        _NO_NEW_ROI_ALIGN,
        from_opset("cpu", "GridSample", 20),
        gap("cpu", "GridSample", "of com.microsoft", lambda use: use.domain),
        # What becomes of float16 depends on the device.
        gap("cpu", "AffineGrid", test=lambda use: FLOAT16 not in use.types),
        *(gap("cpu", name) for name in ("DeformConv", "RoiAlign")),
    ),
)

QNN = Product(
    "onnxruntime-qnn",
    "2.7",
    "2.7",
    (Runs("GridSample", {4}, _HALF_TOO, _MICROSOFT_TOO),),
    (
        *_ORT_FAULTS,
        gap("rejected", "GridSample", "in 5-D", lambda use: use.rank == 5 and not use.dynamic),
        gap(
            "rejected",
            "GridSample",
            "with float64, or with inputs of two types",
            lambda use: FLOAT64 in use.types or len(use.types) > 1,
        ),
        gap("cpu", "GridSample", "in cubic mode", lambda use: use.mode == "cubic"),
        gap("cpu", "GridSample", "with dynamic shapes", lambda use: use.dynamic),
        unless_types("rejected", "AffineGrid", "float32 or float64", {FLOAT32, FLOAT64}),
        *(gap("cpu", name) for name in ("AffineGrid", "DeformConv")),
        gap(
            "wrong",
            "RoiAlign",
            "that is aligned",
            lambda use: use.aligned and use.mode == "avg" and FLOAT64 not in use.types,
        ),
        gap("cpu", "RoiAlign", "in max mode", lambda use: use.mode == "max" and use.opset < 22),
    ),
)

OPENVINO = Product(
    "OpenVINO",
    "2026.5",
    "2026.5",
    (
        Runs("GridSample", {4}, _ANY_FLOAT),
        Runs("AffineGrid", {4, 5}, _SINGLE),
        Runs("DeformConv", {4}, _ANY_FLOAT),
        Runs("RoiAlign", {4}, _ANY_FLOAT),
    ),
    (
        only_4d("rejected"),
        REFLECTED_TIES,
        before(
            "2025.3",
            gap("rejected", "GridSample", "with the mode names of opset 20", names_mode_anew),
        ),
        unless_types("rejected", "AffineGrid", "float32", _SINGLE),
        LONE_PIXEL,
        gap("wrong", "RoiAlign", "in max mode", lambda use: use.mode == "max"),
    ),
)

OPENCV = Product(
    "OpenCV",
    "4.14",
    "5.1",
    (
        Runs("GridSample", {4, 5}, _HALF_TOO, _MICROSOFT_TOO),
        Runs("AffineGrid", {4, 5}, _ANY_FLOAT),
        Runs("RoiAlign", {4}, _ANY_FLOAT),
    ),
    (
        before("5", Gap("rejected", "any sampler", lambda use: True)),
        before("5.1", Gap("unproven", "any sampler", lambda use: True)),
        CUBIC_VOLUMES,
        REFLECTED_TIES,
        LONE_PIXEL,
        gap("rejected", "DeformConv"),
    ),
)

TFLITE = Product(
    "onnx2tf",
    "2.6",
    "2.6",
    (Runs("GridSample", {4, 5}, _HALF_TOO, _MICROSOFT_TOO), Runs("AffineGrid", {4, 5}, _HALF_TOO)),
    (
        gap("rejected", "GridSample", "in cubic mode", lambda use: use.mode == "cubic"),
        gap("rejected", "GridSample", "with reflection", lambda use: use.padding == "reflection"),
        gap(
            "rejected",
            "GridSample",
            "that is not 4-D, or 5-D in linear mode",
            lambda use: use.rank != 4 and (use.rank, use.mode) != (5, "linear"),
        ),
        gap("unproven", "GridSample", "with dynamic shapes", lambda use: use.dynamic),
        *(
            unless_types("rejected", name, "float16 or float32", _HALF_TOO)
            for name in ("GridSample", "AffineGrid", "RoiAlign")
        ),
        gap("wrong", "RoiAlign"),
    ),
)

RKNN = Product(
    "RKNN-Toolkit2",
    "2.5",
    "2.5",
    (Runs("GridSample", {4, 5}, _HALF_TOO, _MICROSOFT_TOO),),
    (
        Gap("rejected", "any model from opset 20 on", lambda use: use.opset >= 20),
        Gap("rejected", "dynamic shapes", lambda use: use.dynamic),
        Gap(
            "rejected",
            "inputs that are not float16 or float32",
            lambda use: not use.types <= _HALF_TOO,
        ),
        CUBIC_VOLUMES,
        CONTRIB_VOLUMES,
        REFLECTED_TIES,
        gap("rejected", "RoiAlign", "in max mode", lambda use: use.mode == "max"),
        *(gap("cpu", name) for name in ("GridSample", "DeformConv", "RoiAlign")),
    ),
)

NCNN = Product(
    "ncnn",
    "1.0.20261020",
    "1.0.20261020",
    (Runs("GridSample", {4, 5}, _HALF_TOO),),
    (
        CUBIC_VOLUMES,
        gap(
            "wrong",
            "GridSample",
            "in nearest mode, midway between two pixels",
            lambda use: use.mode == "nearest" and use.types <= _HALF_TOO and not use.prepared,
        ),
        gap(
            "wrong",
            "GridSample",
            "in cubic mode from opset 20 on",
            lambda use: use.mode == "cubic" and use.opset >= 20,
        ),
        gap(
            "wrong",
            "GridSample",
            "with reflection, for a point that takes more than one",
            lambda use: use.padding == "reflection" and not use.prepared,
        ),
        gap("unproven", "GridSample", "with dynamic shapes", lambda use: use.dynamic),
        *(gap("rejected", name) for name in ("AffineGrid", "DeformConv")),
    ),
)
