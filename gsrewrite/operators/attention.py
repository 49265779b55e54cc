"""The plugin nodes for multi-scale deformable attention.

Each query and head is a point whose terms are all its samples, on every level.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gsrewrite import limits
from gsrewrite.emit.graph import Builder, Size, Value
from gsrewrite.emit.layout import label
from gsrewrite.errors import Misfit, Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import INT64, Array, Feeds, Tensor, either, product, static_size
from gsrewrite.operators.base import Description, Operator, ParsedNode, Parser
from gsrewrite.operators.interpolation import grid_sample
from gsrewrite.operators.parsing import floating, ignored, inputs, not_empty, shaped, whole
from gsrewrite.operators.probing import Probe, entries_or, levels_or, shape_or, size_or
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Axis, Level, Sample, Sampling


@dataclass(frozen=True)
class Attention(Description):
    """value (N, S, M, D), locations (N, Q, M, L, P, 2), weights (N, Q, M, L, P) -> (N, Q, M, D)."""

    value: Tensor
    shapes: Tensor  # (L, 2): each level's height and width
    starts: Tensor  # (L): each level's first row of value
    locations: Tensor
    weights: Tensor
    levels: int
    merge_heads: bool  # the result is (N, Q, M·D)

    @property
    def result(self) -> Tensor:
        (batch, _, heads, depth), at = self.value.dims, self.locations.dims
        heads = either(heads, at[2])
        tail = (product([heads, depth]),) if self.merge_heads else (heads, depth)
        return Tensor("", self.value.dtype, (either(batch, at[0]), at[1], *tail))

    def __str__(self) -> str:
        return "deformable attention"


def plugin(node: Node, merge_heads: bool) -> ParsedNode:
    names = "value spatial_shapes level_start_index locations weights"
    value, shapes, starts, locations, weights = inputs(node, names)
    if node.attribute("Mode", 0) != 0:
        raise Refusal("its Mode is not 0, so its inputs have other meanings")
    if locations.rank != 6:  # BEVFormer passes five other inputs under the same names
        raise Misfit(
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
    return ParsedNode(attention, ignored(node, "im2col_step Mode"))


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


NAMES: dict[str, Parser] = {
    "MMCVMultiScaleDeformableAttention": partial(plugin, merge_heads=True),
    "MultiScaleDeformableAttentionPlugin": partial(plugin, merge_heads=True),
    "MultiscaleDeformableAttnPlugin_TRT": partial(plugin, merge_heads=False),
    "MSDAPlugin": partial(plugin, merge_heads=False),
}


def lower(b: Builder, attention: Attention, sample: Sample) -> Value:
    value, locations, weights = attention.value, attention.locations, attention.weights
    dtype = real_type(b, value, locations)
    batch, heads = (b.size((value, axis), (locations, axis)) for axis in (0, 2))
    queries, points = (b.size((locations, axis), (weights, axis)) for axis in (1, 4))
    each = {"n": batch, "p": queries, "h": heads, "g": points * attention.levels}
    samples = sample(
        Sampling(
            label(b.pixels(value), n=batch, s=b.size((value, 1)), h=heads, c=b.size((value, 3))),
            read_levels(b, attention.shapes, attention.starts, attention.levels, points),
            label(b.coordinates(locations).cast(dtype), **each, r=2),
            dtype,
            normalized=True,
            weights=label(b.pixels(weights).cast(dtype), **each),
        )
    )
    result = samples.arrange("n", "p", *(["hc"] if attention.merge_heads else "hc"))
    return result.cast(value.dtype)


def read_levels(
    b: Builder, shapes: Tensor, starts: Tensor, count: int, points: Size
) -> tuple[Level, ...]:
    """The levels that these tensors list, each read at so many locations in [0, 1]."""
    levels = []
    for place in range(count):
        height, width = (b.entry(shapes, 2 * place + axis) for axis in (0, 1))
        levels.append(
            Level((Axis(width, 2, -1), Axis(height, 2, -1)), points, b.entry(starts, place))
        )
    return tuple(levels)


def evaluate(attention: Attention, feeds: Feeds) -> Array:
    tensors = attention.value, attention.shapes, attention.starts, attention.locations
    result = deformable_attention(*(feeds[t.name] for t in (*tensors, attention.weights)))
    batch, queries, heads, depth = result.shape
    return result.reshape(batch, queries, heads * depth) if attention.merge_heads else result


def deformable_attention(
    value: Array, shapes: Array, starts: Array, locations: Array, weights: Array
) -> Array:
    """Sum weighted samples of value (N, S, M, D) at locations (N, Q, M, L, P, 2): (N, Q, M, D)."""
    batch, _, heads, depth = value.shape
    result = np.zeros((batch, locations.shape[1], heads, depth))
    for level, ((height, width), start) in enumerate(zip(shapes, starts)):
        for head in range(heads):
            pixels = value[:, start : start + height * width, head]
            image = pixels.transpose(0, 2, 1).reshape(batch, depth, height, width)
            grid = 2 * locations[:, :, head, level].astype(np.float64) - 1
            samples = grid_sample(image, grid, "linear", "zeros", False)
            result[:, :, head] += np.einsum("ndqp,nqp->nqd", samples, weights[:, :, head, level])
    return result


def draw(probe: Probe, attention: Attention) -> None:
    shapes = levels_or(attention.shapes, attention.levels, attention.value.static(1))
    areas = shapes.prod(axis=1)
    starts = entries_or(attention.starts, (areas.cumsum() - areas).tolist())
    batch, heads = (
        size_or(2, (attention.value, a), (attention.locations, a), (attention.weights, a))
        for a in (0, 2)
    )
    queries, points = (size_or(3, (attention.locations, a), (attention.weights, a)) for a in (1, 4))
    probe.values(
        attention.value, shape_or(attention.value, [batch, int(max(starts + areas)), heads, 4])
    )
    probe.put(attention.shapes, shapes, INT64)
    probe.put(attention.starts, starts, INT64)
    levels = [probe.points(size, [batch, queries, heads, points]) for size in shapes.tolist()]
    probe.put(attention.locations, np.stack(levels, 3))
    probe.put(
        attention.weights,
        probe.rng.random([batch, queries, heads, attention.levels, points]) / points,
    )


OPERATOR = Operator(Attention, NAMES, lower, evaluate, draw, is_attention=True)
