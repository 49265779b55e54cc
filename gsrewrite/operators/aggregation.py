"""Sparse4D's aggregation of features from several cameras.

Each level of each camera is a level of deformable attention, and each group a head.
"""

from dataclasses import dataclass

import numpy as np

from gsrewrite import limits
from gsrewrite.emit.graph import Builder, Value
from gsrewrite.emit.layout import label
from gsrewrite.errors import Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import INT64, Array, Feeds, Tensor, either, static_size
from gsrewrite.operators.attention import check_levels, read_levels
from gsrewrite.operators.base import Description, Operator, ParsedNode, Parser
from gsrewrite.operators.interpolation import interpolate
from gsrewrite.operators.parsing import floating, inputs, not_empty, only_attributes, shaped, whole
from gsrewrite.operators.probing import Probe, entries_or, levels_or, shape_or, size_or
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Sample, Sampling


@dataclass(frozen=True)
class Aggregation(Description):
    """features (N, S, C), summed over points, cameras and levels -> (N, A, C).

    A location serves every level of its camera, and adds nothing unless it is inside (0, 1).
    """

    features: Tensor
    shapes: Tensor  # (cameras, L, 2): each level's height and width
    starts: Tensor  # (cameras, L)
    locations: Tensor  # (N, A, P, cameras, 2)
    weights: Tensor  # (N, A, P, cameras, L, G), each for C / G channels
    cameras: int
    levels: int
    groups: int

    @property
    def result(self) -> Tensor:
        (batch, _, channels), at = self.features.dims, self.locations.dims
        return Tensor("", self.features.dtype, (either(batch, at[0]), at[1], channels))

    def __str__(self) -> str:
        return f"deformable aggregation, {self.cameras} cameras"


def plugin(node: Node) -> ParsedNode:
    only_attributes(node, "")
    names = "feat shapes starts locations weights"
    features, shapes, starts, locations, weights = inputs(node, names)
    features, locations = floating("feat", features), floating("locations", locations)
    features = not_empty("feat", shaped("feat", features, None, None, None), slice(1, 2))
    locations = shaped("locations", locations, features.static(0), None, None, None, 2)
    weights = shaped("weights", weights, *map(locations.static, range(4)), None, None)
    shapes = shaped("shapes", shapes, None, None, 2)
    cameras = whole("number of cameras", static_size((locations, 3), (weights, 3), (shapes, 0)), 1)
    count = static_size((weights, 4), (shapes, 1))
    levels = whole("number of levels", count, 1, limits.LEVELS // cameras)
    shapes = shaped("shapes", shapes, cameras, levels, 2)
    starts = shaped("starts", starts, cameras, levels)
    check_levels(shapes, starts, features.static(1))
    groups = whole("number of groups", weights.static(5), 1)
    if (features.static(2) or 0) % groups:
        raise Refusal(f"its channels do not divide into {groups} groups")
    return ParsedNode(
        Aggregation(features, shapes, starts, locations, weights, cameras, levels, groups)
    )


NAMES: dict[str, Parser] = {"DeformableAttentionAggrPlugin": plugin}


def lower(b: Builder, sampler: Aggregation, sample: Sample) -> Value:
    features, dtype = sampler.features, real_type(b, sampler.features, sampler.locations)
    batch, anchors, points = (
        b.size((sampler.locations, a), (sampler.weights, a)) for a in range(3)
    )
    cameras, groups, count = sampler.cameras, sampler.groups, sampler.cameras * sampler.levels

    # The terms run over cameras (k), levels (l) and points (t). What is outside moves far out.
    each = {"n": batch, "p": anchors, "t": points, "k": cameras}
    locations = label(b.coordinates(sampler.locations).cast(dtype), **each, r=2)
    at = locations.arrange("rk", "", "tn", "p")
    inside = at.above(0) * (1 - at).above(0)
    at = at.clip(0, 1) - 2 * (1 - inside)
    for_levels, for_groups = np.ones((1, sampler.levels, 1, 1)), np.ones((1, groups, 1, 1))
    at = (at * for_levels).reshape(2 * count * points * batch, 1, 1, anchors) * for_groups
    coordinates = label(at, r=2, g=count * points, n=batch, h=groups, p=anchors)
    weights = label(b.pixels(sampler.weights).cast(dtype), **each, l=sampler.levels, h=groups)

    depth = b.size((features, 2)) // groups
    image = label(b.pixels(features), n=batch, s=b.size((features, 1)), h=groups, c=depth)
    levels = read_levels(b, sampler.shapes, sampler.starts, count, points)
    weights = weights.relabel(g="klt", n="n", h="h", p="p")
    samples = sample(Sampling(image, levels, coordinates, dtype, normalized=True, weights=weights))
    return samples.arrange("n", "p", "hc").cast(features.dtype)


def evaluate(sampler: Aggregation, feeds: Feeds) -> Array:
    features, weights = feeds[sampler.features.name], feeds[sampler.weights.name].astype(np.float64)
    batch, _, channels = features.shape
    result = np.zeros((*weights.shape[:2], channels))
    for camera, level in np.ndindex(sampler.cameras, sampler.levels):
        height, width = feeds[sampler.shapes.name][camera, level].astype(int)
        pixels = features[:, int(feeds[sampler.starts.name][camera, level]) :][:, : height * width]
        x, y = np.moveaxis(feeds[sampler.locations.name][:, :, :, camera].astype(np.float64), -1, 0)
        image = np.moveaxis(pixels, -1, 1).reshape(batch, channels, height, width)
        samples = interpolate(image, [y * height - 0.5, x * width - 0.5])
        inside = (x > 0) & (x < 1) & (y > 0) & (y < 1)
        share = weights[:, :, :, camera, level] * inside[..., None]
        result += np.einsum("ncap,napc->nac", samples, share.repeat(channels // sampler.groups, -1))
    return result


def draw(probe: Probe, sampler: Aggregation) -> None:
    shapes = levels_or(sampler.shapes, sampler.cameras * sampler.levels, sampler.features.static(1))
    areas, each = shapes.prod(1), (sampler.cameras, sampler.levels)
    starts = entries_or(sampler.starts, (areas.cumsum() - areas).tolist())
    batch = size_or(2, (sampler.features, 0), (sampler.locations, 0), (sampler.weights, 0))
    lead = [batch, *(size_or(3, (sampler.locations, a), (sampler.weights, a)) for a in (1, 2))]
    probe.values(
        sampler.features,
        shape_or(sampler.features, [batch, int(max(starts + areas)), 2 * sampler.groups]),
    )
    probe.put(sampler.shapes, shapes.reshape(*each, 2), INT64)
    probe.put(sampler.starts, np.reshape(starts, each), INT64)
    probe.put(sampler.locations, probe.points(shapes.max(0).tolist(), [*lead, sampler.cameras]))
    probe.put(sampler.weights, probe.rng.random([*lead, *each, sampler.groups]) / lead[2])


OPERATOR = Operator(Aggregation, NAMES, lower, evaluate, draw, is_attention=True)
