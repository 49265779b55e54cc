"""Multi-scale deformable attention, as Deformable DETR, MMCV and BEVFormer call it."""

from collections.abc import Sequence
from typing import Any

from gsrewrite.pytorch.kernels.call import Call, tensor


def read(
    value: Any,
    spatial_shapes: Any,
    level_start_index: Any,
    sampling_locations: Any,
    attention_weights: Any,
    im2col_step: Any,
) -> Call:
    inputs = (
        tensor("value", value, 4),
        tensor("spatial_shapes", spatial_shapes, 2),
        tensor("level_start_index", level_start_index, 1),
        tensor("sampling_locations", sampling_locations, 6),
        tensor("attention_weights", attention_weights, 5),
    )
    return Call("mmdeploy::MMCVMultiScaleDeformableAttention", inputs, {}, _sizes)


def _sizes(value: Any, _shapes: Any, _starts: Any, locations: Any, _weights: Any) -> Sequence[Any]:
    heads, depth = value[2], value[3]
    return value[0], locations[1], None if heads is None or depth is None else heads * depth
