"""CorrSampler, which `gsrewrite.pytorch.export` writes for RAFT-Stereo's correlation lookup.

Each row of the volume is an image with one axis, read in a window.
"""

from dataclasses import dataclass

import numpy as np

from gsrewrite import limits
from gsrewrite.emit.graph import Builder, Value, multiply
from gsrewrite.emit.layout import label
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Array, Feeds, Tensor
from gsrewrite.operators.base import Description, Operator, ParsedNode, Parser
from gsrewrite.operators.interpolation import interpolate
from gsrewrite.operators.parsing import floating, ignored, inputs, not_empty, shaped, whole
from gsrewrite.operators.probing import Probe, shape_or, size_or
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Axis, Level, Sample, Sampling


@dataclass(frozen=True)
class Correlation(Description):
    """volume (B, H, W, W2), coords (B, 1 or more, H, W) in pixels -> (B, 2 radius + 1, H, W)."""

    volume: Tensor
    coords: Tensor
    radius: int

    @property
    def result(self) -> Tensor:
        batch, height, width, _ = self.volume.dims
        return Tensor("", self.volume.dtype, (batch, 2 * self.radius + 1, height, width))

    def __str__(self) -> str:
        return f"correlation lookup, radius {self.radius}"


def corr_sampler(node: Node) -> ParsedNode:
    volume, coords = inputs(node, "volume coords")
    volume = not_empty("volume", shaped("volume", volume, None, None, None, None), slice(3, 4))
    coords = shaped("coords", coords, volume.static(0), None, volume.static(1), volume.static(2))
    radius = whole("radius", node.attribute("radius"), 0, limits.RADIUS)
    coords = not_empty("coords", floating("coords", coords), slice(1, 2))
    return ParsedNode(
        Correlation(floating("volume", volume), coords, radius), ignored(node, "radius")
    )


NAMES: dict[str, Parser] = {"CorrSampler": corr_sampler}


def lower(b: Builder, lookup: Correlation, sample: Sample) -> Value:
    places = zip((0, 1, 2), (0, 2, 3))
    batch, height, width = (b.size((lookup.volume, v), (lookup.coords, c)) for v, c in places)
    rows, length = multiply([batch, height, width]), b.size((lookup.volume, 3))
    dtype = real_type(b, lookup.volume, lookup.coords)
    steps = range(-lookup.radius, lookup.radius + 1)

    coords = b.coordinates(lookup.coords)
    coords = coords if lookup.coords.static(1) == 1 else coords.slice(1, 0, 1)
    image = label(b.pixels(lookup.volume), n=rows, s=length)
    level, at = Level((Axis(length),)), label(coords.cast(dtype), n=rows)
    samples = sample(Sampling(image, (level,), at, dtype, window=(tuple(steps),)))
    windows = samples.split("n", b=batch, q=height * width)
    result = windows.arrange("b", "x", "q").reshape(batch, len(steps), height, width)
    return result.cast(lookup.volume.dtype)


def evaluate(lookup: Correlation, feeds: Feeds) -> Array:
    return correlation_lookup(feeds[lookup.volume.name], feeds[lookup.coords.name], lookup.radius)


def correlation_lookup(volume: Array, coords: Array, radius: int) -> Array:
    """Read each row of volume (B, H, W, W2) around coords (B, 1, H, W): (B, 2r + 1, H, W)."""
    batch, height, width, length = volume.shape
    rows = volume.reshape(batch * height * width, 1, length)
    positions = coords[:, 0].astype(np.float64).reshape(-1, 1) + np.arange(-radius, radius + 1)
    window = interpolate(rows, [positions]).reshape(batch, height, width, 2 * radius + 1)
    return window.transpose(0, 3, 1, 2)


def draw(probe: Probe, lookup: Correlation) -> None:
    pairs = zip((2, 3, 4), (0, 1, 2), (0, 2, 3))
    batch, height, width = (size_or(n, (lookup.volume, v), (lookup.coords, c)) for n, v, c in pairs)
    length = size_or(9, (lookup.volume, 3))
    probe.values(lookup.volume, [batch, height, width, length])
    places = probe.fractions(length, shape_or(lookup.coords, [batch, 1, height, width]))
    probe.put(lookup.coords, places * length - 0.5)


OPERATOR = Operator(Correlation, NAMES, lower, evaluate, draw)
