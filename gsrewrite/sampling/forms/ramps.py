"""No Gather and no integer: each pixel's weight is a difference of ramps, applied by MatMul.

    weight[j] = clip(position - j + 1, 0, 1) - clip(position - j, 0, 1)

A 1×1 Conv gives position - j for every j without ever storing the position, so float16 loses
nothing. The work grows with points × pixels, and pixels and coordinates must be finite.
"""

import math

import numpy as np

from gsrewrite.emit.labelled import label
from gsrewrite.emit.value import Operand, Value, known
from gsrewrite.model.tensors import FLOAT32, Array
from gsrewrite.sampling import Axis, Samples, Sampling
from gsrewrite.sampling.forms.levels import level_by_level, sum_rows
from gsrewrite.sampling.reflection import folded
from gsrewrite.sampling.taps import KERNELS, STEPS

LONGEST = 2048  # pixels on an axis: up to here, float16 holds each ramp's start exactly
TILE = 4096  # points
STEEP = 4096  # twice over, this turns a ramp into a step for any number that float16 holds


def applies(s: Sampling) -> bool:
    static = known(
        *s.image.sizes.values(), *s.coordinates.sizes.values(), *(x.pixels for x in s.levels)
    )
    return bool(static) and s.builder.has("Conv", s.dtype) and s.coordinates.value.dtype == FLOAT32


