"""Recipes for GridSample: alone, and within each pattern that exporters write around it."""

import numpy as np

from tests.conformance.fuzz import oracles
from tests.support import MODES, PADDINGS

FLOATS = ("float32",) * 5 + ("float16",)
PIXELS = (*FLOATS, "float32", "float32", "uint8", "int32")


def image(g, batch, channels, sizes, dtype):
    shape = (batch, channels, *sizes)
    if dtype.kind != "f":
        return g.feed(g.rng.integers(0 if dtype.kind == "u" else -255, 256, shape), dtype)
    pixels = g.uniform(shape)
    if g.chance(0.1) and not g.runtime.finite:
        pixels.flat[g.rng.integers(pixels.size)] = g.choose(np.nan, np.inf)
        g.words.append("a pixel not finite")
        return g.feed(pixels, dtype)
    x = g.feed(pixels, dtype)
    return x * 0.5 if g.chance(0.3) else x


def any_image(g):
    """A new image, or one that another sampler has read or written."""
    if g.images and g.chance(0.5):
        return g.choose(*g.images)
    rank = g.choose(2, 2, 2, 3)
    sizes = [g.size(1, _longest(g, rank)) for _ in range(rank)]
    x = image(g, g.size(1, 3), _channels(g), sizes, g.dtype(*PIXELS))
    g.images.append(x)
    return x


def _channels(g):
    return g.choose(1, 2, 3, 3, 4, 8, 32, 33)


def _longest(g, rank):
    return {2: 160, 3: 24}[rank] if g.large else {2: 14, 3: 6}[rank]


def _options(g):
    return g.choose("linear", "linear", *MODES), g.choose("zeros", *PADDINGS), g.choose(0, 1)


