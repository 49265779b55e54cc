from gsrewrite import limits
from gsrewrite.errors import Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Tensor, product
from gsrewrite.operators.attention.dialects import check_levels
from gsrewrite.operators.bev_attention.description import BevAttention
from gsrewrite.operators.contract import floating, inputs, not_empty, only_attributes, shaped, whole
from gsrewrite.operators.record import Dialect, Reading


def plugin(node: Node) -> Reading:
    only_attributes(node, "")
    value, shapes, anchors, offsets, logits = inputs(
        node, "value spatial_shapes reference offsets logits"
    )
    value = not_empty("value", shaped("value", floating("value", value), *[None] * 4), slice(1, 2))
    shapes = shaped("spatial_shapes", shapes, None, 2)
    levels = whole("number of levels", shapes.static(0), 1, limits.LEVELS)
    check_levels(shapes, None, value.static(1))

    # Forks pass level starts and locations under this name, and give a result of another shape.
    if (anchors.rank or 0) < 3:
        raise Refusal("its third input is not known to hold reference points (N, Q, ..., 2·A)")
    anchors = shaped(
        "reference",
        floating("reference", anchors),
        value.static(0),
        *[None] * (len(anchors.dims) - 1),
    )
    queries = anchors.static(1)
    count = _per_query("reference", anchors, 2, queries)
    if count * 2 != anchors.static(-1):
        raise Refusal("its reference points should all lie on their last axis")
    terms = whole("number of heads", value.static(2), 1) * levels
    points = _per_query("logits", floating("logits", logits), terms, queries)
    if (
        _per_query("offsets", floating("offsets", offsets), 2 * terms, queries) != points
        or points % count
    ):
        raise Refusal(f"its offsets and logits should have as many points, a multiple of {count}")
    return Reading(BevAttention(value, shapes, anchors, offsets, logits, levels, points, count))


def _per_query(name: str, tensor: Tensor, unit: int, queries: int | None) -> int:
    """How many units the tensor (N, Q, ...) holds for each query."""
    size = product(tensor.dims[2:]) if (tensor.rank or 0) > 2 else None
    if (
        not isinstance(size, int)
        or not size
        or size % unit
        or len({queries, tensor.static(1)} - {None}) > 1
    ):
        raise Refusal(
            f"its {name} is not known to be (N, Q, ...) with a multiple of {unit} per query"
        )
    return size // unit


NAMES: dict[str, Dialect] = dict.fromkeys(
    ["MultiScaleDeformableAttnTRT", "MultiScaleDeformableAttnTRT2"], plugin
)
