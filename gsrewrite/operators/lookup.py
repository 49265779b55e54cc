"""A linear sampler that was written out by hand, with inputs that GridSample does not take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gsrewrite.emit.graph import Builder, Size, Value, multiply
from gsrewrite.emit.layout import Labelled, join, label
from gsrewrite.model.tensors import Tensor, unknown_size
from gsrewrite.operators.base import Description
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Axis, Level, Padding, Sample, Sampling


@dataclass(frozen=True)
class Pixels:
    """An image in the order (N, C, *sizes) or (N, *sizes, C). N and C are any number of axes."""

    tensor: Tensor
    channel_axes: range
    spatial_axes: range
    sizes: tuple[int, ...] = ()  # if they are flattened into one axis, perhaps with the batch

    @property
    def channels_last(self) -> bool:
        return self.channel_axes.start >= self.spatial_axes.stop

    def split(self, dims: Sequence[Any]) -> tuple[Any, Any, Sequence[Any]]:
        """From the tensor's sizes: the batch, the channels, and the sizes as x, y, z."""
        spatial = [dims[axis] for axis in self.spatial_axes]
        batch = math.prod(dims[: min(self.channel_axes.start, self.spatial_axes.start)])
        if self.sizes:
            batch *= spatial[0] // math.prod(self.sizes)
        return batch, math.prod(dims[a] for a in self.channel_axes), (self.sizes or spatial)[::-1]


@dataclass(frozen=True)
class Lookup(Description):
    """image, read at coordinates (N, *points) -> the samples in some order and shape."""

    image: Pixels
    coordinates: tuple[Tensor, ...]  # a plane for each axis, or one grid
    grid_axis: int | None  # where the one grid keeps the coordinates
    batched: bool  # the first axis of the points is the batch
    components: tuple[int, ...]  # the plane, or the entry of that axis, that holds x, y and z
    maps: tuple[tuple[float, float], ...]  # the scale and shift to pixels; none if normalized
    padding: Padding
    order: str  # of the result's batch, channels and points, such as "ncp"
    shape: tuple[int | str, ...]  # of the result; a dynamic size is named as in `named_sizes`
    aligned: bool = False  # of normalized coordinates

    @property
    def result(self) -> Tensor:
        dims = (size if isinstance(size, int) else unknown_size() for size in self.shape)
        return Tensor("", self.image.tensor.dtype, tuple(dims))

    def __str__(self) -> str:
        units = " at pixel positions" if self.maps else " aligned" if self.aligned else ""
        return f"{len(self.components) + 2}-D linear/{self.padding}{units}"


def named_sizes(
    image: Pixels, image_dims: Sequence[Any], point_dims: Sequence[Any], batched: bool
) -> dict[str, Any]:
    """The sizes that the axes of a result may have, from ints or from Values."""
    n, c, _ = image.split(image_dims)
    p = multiply(point_dims[1:]) if batched else multiply(point_dims) // n
    return {
        **{f"image {axis}": size for axis, size in enumerate(image_dims)},
        **{f"points {axis}": size for axis, size in enumerate(point_dims)},
        "n": n,
        "c": c,
        "p": p,
        "np": n * p,
        "nc": n * c,
        "ncp": n * c * p,
    }


def lower(b: Builder, lookup: Lookup, sample: Sample) -> Value:
    x, first = lookup.image.tensor, lookup.coordinates[0]
    dims = [b.size((x, axis)) for axis in range(len(x.dims))]
    points = [b.size((first, a)) for a in range(len(first.dims)) if a != lookup.grid_axis]
    named = named_sizes(lookup.image, dims, points, lookup.batched)
    n, c, sizes = lookup.image.split(dims)
    image = label(b.pixels(x), n=n, c=c, s=multiply(sizes))
    if lookup.image.channels_last:
        image = label(image.value, n=n, s=image["s"], c=c)

    maps = lookup.maps or [(1, 0)] * len(sizes)
    level = Level(tuple(Axis(size, *each) for size, each in zip(sizes, maps)))
    at = _coordinates(b, lookup, points, n, named["p"])
    s = Sampling(image, (level,), at, real_type(b, x), "linear", lookup.padding, not lookup.maps)
    columns = points[-1] if lookup.batched and len(points) > 1 else None
    samples = sample(replace(s, aligned=lookup.aligned, columns=columns))
    shape = (named[size] if isinstance(size, str) else size for size in lookup.shape)
    return samples.arrange(*lookup.order).reshape(*shape).cast(x.dtype)


def _coordinates(b: Builder, lookup: Lookup, points: list[Size], n: Size, p: Size) -> Labelled:
    """With x, y and z in that order."""
    dtype, rank = real_type(b, lookup.image.tensor, *lookup.coordinates), len(lookup.components)
    planes = [b.coordinates(tensor).cast(dtype) for tensor in lookup.coordinates]
    if (axis := lookup.grid_axis) is not None:
        if axis == len(points) and lookup.components == tuple(range(rank)):
            return label(planes[0], n=n, p=p, r=rank)
        grid = planes[0].reshape(multiply(points[:axis]), rank, multiply(points[axis:]))
        planes = grid.split(1, [1] * rank)
    return join([label(planes[k], n=n, r=1, p=p) for k in lookup.components], "r", rank)
