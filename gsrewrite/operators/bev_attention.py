"""BEVFormer's attention, which takes offsets and logits in place of locations and weights.

position = anchor·size + offset - 0.5, and the weights are a softmax over all levels' points.
"""

from dataclasses import dataclass

import numpy as np

from gsrewrite import limits
from gsrewrite.emit.graph import Builder, Value, number
from gsrewrite.emit.layout import label
from gsrewrite.errors import Misfit
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import FLOAT32, INT64, Array, Feeds, Tensor, either, product
from gsrewrite.operators.attention import check_levels, deformable_attention
from gsrewrite.operators.base import Description, Operator, ParsedNode, Parser
from gsrewrite.operators.parsing import floating, inputs, not_empty, only_attributes, shaped, whole
from gsrewrite.operators.probing import Probe, levels_or, shape_or, size_or
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Axis, Level, Sample, Sampling


@dataclass(frozen=True)
class BevAttention(Description):
    """value (N, S, M, D) -> (N, Q, M, D), with levels that lie end to end.

    Point p of a level is at anchor p mod A, moved by an offset in that level's pixels.
    """

    value: Tensor
    shapes: Tensor  # (L, 2): each level's height and width
    anchors: Tensor  # (N, Q, ..., 2·A) in [0, 1]
    offsets: Tensor  # (N, Q, M, L, P, 2), in any shape
    logits: Tensor  # (N, Q, M, L·P), in any shape
    levels: int
    points: int
    anchor_count: int

    @property
    def result(self) -> Tensor:
        (batch, _, heads, depth), at = self.value.dims, self.anchors.dims
        return Tensor("", self.value.dtype, (either(batch, at[0]), at[1], heads, depth))

    def __str__(self) -> str:
        return "anchored deformable attention"


def plugin(node: Node) -> ParsedNode:
    only_attributes(node, "")
    names = "value spatial_shapes reference offsets logits"
    value, shapes, anchors, offsets, logits = inputs(node, names)
    value = not_empty("value", shaped("value", floating("value", value), *[None] * 4), slice(1, 2))
    shapes = shaped("spatial_shapes", shapes, None, 2)
    levels = whole("number of levels", shapes.static(0), 1, limits.LEVELS)
    check_levels(shapes, None, value.static(1))

    # Forks pass level starts and locations under this name, and give a result of another shape.
    if (anchors.rank or 0) < 3:
        raise Misfit("its third input is not known to hold reference points (N, Q, ..., 2·A)")
    free = [None] * (len(anchors.dims) - 1)
    anchors = shaped("reference", floating("reference", anchors), value.static(0), *free)
    queries = anchors.static(1)
    count = _per_query("reference", anchors, 2, queries)
    if count * 2 != anchors.static(-1):
        raise Misfit("its reference points should all lie on their last axis")
    terms = whole("number of heads", value.static(2), 1) * levels
    points = _per_query("logits", floating("logits", logits), terms, queries)
    moves = _per_query("offsets", floating("offsets", offsets), 2 * terms, queries)
    if moves != points or points % count:
        raise Misfit(f"its offsets and logits should have as many points, a multiple of {count}")
    return ParsedNode(BevAttention(value, shapes, anchors, offsets, logits, levels, points, count))


def _per_query(name: str, tensor: Tensor, unit: int, queries: int | None) -> int:
    """How many units the tensor (N, Q, ...) holds for each query."""
    size = product(tensor.dims[2:]) if (tensor.rank or 0) > 2 else None
    same_queries = len({queries, tensor.static(1)} - {None}) <= 1
    if not isinstance(size, int) or not size or size % unit or not same_queries:
        raise Misfit(
            f"its {name} is not known to be (N, Q, ...) with a multiple of {unit} per query"
        )
    return size // unit


NAMES: dict[str, Parser] = dict.fromkeys(
    ["MultiScaleDeformableAttnTRT", "MultiScaleDeformableAttnTRT2"], plugin
)