def cost(s: Sampling) -> int:
    work = known(s.coordinates["nhp"], s.image["c"]) * sum(
        known(x.terms, x.pixels) for x in s.levels
    )
    longest = max(known(size) for level in s.levels for size in level.sizes)
    # Past these batches, an NPU leaves more to the CPU than one GridSample would be.
    lines = known(s.image["cs"]) == longest
    few = known(s.coordinates["nh"]) <= (2 * TILE if lines else 512 // _tiles(s))
    return 1 if few and work <= s.builder.profile.tuning.ramps_up_to and longest <= LONGEST else 5


def build(s: Sampling) -> Samples:
    past = "" if cost(s) == 1 else " (costly at this size, but the target has no other form)"
    return Samples(level_by_level(s, _read), f"ramps, MatMul{past}")


def columns_of(s: Sampling) -> int:
    """The length of the rows in which the points are kept. None is longer than a tile."""
    at = s.coordinates
    columns = known(at["p"] if s.columns is None or at["g"] != 1 else s.columns)
    return _largest_divisor(columns, TILE)


def _tiles(s: Sampling) -> int:
    """Of one image's points, on the level that has most."""
    columns = columns_of(s)
    rows = known(s.coordinates["p"]) * max(known(level.terms) for level in s.levels) // columns
    return rows // _largest_divisor(rows, TILE // columns)


def _read(s: Sampling) -> Value:
    """Equal tiles of rows lie along the batch, since an NPU cannot even cut a larger plane."""
    at, sizes = s.coordinates, [known(size) for size in s.levels[0].sizes]
    images, channels, columns = known(at["nh"]), known(s.image["c"]), columns_of(s)
    height, all_rows = channels * math.prod(sizes[:-1]), known(at["gp"]) // columns
    if height == 1 and images > 1:
        return _read_lines(s)
    tiles = _tiles(s)
    rows, points = all_rows // tiles, all_rows // tiles * columns
    batch, spare = images * tiles, _spare_channels(s, s.rank, rows, columns)

    grid = at.arrange("nh", "g", "p", "r").reshape(batch, rows, columns, s.rank)
    grid = _widened(bounded(s, grid.transpose(0, 3, 1, 2)), s.rank, spare)
    grid = grid.reshape(batch, s.rank + spare, 1, points)
    lines = s.image.arrange("nh", "", "cs", "").reshape(images, 1, height, sizes[-1])
    lines = (lines * _ones(s, 1, tiles, 1, 1)).reshape(batch, 1, height, sizes[-1])
    total = lines @ weights(s, grid, 0, spare).reshape(batch, 1, sizes[-1], points)
    for axis in range(1, s.rank):
        size, rest = sizes[-1 - axis], channels * math.prod(sizes[: -1 - axis])
        weight = weights(s, grid, axis, spare)
        if s.builder.profile.tuning.shuns_reshapes:  # all stays in the channels
            total = total.reshape(batch, rest * size, 1, points) * s.builder.concat(
                [weight] * rest, 1
            )
        else:
            total = total.reshape(batch, rest, size, points) * weight.reshape(
                batch, 1, size, points
            )
        total = sum_rows(total, batch, rest, size, points)

    total = label(total, n=images, t=tiles, c=channels, p=points).arrange("n", "c", "t", "p")
    spare = _spare_channels(s, channels, all_rows, columns)
    total = _widened(total, channels, spare).reshape(images, channels + spare, all_rows, columns)
    return (total.slice(1, 0, channels) if spare else total).reshape(
        images, channels, at["g"], at["p"]
    )


def _read_lines(s: Sampling) -> Value:
    """Many images of one line each: the batch becomes an axis of a few, which need no MatMul."""
    at, width = s.coordinates, known(s.levels[0].axes[0].size)
    rows = _largest_divisor(known(at["nh"]), 2 * TILE)
    batch = {"t": known(at["nh"]) // rows, "n": rows}
    grid = label(at.arrange("nh", "g", "p", "r"), **batch, p=at["gp"], r=s.rank)
    coordinates = bounded(s, grid.arrange("t", "r", "n", "p"))
    pixels = label(s.image.arrange("nh", "s"), **batch, s=width).arrange("t", "s", "n", "")
    total = _conv(weights(s, coordinates, 0) * pixels, np.ones((1, width)), np.zeros(1))
    for axis in range(1, s.rank):
        total = total * weights(s, coordinates, axis)
    return total.reshape(at["nh"], 1, at["g"], at["p"])


def _spare_channels(s: Sampling, channels: int, rows: int, columns: int) -> int:
    """A device that shuns Reshapes puts points into other rows 8 channels or 8 points at a time."""
    awkward = s.builder.profile.tuning.shuns_reshapes and rows > 1 and rows * columns % 8
    return -channels % 8 if awkward else 0


def _widened(x: Value, channels: int, spare: int) -> Value:
    return _conv(x, np.eye(channels + spare, channels), np.zeros(channels + spare)) if spare else x


def _ones(s: Sampling, *shape: int) -> Operand:
    return s.builder.constant(np.ones(shape), s.dtype) if math.prod(shape) > 1 else 1


def _largest_divisor(number: int, most: int) -> int:
    return next(part for part in range(min(number, most), 0, -1) if number % part == 0)


def bounded(s: Sampling, coordinates: Value) -> Value:
    """Bring coordinates (N, axes, rows, columns) near the image, by reflection or as they are."""
    axes = s.levels[0].axes
    if s.padding != "reflection":
        far = ((known(a.size) + 3 + abs(_shift(a))) / abs(_number(a.scale) or 1) for a in axes)
        reach = math.ceil(max(far))
        return coordinates.clip(-reach, reach)
    units = [axis.in_grid_units(s.aligned, FLOAT32) for axis in axes]
    scale, shift = (
        s.builder.array(list(each), (1, s.rank, 1, 1), FLOAT32)
        for each in zip(*((u.scale, u.shift) for u in units))
    )
    return folded(coordinates * scale + shift)


def weights(s: Sampling, coordinates: Value, number: int, spare: int = 0) -> Value:
    """Each pixel's weight on one axis, as (N, size, rows, columns), from `bounded` coordinates."""
    axis = s.levels[0].axes[number]
    size = known(axis.size)
    scale, shift = _number(axis.scale), _shift(axis)
    if s.padding == "reflection":
        scale, shift = (size - s.aligned) / 2, (size - 1) / 2

    def ramps(starts: Array, slopes: Array | float = 1) -> Value:
        """clip(slope·(position - start), 0, 1). A start at infinity pins a ramp to 0 or 1."""
        pinned = np.isinf(starts)
        matrix = np.outer(np.where(pinned, 0, scale * slopes), np.eye(s.rank + spare)[number])
        return _conv(
            coordinates, matrix, np.where(pinned, starts < 0, (shift - starts) * slopes)
        ).clip(0, 1)

    if s.mode == "linear":
        starts = np.arange(-1.0, size)
        if s.padding != "zeros":
            starts[[0, -1]] = -np.inf, np.inf
        return ramps(starts[:-1]) - ramps(starts[1:])

    # Otherwise, pieces of ramps say how the taps' weights change as the position passes each pixel.
    def fold(taps: Array) -> Array:
        return _padding(taps, size, s.padding, s.aligned)

    if s.mode == "nearest":
        pixels = np.arange(size + 1)
        slopes = np.where(pixels % 2, 1, -1)  # on a tie a ramp is 0, and the even pixel must win
        steps = ((ramps(pixels - 0.5, slopes) * STEEP).clip(0, 1) * STEEP).clip(0, 1)
        change = fold(pixels) - fold(pixels - 1)
        return _conv(steps, change * slopes, fold(np.array([-1]))[:, 0] + change @ (slopes < 0))
    starts = np.arange(-2, size + 1)
    t = ramps(starts.astype(float))
    powers = s.builder.concat([t * t * t, t * t, t], 1)
    changes = [
        sum(k[power] * fold(starts + step) for step, k in zip(STEPS["cubic"], KERNELS["cubic"]))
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
    b = x.builder
    return x.apply(
        "Conv",
        b.constant(matrix[..., None, None], FLOAT32),
        b.constant(bias, FLOAT32),
        kernel_shape=(1, 1),
    )


def _number(static: object) -> float:
    assert isinstance(static, int | float)
    return static


def _shift(axis: Axis) -> float:
    return _number(axis.shift + axis.lead * axis.scale)
