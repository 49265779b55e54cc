"""AffineGrid, and PyTorch's affine_grid_generator.

theta times (x, y, z, 1), summed by broadcasting so that no base grid is stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gsrewrite.emit.graph import Builder, Size, Value, multiply, number
from gsrewrite.emit.layout import Labelled, label
from gsrewrite.errors import Misfit, Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import (
    INT32,
    INT64,
    UNKNOWN,
    Array,
    Feeds,
    Tensor,
    either,
    unknown_size,
)
from gsrewrite.operators.base import Description, NodeTraits, Operator, ParsedNode, Parser
from gsrewrite.operators.parsing import floating, ignored, inputs, scalar, shaped, whole
from gsrewrite.operators.probing import SIZES, Probe, entries_or
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Sample


@dataclass(frozen=True)
class AffineGrid(Description):
    """theta (N, rank, rank + 1), size = (N, C, *sizes) -> (N, *sizes, rank)."""

    theta: Tensor
    size: Tensor
    rank: int
    aligned: bool

    @property
    def result(self) -> Tensor:
        content = self.size.content
        known = [None] * (self.rank + 2) if content is None else content.tolist()
        batch, _, *sizes = (unknown_size() if size is None else size for size in known)
        return Tensor("", self.theta.dtype, (either(self.theta.dims[0], batch), *sizes, self.rank))

    @property
    def traits(self) -> NodeTraits:
        image, *pixels = ((self.result.static(axis) or 1) == 1 for axis in range(1 + self.rank))
        traits = NodeTraits("AffineGrid", {self.theta.dtype}, self.rank + 2, aligned=self.aligned)
        return replace(traits, lone_pixel=any(pixels), lone_image=image)

    method = "Mul and Add"

    def __str__(self) -> str:
        return f"{self.rank}-D affine grid" + (" aligned" if self.aligned else "")


def standard(node: Node) -> ParsedNode:
    theta, size = inputs(node, "theta size")
    grid = _affine_grid(node, theta, size, node.attribute("align_corners", 0))
    is_standard = not node.domain and node.opset >= 20
    return ParsedNode(grid, ignored(node, "align_corners"), standard=is_standard)


def aten(node: Node) -> ParsedNode:
    theta, size, aligned = inputs(node, "theta size align_corners")
    grid = _affine_grid(node, theta, size, scalar("align_corners", aligned))
    return ParsedNode(grid, ignored(node, "operator overload_name"))


def _affine_grid(node: Node, theta: Tensor, size: Tensor, aligned: Any) -> AffineGrid:
    theta, size = shaped("theta", theta, None, None, None), shaped("size", size, None)
    hints = (
        (theta.static(1), 0),
        (theta.static(2), 1),
        (size.static(0), 2),
        (node.outputs[0].rank, 2),
    )
    rank = next((known - extra for known, extra in hints if known is not None), None)
    if rank not in (2, 3) or size.dtype not in (INT32, INT64, UNKNOWN):
        raise Misfit("it needs a theta of shape (N, 2, 3) or (N, 3, 4), and a size of integers")
    size = shaped("size", size, rank + 2)
    fixed = [] if size.content is None else size.content.tolist()
    if any(isinstance(entry, int) and entry < 0 for entry in fixed):
        raise Refusal("its size has a negative entry")
    theta = shaped("theta", floating("theta", theta), None, rank, rank + 1)
    return AffineGrid(theta, size, rank, bool(whole("align_corners", aligned, 0, 1)))


NAMES: dict[str, Parser] = {"AffineGrid": standard, "aten::affine_grid_generator": aten}


def lower(b: Builder, affine: AffineGrid, sample: Sample) -> Value:
    sizes = [b.entry(affine.size, 2 + axis) for axis in range(affine.rank)]
    grid = _planes(b, affine, sizes)
    result = grid.arrange("n", "p", "r").reshape(grid["n"], *sizes, affine.rank)
    return result.cast(affine.theta.dtype)


def _planes(b: Builder, affine: AffineGrid, sizes: Sequence[Size]) -> Labelled:
    """The grid with one plane for each coordinate."""
    dtype, batch, ones = real_type(b, affine.theta), b.size((affine.theta, 0)), [1] * affine.rank
    theta = b.coordinates(affine.theta).cast(dtype).split(2, [1] * (affine.rank + 1))
    total, *columns = (column.reshape(batch * affine.rank, *ones) for column in reversed(theta))
    for axis, (size, column) in enumerate(zip(sizes, columns)):  # outermost first: z, y, x
        places = centres(b, size, affine.aligned, dtype)
        total = total + column * places.reshape(1, *ones[:axis], size, *ones[axis + 1 :])
    return label(total, n=batch, r=affine.rank, p=multiply(sizes))


def centres(b: Builder, size: Size, aligned: bool, dtype: int) -> Value:
    """Each pixel's centre in [-1, 1]. A single pixel sits at 0, as in PyTorch."""
    length = b.vector([number(size, dtype)], dtype)
    return (b.arange(size, dtype) * 2 + (1 - length)) / (length - int(aligned)).at_least(1)


def evaluate(affine: AffineGrid, feeds: Feeds) -> Array:
    return affine_grid(feeds[affine.theta.name], feeds[affine.size.name].tolist(), affine.aligned)


def affine_grid(theta: Array, size: Sequence[int], align_corners: bool) -> Array:
    """Apply theta (N, rank, rank + 1) to the pixel centres of an image of shape `size`."""
    axes = []
    for length in size[2:]:
        reach = 1 - 1 / max(length, 1) if length == 1 or not align_corners else 1
        axes.append(np.linspace(-reach, reach, length))
    mesh = np.meshgrid(*axes, indexing="ij")
    points = np.stack([*mesh[::-1], np.ones_like(mesh[0])], axis=-1)
    return np.asarray(np.einsum("...k,njk->n...j", points, theta.astype(np.float64)))


def draw(probe: Probe, affine: AffineGrid) -> None:
    batch = affine.theta.static(0) or entries_or(affine.size, [2] * (affine.rank + 2))[0]
    probe.values(affine.theta, [batch, affine.rank, affine.rank + 1])
    probe.put(affine.size, entries_or(affine.size, [batch, 1, *SIZES[: affine.rank]]), INT64)


OPERATOR = Operator(AffineGrid, NAMES, lower, evaluate, draw)