def lower(b: Builder, attention: BevAttention, sample: Sample) -> Value:
    value, dtype = attention.value, real_type(b, attention.value, attention.offsets)
    batch, queries = b.size((value, 0), (attention.anchors, 0)), b.size((attention.anchors, 1))
    heads, terms = b.size((value, 2)), attention.levels * attention.points

    levels: list[Level] = []
    for place in range(attention.levels):
        axes = tuple(Axis(b.entry(attention.shapes, 2 * place + a), 1, -0.5) for a in (1, 0))
        levels.append(Level(axes, attention.points, sum(level.pixels for level in levels)))
    sizes = [
        number(axis.size, dtype)
        for level in levels
        for _ in range(attention.points)
        for axis in level.axes
    ]
    anchors = b.coordinates(attention.anchors).cast(dtype)
    anchors = anchors.reshape(batch, queries, 1, 2 * attention.anchor_count)
    anchors = b.concat([anchors] * (terms // attention.anchor_count), 3)
    offsets = b.coordinates(attention.offsets).cast(dtype).reshape(batch, queries, heads, 2 * terms)
    positions = offsets + anchors * b.table(sizes, (1, 1, 1, 2 * terms), dtype)
    logits = b.pixels(attention.logits).cast(FLOAT32).reshape(batch, queries, heads, terms)

    each = {"n": batch, "p": queries, "h": heads, "g": terms}
    image = label(b.pixels(value), n=batch, s=b.size((value, 1)), h=heads, c=b.size((value, 3)))
    weights = label(logits.apply("Softmax", axis=3).cast(dtype), **each)
    samples = sample(
        Sampling(image, tuple(levels), label(positions, **each, r=2), dtype, weights=weights)
    )
    return samples.arrange("n", "p", "h", "c").cast(value.dtype)


def evaluate(attention: BevAttention, feeds: Feeds) -> Array:
    value, shapes = feeds[attention.value.name], feeds[attention.shapes.name].astype(np.int64)
    anchors = feeds[attention.anchors.name].astype(np.float64)
    lead = (*anchors.shape[:2], value.shape[2])
    each = (*lead, attention.levels, attention.points)
    anchors = anchors.reshape(*lead[:2], 1, 1, attention.anchor_count, 2)
    anchors = anchors[..., np.arange(attention.points) % attention.anchor_count, :]
    locations = anchors + feeds[attention.offsets.name].reshape(*each, 2) / shapes[:, None, ::-1]
    logits = feeds[attention.logits.name].astype(np.float64).reshape(each)
    powers = np.exp(logits - logits.max((3, 4), keepdims=True))
    weights, areas = powers / powers.sum((3, 4), keepdims=True), shapes.prod(1)
    return deformable_attention(value, shapes, areas.cumsum() - areas, locations, weights)


def draw(probe: Probe, attention: BevAttention) -> None:
    per_query = attention.anchors, attention.offsets, attention.logits
    shapes = levels_or(attention.shapes, attention.levels, attention.value.static(1))
    batch = size_or(2, (attention.value, 0), *((tensor, 0) for tensor in per_query))
    queries = size_or(5, *((tensor, 1) for tensor in per_query))
    anchors, offsets, logits = (
        shape_or(t, [batch, queries, *[1] * (len(t.dims) - 2)]) for t in per_query
    )
    probe.values(
        attention.value, shape_or(attention.value, [batch, int(shapes.prod(1).sum()), 2, 4])
    )
    probe.put(attention.shapes, shapes, INT64)
    probe.put(attention.anchors, probe.fractions(int(shapes.max()), anchors))
    probe.put(attention.offsets, probe.rng.uniform(-2, 2, offsets))
    probe.put(attention.logits, probe.rng.uniform(-2, 2, logits))


OPERATOR = Operator(BevAttention, NAMES, lower, evaluate, draw, is_attention=True)
