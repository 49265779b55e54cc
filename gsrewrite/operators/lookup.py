"""A linear sampler that was written out by hand, with inputs that GridSample does not take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gsrewrite.model.tensors import Tensor, unknown_size
from gsrewrite.operators.base import Description
from gsrewrite.sampling.spec import Padding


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
    image: Pixels, image_dims: Sequence[Any], point_dims: Sequence[Any]
) -> dict[str, Any]:
    n, c, _ = image.split(image_dims)
    p = math.prod(point_dims) // n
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
