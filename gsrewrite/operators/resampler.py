"""TensorFlow's Resampler."""

from dataclasses import dataclass

import numpy as np

from gsrewrite.emit.graph import Builder, Value, multiply
from gsrewrite.emit.layout import label
from gsrewrite.errors import Misfit
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Array, Feeds, Tensor, either
from gsrewrite.operators.base import Description, Operator, ParsedNode, Parser
from gsrewrite.operators.interpolation import interpolate
from gsrewrite.operators.parsing import floating, inputs, not_empty, only_attributes, shaped
from gsrewrite.operators.probing import Probe, shape_or, size_or
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Axis, Level, Sample, Sampling


@dataclass(frozen=True)
class Resampler(Description):
    """image (N, H, W, C), read linearly at pixel positions (N, ..., 2) of (x, y) -> (N, ..., C)."""

    image: Tensor
    points: Tensor

    @property
    def result(self) -> Tensor:
        x, at = self.image.dims, self.points.dims
        return Tensor("", self.image.dtype, (either(x[0], at[0]), *at[1:-1], x[3]))

    def __str__(self) -> str:
        return "channels-last resampler"


def resampler(node: Node) -> ParsedNode:
    only_attributes(node, "T")
    image, points = inputs(node, "data warp")
    image = not_empty("data", shaped("data", floating("data", image), *[None] * 4), slice(1, 3))
    if (points.rank or 0) < 2:
        raise Misfit("its warp is not known to have the shape (N, ..., 2)")
    points = shaped(
        "warp", floating("warp", points), image.static(0), *[None] * (len(points.dims) - 2), 2
    )
    return ParsedNode(Resampler(image, points))


NAMES: dict[str, Parser] = dict.fromkeys(["Resampler", "Addons>Resampler"], resampler)


def lower(b: Builder, sampler: Resampler, sample: Sample) -> Value:
    x, dtype = sampler.image, real_type(b, sampler.image, sampler.points)
    batch = b.size((x, 0), (sampler.points, 0))
    height, width, channels = (b.size((x, axis)) for axis in (1, 2, 3))
    shape = [b.size((sampler.points, axis)) for axis in range(1, len(sampler.points.dims) - 1)]
    image = label(b.pixels(x), n=batch, s=height * width, c=channels)
    at = label(b.coordinates(sampler.points).cast(dtype), n=batch, p=multiply(shape), r=2)
    samples = sample(Sampling(image, (Level((Axis(width), Axis(height))),), at, dtype))
    result = samples.arrange("n", "p", "c").reshape(batch, *shape, channels)
    return result.cast(x.dtype)


def evaluate(sampler: Resampler, feeds: Feeds) -> Array:
    x, y = np.moveaxis(feeds[sampler.points.name].astype(np.float64), -1, 0)
    return np.moveaxis(interpolate(np.moveaxis(feeds[sampler.image.name], -1, 1), [y, x]), 1, -1)


def draw(probe: Probe, sampler: Resampler) -> None:
    batch = size_or(2, (sampler.image, 0), (sampler.points, 0))
    image = shape_or(sampler.image, [batch, 5, 7, 3])
    points = shape_or(sampler.points, [batch, *[4] * (len(sampler.points.dims) - 2)])
    probe.values(sampler.image, image)
    probe.put(sampler.points, probe.points(image[1:3], points) * image[2:0:-1] - 0.5)


OPERATOR = Operator(Resampler, NAMES, lower, evaluate, draw)
