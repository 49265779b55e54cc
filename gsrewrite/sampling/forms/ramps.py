"""The gather-free form: each pixel's weight is a difference of ramps, applied by MatMul.

    weight[j] = clip(position - j + 1, 0, 1) - clip(position - j, 0, 1)

A 1×1 Conv gives position - j for every j without ever storing the position, so float16 loses
nothing. The work grows with points × pixels, and pixels and coordinates must be finite. All sizes
are static.
"""

import math
from dataclasses import dataclass

import numpy as np

from gsrewrite.emit.graph import Value, static_product
from gsrewrite.emit.layout import Labelled, label
from gsrewrite.model.tensors import Array
from gsrewrite.sampling.forms.whole_images import TILE, WholeImages, columns_of, largest_divisor
from gsrewrite.sampling.formula import CUBIC, INTERPOLATIONS
from gsrewrite.sampling.reflection import reflect_grid
from gsrewrite.sampling.spec import Axis, Sampling, unnormalize

_STEEP = 4096  # twice over, this turns 2^-23 and more into 1


@dataclass(frozen=True)
class Ramps(WholeImages):
    masks: bool = False  # a Where keeps each NaN within its own image, where images are stacked

    def __str__(self) -> str:
        return "ramps, MatMul"

    def sample(self, s: Sampling) -> Labelled:
        return self.level_by_level(s, self._read)

    def _read(self, s: Sampling) -> Value:
        """Equal tiles of rows lie along the batch, since RKNN cannot even cut a larger plane."""
        at, sizes = s.coordinates, [static_product(size) for size in s.levels[0].sizes]
        images, channels = static_product(at["nh"]), static_product(s.image["c"])
        height, columns = channels * math.prod(sizes[:-1]), columns_of(s)
        if height == 1 and images > 1:
            return self._read_lines(s)
        all_rows, tiles = static_product(at["gp"]) // columns, tiles_of(s)
        rows, batch = all_rows // tiles, images * tiles
        points, spare = rows * columns, self._spare_channels(s.rank, rows, columns)

        grid = at.arrange("nh", "g", "p", "r").reshape(batch, rows, columns, s.rank)
        grid = _widened(bounded(s, grid.transpose(0, 3, 1, 2), self.reflect_by_clip), spare)
        grid = grid.reshape(batch, s.rank + spare, 1, points)
        lines = s.image.arrange("nh", "", "cs", "").reshape(images, 1, height, sizes[-1])
        lines = (lines * np.ones((1, tiles, 1, 1))).reshape(batch, 1, height, sizes[-1])
        total = lines @ weights(s, grid, 0).reshape(batch, 1, sizes[-1], points)
        for axis in range(1, s.rank):
            size, rest = sizes[-1 - axis], channels * math.prod(sizes[: -1 - axis])
            weight = weights(s, grid, axis)
            if self.rank4_reshapes_only:  # all stays in the channels
                weight = s.builder.concat([weight] * rest, 1)
                total = total.reshape(batch, rest * size, 1, points) * weight
            else:
                weight = weight.reshape(batch, 1, size, points)
                total = total.reshape(batch, rest, size, points) * weight
            if s.stacked and self.masks:
                total = total.where(weight)
            total = self.sum_rows(total, batch, rest, size, points)

        total = label(total, n=images, t=tiles, c=channels, p=points).arrange("n", "c", "t", "p")
        spare = self._spare_channels(channels, all_rows, columns)
        total = _widened(total, spare).reshape(images, channels + spare, all_rows, columns)
        return total.slice(1, 0, channels).reshape(images, channels, at["g"], at["p"])

    def _read_lines(self, s: Sampling) -> Value:
        """Many images of one line each: the batch becomes a spatial axis, with no MatMul."""
        at, width = s.coordinates, static_product(s.levels[0].axes[0].size)
        rows = largest_divisor(static_product(at["nh"]), 2 * TILE)
        batch = {"t": static_product(at["nh"]) // rows, "n": rows}
        grid = label(at.arrange("nh", "g", "p", "r"), **batch, p=at["gp"], r=s.rank)
        coordinates = bounded(s, grid.arrange("t", "r", "n", "p"), self.reflect_by_clip)
        pixels = label(s.image.arrange("nh", "s"), **batch, s=width).arrange("t", "s", "n", "")
        total = _conv(weights(s, coordinates, 0) * pixels, np.ones((1, width)), np.zeros(1))
        for axis in range(1, s.rank):
            total = total * weights(s, coordinates, axis)
        return total.reshape(at["nh"], 1, at["g"], at["p"])

    def _spare_channels(self, channels: int, rows: int, columns: int) -> int:
        """RKNN puts points into other rows only 8 channels or 8 points at a time."""
        awkward = self.rank4_reshapes_only and rows > 1 and rows * columns % 8
        return -channels % 8 if awkward else 0


def tiles_of(s: Sampling) -> int:
    """Of one image's points, on the level that has most."""
    columns, terms = columns_of(s), max(static_product(level.terms) for level in s.levels)
    rows = static_product(s.coordinates["p"]) * terms // columns
    return rows // largest_divisor(rows, TILE // columns)


def _widened(x: Value, spare: int) -> Value:
    channels = x.shape[1]
    return _conv(x, np.eye(channels + spare, channels), np.zeros(channels + spare)) if spare else x


def bounded(s: Sampling, coordinates: Value, reflect_by_clip: bool) -> Value:
    """Bring coordinates (N, axes, rows, columns) near the image, by reflection or by a Clip."""
    if s.padding != "reflection":
        return coordinates.clip(-_bound(s), _bound(s))
    maps = zip(*((axis.scale, axis.shift) for axis in s.levels[0].axes))
    scale, shift = (np.reshape(each, (1, -1, 1, 1)) for each in maps)
    return reflect_grid(coordinates * scale + shift, reflect_by_clip)


def _bound(s: Sampling) -> int:
    """No `bounded` coordinate is larger, and beyond it no tap is inside."""
    if s.padding == "reflection":
        return 1
    units = ((static_product(axis.size), *_in_pixels(s, axis)) for axis in s.levels[0].axes)
    ends = (
        abs((end - shift) / (scale or 1)) for size, scale, shift in units for end in (-3, size + 2)
    )
    return math.ceil(max(ends))


def _in_pixels(s: Sampling, axis: Axis) -> tuple[float, float]:
    """The scale and shift from a `bounded` coordinate to a position."""
    if s.padding == "reflection":
        return unnormalize(axis.size, 1, 0, s.aligned)
    if s.normalized:
        return unnormalize(axis.size, axis.scale, axis.shift, s.aligned)
    return axis.scale, axis.shift


def weights(s: Sampling, coordinates: Value, number: int) -> Value:
    """Each pixel's weight on one axis, as (N, size, rows, columns), from `bounded` coordinates."""
    axis = s.levels[0].axes[number]
    size, (scale, shift) = static_product(axis.size), _in_pixels(s, axis)

    def ramps(starts: Array, slopes: Array | float = 1, base: int = 0) -> Value:
        """base + clip(slope·(position - start), 0, 1)"""
        rates = np.broadcast_to(scale * slopes, starts.shape)
        matrix = np.outer(rates, np.eye(coordinates.shape[1])[number])
        return _conv(coordinates, matrix, (shift - starts) * slopes + base).clip(base, base + 1)

    if s.mode == "linear":
        starts = np.arange(-1.0, size)
        if s.padding != "zeros":
            # The outermost ramps start beyond every position. They keep their neighbours' slope,
            # since a per-channel quantizer ruins a channel whose weights are all 0.
            far = abs(scale) * _bound(s) * 1.01 + 2
            starts[[0, -1]] = shift - far, shift + far
        return ramps(starts[:-1]) - ramps(starts[1:])

    # Otherwise, pieces of ramps say how the taps' weights change as the position passes each pixel.
    def fold(taps: Array) -> Array:
        return _padding(taps, size, s.padding, s.aligned)

    if s.mode == "nearest":
        pixels = np.arange(size + 1)
        slopes = np.where(pixels % 2, 1, -1)  # on a tie a ramp is 0, and the even pixel must win
        past = ramps(pixels - 0.5, slopes, base=1) - 1  # rounded by the 1, so 0 or at least 2^-23
        steps = ((past * _STEEP).clip(0, 1) * _STEEP).clip(0, 1)
        change = fold(pixels) - fold(pixels - 1)
        return _conv(steps, change * slopes, fold(np.array([-1]))[:, 0] + change @ (slopes < 0))
    starts, (taps, _) = np.arange(-2, size + 1), INTERPOLATIONS["cubic"]
    t = ramps(starts.astype(float))
    powers = s.builder.concat([t * t * t, t * t, t], 1)
    changes = [
        sum(kernel[power] * fold(starts + step) for step, kernel in zip(taps, CUBIC))
        for power in range(3)
    ]
    return _conv(powers, np.concatenate(changes, 1), fold(starts[:1])[:, 0])


def _padding(taps: Array, size: int, padding: str, aligned: bool) -> Array:
    """A matrix (size, taps) with a 1 at the pixel that each tap reads."""
    if padding == "reflection":
        period = max(2 * (size - aligned), 1)
        taps = np.minimum(taps % period, (-taps - (not aligned)) % period)
    pixels = taps if padding == "zeros" else taps.clip(0, size - 1)
    return np.equal.outer(np.arange(size), pixels).astype(float)


def _conv(x: Value, matrix: Array, bias: Array) -> Value:
    return x.apply("Conv", matrix[..., None, None], bias, kernel_shape=(1, 1))
