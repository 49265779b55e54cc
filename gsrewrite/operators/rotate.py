"""BEVFormer's rotation of the previous bird's-eye view."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gsrewrite.emit.graph import Builder, Value
from gsrewrite.emit.layout import label
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import FLOAT32, Array, Feeds, Tensor
from gsrewrite.operators.base import Description, Operator, ParsedNode, Parser
from gsrewrite.operators.interpolation import interpolate
from gsrewrite.operators.parsing import floating, inputs, not_empty, only_attributes, shaped, whole
from gsrewrite.operators.probing import Probe, shape_or
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Axis, Level, Mode, Sample, Sampling


@dataclass(frozen=True)
class Rotate(Description):
    """image (C, H, W), turned by an angle in degrees about a centre (x, y) in pixels."""

    image: Tensor
    angle: Tensor
    centre: Tensor
    mode: Mode

    @property
    def result(self) -> Tensor:
        return Tensor("", self.image.dtype, self.image.shape)

    @property
    def rounds(self) -> bool:
        return self.mode == "nearest"

    def __str__(self) -> str:
        return f"{self.mode} rotation"


def rotate(node: Node) -> ParsedNode:
    only_attributes(node, "interpolation")
    image, angle, centre = inputs(node, "image angle center")
    image = not_empty("image", shaped("image", floating("image", image), *[None] * 3), slice(1, 3))
    angle, centre = shaped("angle", angle, *[1] * (angle.rank or 0)), shaped("center", centre, 2)
    if not whole("interpolation", node.attribute("interpolation"), 0, 1):
        return ParsedNode(Rotate(image, angle, centre, "linear"))
    note = "ties round to even, as in PyTorch; what the plugin does with them is not known"
    return ParsedNode(Rotate(image, angle, centre, "nearest"), (note,))


NAMES: dict[str, Parser] = dict.fromkeys(["RotateTRT", "RotateTRT2", "RotatePlugin"], rotate)


def lower(b: Builder, rotate: Rotate, sample: Sample) -> Value:
    dtype = real_type(b, rotate.image)
    channels, height, width = (b.size((rotate.image, axis)) for axis in range(3))
    angle = b.coordinates(rotate.angle).cast(FLOAT32) * np.full((1, 1, 1), -math.pi / 180)
    cos, sin = angle.apply("Cos").cast(dtype), angle.apply("Sin").cast(dtype)
    cx, cy = (b.coordinates(rotate.centre).cast(dtype) - 0.5).reshape(2, 1, 1).split(0, [1, 1])
    dx = b.arange(width, dtype).reshape(1, 1, width) - cx
    dy = b.arange(height, dtype).reshape(1, height, 1) - cy
    positions = b.concat([(dx * cos + cx) + dy * sin, (cy - dx * sin) + dy * cos], 0)

    image = label(b.pixels(rotate.image), c=channels, s=height * width)
    level, at = Level((Axis(width), Axis(height))), label(positions, r=2, p=height * width)
    samples = sample(Sampling(image, (level,), at, dtype, rotate.mode, columns=width))
    result = samples.arrange("c", "p").reshape(channels, height, width)
    return result.cast(rotate.image.dtype)


def evaluate(rotate: Rotate, feeds: Feeds, nudge: Sequence[float] = (0, 0)) -> Array:
    image, (cx, cy) = feeds[rotate.image.name], feeds[rotate.centre.name].astype(np.float64)
    angle = -math.radians(feeds[rotate.angle.name].item())
    rows, columns = np.indices(image.shape[1:])[:, None]
    dx, dy = columns + 0.5 - cx, rows + 0.5 - cy
    x = dx * math.cos(angle) + dy * math.sin(angle) + cx - 0.5
    y = -dx * math.sin(angle) + dy * math.cos(angle) + cy - 0.5
    return np.asarray(interpolate(image[None], [y + nudge[0], x + nudge[1]], rotate.mode)[0])


def near_ties(rotate: Rotate, feeds: Feeds, half: bool) -> Iterator[Array]:
    step = (2e-3 if half else 1e-6) * max(feeds[rotate.image.name].shape[1:])
    for nudge in itertools.product((-step, step), repeat=2):
        yield evaluate(rotate, feeds, nudge)


def draw(probe: Probe, rotate: Rotate) -> None:
    image = shape_or(rotate.image, [3, 5, 7])
    probe.values(rotate.image, image)
    probe.longest = max(image[1:])
    angle, centre = probe.rng.uniform(-180, 180), probe.rng.uniform(0.2, 0.8, 2) * image[:0:-1]
    if rotate.mode == "nearest":  # right angles, about a centre that keeps every point off a tie
        angle, centre = 90.0 * round(angle / 90), np.add(np.floor(centre), (0.125, 0))
    probe.put(rotate.angle, np.full([1] * len(rotate.angle.dims), angle))
    probe.put(rotate.centre, centre)


OPERATOR = Operator(
    Rotate,
    NAMES,
    lower,
    evaluate,
    draw,
    near_ties=near_ties,
)