def sample(g, x, grid, mode, padding, aligned):
    coarse = np.float16 in (x.dtype, grid.dtype) or g.runtime.finite
    error = max(x.shape[2:]) * (2**-8 if coarse else 2**-18)  # of a position, in pixels
    y = oracles.grid_sample(x.value, grid.value, mode, padding, aligned, error)
    if x.dtype.kind != "f" and mode != "nearest":  # truncated, and saturated
        y = np.where(abs(y - np.rint(y)) < 512 * error, np.nan, np.trunc(y))
        y = np.clip(y, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    if x.dtype == np.float16:
        g.allow(4e-3)
    g.words.append(f"{x.dtype}{list(x.shape)} at {grid.dtype}{list(grid.shape[1:-1])}")
    g.words.append(f"{mode} {padding} align_corners={aligned}")
    if g.opset < 16 or g.chance(0.1):
        op, codes = "mmdeploy::grid_sampler", (MODES.index(mode), PADDINGS.index(padding), aligned)
        attributes = dict(zip(("interpolation_mode", "padding_mode", "align_corners"), codes))
    else:
        prefix = "bi" if g.opset < 20 and mode != "nearest" else ""
        written = {"mode": prefix + mode, "padding_mode": padding, "align_corners": aligned}
        defaults = {"mode": f"{prefix}linear", "padding_mode": "zeros", "align_corners": 0}
        op, attributes = "GridSample", g.without_defaults(written, **defaults)
    return g.node(op, [x, grid], y, **attributes)


def _computed(g, x, grid, *options):
    """The grid's own arithmetic is rounded, to float16 if that is its type."""
    if grid.dtype == np.float16:
        g.allow(max(x.shape[2:]) * 2**-7)
    return sample(g, x, grid, *options)


def fed_grid(g):
    x = any_image(g)
    rank = len(x.shape) - 2
    points = [g.size(1, _longest(g, rank)) for _ in range(rank)]
    values = g.uniform((x.shape[0], *points, rank), -1.4, 1.4)
    special = [-1, 1, 0, -3, 2.5]
    if not g.runtime.finite:
        special += [np.nan, np.inf, -np.inf]
    values = np.where(g.rng.random(values.shape) < 0.1, g.rng.choice(special, values.shape), values)
    grid = g.feed(values, g.choose(np.float32, x.dtype if x.dtype.kind == "f" else np.float32))
    results = [sample(g, x, grid, *_options(g))]
    if g.chance(0.2):  # the same grid for another image
        sizes = [g.size(1, 9) for _ in range(rank)]
        results.append(sample(g, image(g, x.shape[0], 2, sizes, x.dtype), grid, *_options(g)))
    if results[0].dtype == np.float32:
        g.images.append(results[0])
    return results


def constant_grid(g):
    rank, batch = g.choose(2, 2, 3), g.choose(1, 1, 2)
    sizes = [g.size(1, _longest(g, rank)) for _ in range(rank)]
    x = image(g, batch, _channels(g), sizes, g.dtype(*PIXELS))
    shape = (batch, *(g.integer(1, _longest(g, rank)) for _ in range(rank)), rank)
    reach = g.choose(0.8, 1.3, 1.3, 4)
    grid = g.constant(g.uniform(shape, -reach, reach, stored=True))
    return [sample(g, x, grid, *_options(g))]


def constant_image(g):
    """A lookup table, such as a colour grading's."""
    rank = g.choose(2, 3)
    shape = (1, _channels(g), *(g.integer(1, 7) for _ in range(rank)))
    grid = g.feed(g.uniform((1, *(g.size(1, 6) for _ in range(rank)), rank), -1.2, 1.2))
    return [sample(g, g.constant(g.uniform(shape, stored=True)), grid, *_options(g))]


def affine(g):
    rank, aligned, dtype = g.choose(2, 2, 3), g.choose(0, 1), g.dtype(*FLOATS)
    from_shape = g.chance(0.5)
    size = g.size if from_shape else g.integer
    sizes = [size(1, _longest(g, rank)) for _ in range(rank)]
    x = image(g, size(1, 3), _channels(g), sizes, dtype)
    theta = np.eye(rank, rank + 1) + g.uniform((x.shape[0], rank, rank + 1), -0.4, 0.4)
    theta = g.feed(theta, dtype)
    if from_shape:
        shape = g.node("Shape", [x], np.array(x.shape), np.int64)
    else:
        shape = g.constant([*x.shape[:2], *(g.integer(1, 9) for _ in range(rank))], np.int64)
    values = oracles.affine_grid(theta.value, shape.value[2:], aligned)
    attributes = g.without_defaults({"align_corners": aligned}, align_corners=0)
    op = "AffineGrid" if g.opset >= 20 else "gsrewrite::AffineGrid"
    grid = g.node(op, [theta, shape], values, **attributes)
    if rank == 2 and g.chance(0.15):
        grid = grid.transpose(0, 2, 1, 3)
    y = _computed(g, x, grid, *_options(g)[:2], g.choose(aligned, aligned, 1 - aligned))
    return [y, grid] if g.chance(0.2) else [y]


def _normalized(g, points, sizes, axis, aligned=True):
    """From pixels to [-1, 1], in one of the ways in which models write it. `sizes` is (x, y, z)."""
    spans = [max(size - 1, 1) if aligned else size for size in sizes]
    way, shift = g.choose("split", "slices", "scaled"), 0 if aligned else 1
    if way == "scaled":
        shape = (-1, *[1] * (len(points.shape) - 1 - axis))
        return (points + shift / 2 if shift else points) * np.reshape(
            2 / np.array(spans), shape
        ) - 1
    if way == "split":
        planes = points.split(axis, [1] * len(sizes))
    else:
        planes = [points.slice(axis, k, k + 1) for k in range(len(sizes))]
    doubled = [plane * 2 + shift if shift else plane * 2 for plane in planes]
    return g.concat([plane / span - 1 for plane, span in zip(doubled, spans)], axis)


def warp(g):
    """Pixel positions plus a flow."""
    rank, dtype, (mode, padding, aligned) = g.choose(2, 2, 3), g.dtype(*FLOATS), _options(g)
    batch, sizes = g.size(1, 3), [g.integer(1, _longest(g, rank)) for _ in range(rank)]
    x = image(g, batch, _channels(g), sizes, dtype)
    pixels, last = np.indices(sizes)[None, ::-1], (0, *range(2, rank + 2), 1)
    flow = g.feed(g.uniform((batch, rank, *sizes), -3, 3), dtype)
    way = g.choose("channels first", "channels last", "reordered")
    g.words.append(way)
    if way == "channels last":
        points = flow.transpose(*last) + pixels.transpose(last)
        grid = _normalized(g, points, sizes[::-1], rank + 1, aligned)
    elif way == "reordered":  # VoxelMorph
        grid = _normalized(g, flow + pixels[:, ::-1], sizes, 1, aligned).transpose(*last)
        grid = grid.gather(rank + 1, list(range(rank))[::-1])
    else:
        grid = _normalized(g, flow + pixels, sizes[::-1], 1, aligned).transpose(*last)
    y = _computed(g, x, grid, mode, padding, aligned)
    return [y, grid] if g.chance(0.1) else [y]


def window(g):
    """RAFT's lookup: steps around a centre, at each level of a pyramid, for some iterations."""
    dtype, stereo, radius = g.dtype(*FLOATS), g.chance(0.3), g.integer(0, 4)
    batch, channels = g.size(1, 900 if g.large else 12), g.choose(1, 1, 1, 2, 12)
    height, width = 1 if stereo else g.integer(1, 18), g.integer(2, 20)
    shapes = [(max(height >> k, 1), max(width >> k, 1)) for k in range(g.integer(1, 4))]
    pyramid = [image(g, batch, channels, shape, dtype) for shape in shapes]
    along = np.arange(-radius, radius + 1) * g.choose(1, 1, 1, 1, 1, 2, 0.5)
    steps = np.stack(
        np.meshgrid(along, [0] if stereo else along, indexing=g.choose("ij", "xy")), -1
    )
    options = _options(g) if g.chance(0.2) else ("linear", g.choose("zeros", "border"), 1)
    results = []
    for _ in range(g.integer(1, 2)):
        centres = g.feed(g.uniform((batch, 1, 1, 2), -0.3, 1.3) * [width, height], dtype)
        seen = []
        for level, x in enumerate(pyramid):
            points = centres / 2**level + steps[None]
            grid = _normalized(g, points, x.shape[:1:-1], 3, options[2])
            seen.append(_computed(g, x, grid, *options))
        results += [g.concat(seen, 1)] if g.chance(0.7) else seen
    return results


def attention_block(g):
    """Deformable attention as PyTorch exports it: split by level, sample, stack, weigh and sum."""
    dtype, batch = g.dtype(*FLOATS), g.size(1, 2)
    queries, heads = g.integer(1, 2000 if g.large else 9), g.integer(1, 3)
    depth, points = g.choose(1, 4, 16, 32, 32), g.integer(1, 4)
    levels = [(g.integer(1, 8), g.integer(1, 8)) for _ in range(g.integer(1, 3))]
    areas, each = [h * w for h, w in levels], (batch, queries, heads, len(levels), points)
    value = image(g, batch, sum(areas), (heads, depth), dtype)
    grids = g.feed(g.uniform((*each[:3], len(levels) * points, 2), -0.2, 1.2), dtype) * 2 - 1
    weights = g.feed(g.uniform((*each[:3], len(levels) * points), 0, 0.3), dtype)
    options = _options(g) if g.chance(0.1) else ("linear", "zeros", 0)
    joined = g.chance(0.5)  # D-FINE concatenates, where Deformable DETR stacks
    samples = []
    for k, (part, (height, width)) in enumerate(zip(value.split(1, areas), levels)):
        planes = part.reshape(height * width, heads * depth).transpose(0, 2, 1)
        grid = grids.slice(3, k * points, (k + 1) * points).transpose(0, 2, 1, 3, 4)
        x, grid = planes.reshape(depth, height, width), grid.reshape(queries, points, 2)
        y = _computed(g, x, grid, *options)
        samples.append(y if joined else y.unsqueeze(3))
    stacked = g.concat(samples, 3)
    if not joined:
        stacked = stacked.reshape(depth, queries, len(levels) * points)
    weights = weights.transpose(0, 2, 1, 3).reshape(1, queries, len(levels) * points)
    return [(stacked * weights).sum(3).reshape(heads * depth, queries)]


RECIPES = (fed_grid,) * 4 + (constant_grid, constant_image, affine, warp, window, attention_block)
