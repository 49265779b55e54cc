from dataclasses import replace
from functools import partial
from typing import Any

from gsrewrite import limits
from gsrewrite.errors import Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Tensor
from gsrewrite.operators.base import ParsedNode, Parser
from gsrewrite.operators.parsing import (
    floating,
    inputs,
    not_empty,
    only_attributes,
    real,
    shaped,
    whole,
)
from gsrewrite.operators.roi_align.description import RoiAlign

_COMMON = "output_height output_width sampling_ratio"
_HALF_PIXEL = {"half_pixel": True, "output_half_pixel": False, 1: True, 0: False}


def standard(node: Node, plugin: bool = False) -> ParsedNode:
    """The standard's node, or TensorRT's plugin, which has numbers for its words."""
    only_attributes(node, f"{_COMMON} spatial_scale mode coordinate_transformation_mode")
    x, boxes, indices = inputs(node, "X rois batch_indices")
    usual = "half_pixel" if plugin or node.opset >= 16 else "output_half_pixel"
    aligned = _choice(node, "coordinate_transformation_mode", usual, _HALF_PIXEL)
    pooling = _choice(
        node,
        "mode",
        "avg",
        {"avg": "mean", 1: "mean", "max": "largest corner", 0: "largest corner"},
    )
    boxes = shaped("rois", boxes, None, 4)
    indices = shaped("batch_indices", indices, boxes.static(0))
    align = replace(_align(node, [x], boxes, 1, 0, aligned), indices=indices, pooling=pooling)
    words = all(
        isinstance(node.attribute(name, ""), str)
        for name in ("mode", "coordinate_transformation_mode")
    )
    return ParsedNode(align, standard=not node.domain and words and node.opset >= align.first_opset)


def mmcv(node: Node, rotated: bool) -> ParsedNode:
    only_attributes(node, f"{_COMMON} spatial_scale aligned {'clockwise' if rotated else 'mode'}")
    x, boxes = inputs(node, "X rois")
    aligned = _flag(node, "aligned", 1)
    align = _align(node, [x], shaped("rois", boxes, None, 5 + rotated), None, 0, aligned)
    if rotated:
        return ParsedNode(replace(align, turns=-1 if _flag(node, "clockwise", 0) else 1))
    pooling = _choice(node, "mode", "avg", {"avg": "mean", "max": "largest sample"})
    return ParsedNode(replace(align, pooling=pooling))


def multi_level(node: Node, rotated: bool) -> ParsedNode:
    """As MMDetection's extractor. mmdeploy's plugin enlarges and clamps boxes differently."""
    own = "featmap_strides finest_scale roi_scale_factor aligned"
    only_attributes(node, f"{_COMMON} {own} {'clockwise' if rotated else 'pool_mode'}")
    strides = node.attribute("featmap_strides")
    count = whole(
        "number of featmap_strides",
        len(strides) if isinstance(strides, list) else None,
        1,
        limits.LEVELS,
    )
    boxes, *maps = inputs(node, "rois" + " map" * count)
    if min(real("featmap_strides", stride) for stride in strides) <= 0:
        raise Refusal("its featmap_strides should be above 0")
    aligned = _flag(node, "aligned", 0)
    align = replace(
        _align(node, maps, shaped("rois", boxes, None, 5 + rotated), 7, 2, aligned),
        scales=tuple(1 / stride for stride in strides),
        finest=whole("finest_scale", node.attribute("finest_scale", 56), 1),
        enlarges=real("roi_scale_factor", node.attribute("roi_scale_factor", -1)),
    )
    note = "its output_height and output_width are followed as written; mmdeploy swaps them"
    notes = (note,) if align.bins[0] != align.bins[1] else ()
    if rotated:
        return ParsedNode(replace(align, turns=-1 if _flag(node, "clockwise", 0) else 1), notes)
    return ParsedNode(
        replace(align, pooling=_choice(node, "pool_mode", 0, {1: "mean", 0: "largest sample"})),
        notes,
    )


def _align(
    node: Node, maps: list[Tensor], boxes: Tensor, bins: int | None, samples: int, aligned: bool
) -> RoiAlign:
    """`bins` and `samples` are the defaults."""
    first = shaped("X", maps[0], *[None] * 4)
    maps = [
        shaped("X", floating("X", x), first.static(0), first.static(1), None, None) for x in maps
    ]
    rows, columns = (
        whole(name, node.attribute(name, bins), 1, limits.BINS) for name in _COMMON.split()[:2]
    )
    return RoiAlign(
        tuple(not_empty("X", x, slice(2, None)) for x in maps),
        floating("rois", boxes),
        None,
        (rows, columns),
        (real("spatial_scale", node.attribute("spatial_scale", 1.0)),),
        max(
            whole(
                "sampling_ratio", node.attribute("sampling_ratio", samples), -1, limits.BIN_SAMPLES
            ),
            0,
        ),
        "mean",
        aligned,
    )


def _flag(node: Node, name: str, default: int) -> bool:
    return bool(whole(name, node.attribute(name, default), 0, 1))


def _choice(node: Node, name: str, default: object, meanings: dict[Any, Any]) -> Any:
    value = node.attribute(name, default)
    if not isinstance(value, str | int) or value not in meanings:
        raise Refusal(f"its {name} is {repr(value)[:40]}, which is none of {list(meanings)}")
    return meanings[value]


NAMES: dict[str, Parser] = {
    "RoiAlign": standard,
    "ROIAlign_TRT": partial(standard, plugin=True),
    "MMCVRoiAlign": partial(mmcv, rotated=False),
    "MMCVRoIAlignRotated": partial(mmcv, rotated=True),
    "MMCVMultiLevelRoiAlign": partial(multi_level, rotated=False),
    "MMCVMultiLevelRotatedRoiAlign": partial(multi_level, rotated=True),
}
