from gsrewrite import limits
from gsrewrite.errors import Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import static_size
from gsrewrite.operators.aggregation.description import Aggregation
from gsrewrite.operators.attention.dialects import check_levels
from gsrewrite.operators.contract import floating, inputs, not_empty, only_attributes, shaped, whole
from gsrewrite.operators.record import Dialect, Reading


def plugin(node: Node) -> Reading:
    only_attributes(node, "")
    features, shapes, starts, locations, weights = inputs(
        node, "feat shapes starts locations weights"
    )
    features = not_empty(
        "feat", shaped("feat", floating("feat", features), None, None, None), slice(1, 2)
    )
    locations = shaped(
        "locations", floating("locations", locations), features.static(0), None, None, None, 2
    )
    weights = shaped("weights", weights, *map(locations.static, range(4)), None, None)
    shapes = shaped("shapes", shapes, None, None, 2)
    cameras = whole("number of cameras", static_size((locations, 3), (weights, 3), (shapes, 0)), 1)
    levels = whole(
        "number of levels", static_size((weights, 4), (shapes, 1)), 1, limits.LEVELS // cameras
    )
    shapes, starts = (
        shaped("shapes", shapes, cameras, levels, 2),
        shaped("starts", starts, cameras, levels),
    )
    check_levels(shapes, starts, features.static(1))
    groups = whole("number of groups", weights.static(5), 1)
    if (features.static(2) or 0) % groups:
        raise Refusal(f"its channels do not divide into {groups} groups")
    return Reading(
        Aggregation(features, shapes, starts, locations, weights, cameras, levels, groups)
    )


NAMES: dict[str, Dialect] = {"DeformableAttentionAggrPlugin": plugin}
