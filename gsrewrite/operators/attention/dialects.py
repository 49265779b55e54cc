"""The plugin nodes for multi-scale deformable attention."""

from functools import partial

from gsrewrite import limits
from gsrewrite.errors import Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Tensor, static_size
from gsrewrite.operators.attention.description import Attention
from gsrewrite.operators.contract import floating, ignored, inputs, not_empty, shaped, whole
from gsrewrite.operators.record import Dialect, Reading


def plugin(node: Node, merge_heads: bool) -> Reading:
    names = "value spatial_shapes level_start_index locations weights"
    value, shapes, starts, locations, weights = inputs(node, names)
    if node.attribute("Mode", 0) != 0:
        raise Refusal("its Mode is not 0, so its inputs have other meanings")
    if locations.rank != 6:  # BEVFormer passes five other inputs under the same names
        raise Refusal(
            f"its locations should have the 6 axes (N, Q, M, L, P, 2), but their rank is "
            f"{locations.rank or 'unknown'}; BEVFormer's fused inputs belong to a node named "
            "MultiScaleDeformableAttnTRT"
        )
    value = not_empty("value", shaped("value", value, None, None, None, None), slice(1, 2))
    locations = shaped(
        "locations", locations, value.static(0), None, value.static(2), None, None, 2
    )
    weights = shaped("weights", weights, *(locations.static(axis) for axis in range(5)))
    shapes, starts = shaped("spatial_shapes", shapes, None, 2), shaped("starts", starts, None)
    count = static_size((locations, 3), (weights, 3), (shapes, 0), (starts, 0))
    levels = whole("number of levels", count, 1, limits.LEVELS)
    shapes, starts = shaped("spatial_shapes", shapes, levels, 2), shaped("starts", starts, levels)
    check_levels(shapes, starts, value.static(1))
    value, locations = floating("value", value), floating("locations", locations)
    attention = Attention(value, shapes, starts, locations, weights, levels, merge_heads)
    return Reading(attention, ignored(node, "im2col_step Mode"))


def check_levels(shapes: Tensor, starts: Tensor | None, length: int | None) -> None:
    """Without `starts`, the levels lie end to end."""
    for tensor, low in ((shapes, 1), (starts, 0)):
        for entry in (
            [] if not tensor or tensor.constant is None else tensor.constant.ravel().tolist()
        ):
            whole("level sizes and starts", entry, low)
    if shapes.constant is None or length is None or (starts and starts.constant is None):
        return
    areas = shapes.constant.astype(object).reshape(-1, 2).prod(1)
    firsts = None if starts is None else starts.constant
    if (end := areas.sum() if firsts is None else max(firsts.ravel() + areas)) > length:
        raise Refusal(f"its levels end at row {end}, but its value has only {length}")


NAMES: dict[str, Dialect] = {
    "MMCVMultiScaleDeformableAttention": partial(plugin, merge_heads=True),
    "MultiScaleDeformableAttentionPlugin": partial(plugin, merge_heads=True),
    "MultiscaleDeformableAttnPlugin_TRT": partial(plugin, merge_heads=False),
    "MSDAPlugin": partial(plugin, merge_heads=False),
}
