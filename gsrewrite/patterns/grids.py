"""The lowering of the patterns that trace a grid: warps, windows and pyramids."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from string import ascii_uppercase

import numpy as np

from gsrewrite.emit.graph import Builder, Operand, Size, Value, multiply
from gsrewrite.emit.layout import Labelled, join, label
from gsrewrite.model.tensors import product
from gsrewrite.operators.affine_grid import centres
from gsrewrite.operators.grid_sample import sample_grid
from gsrewrite.patterns.expressions import (
    OPERATIONS,
    Arithmetic,
    Centres,
    Expression,
    Leaf,
    sources,
)
from gsrewrite.patterns.pyramid import Pyramid, Pyramids
from gsrewrite.patterns.warp import Steps, Warp
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import WINDOW_AXES, Axis, Level, Sample, Sampling

_AXES = "0123456"  # letters for the grid's axes


@dataclass(frozen=True)
class _Scaled:
    inner: Expression
    scale: float = 1
    shift: float = 0


def lower_warp(b: Builder, warp: Warp, sample: Sample) -> Value:
    sampler = warp.sampler
    if warp.window:
        ones, zeros = [1] * sampler.rank, [0] * sampler.rank
        samples = _windows(b, [warp], [ones], [zeros], sample)
        return samples.arrange("n", "c", *warp.point_letters).cast(sampler.image.dtype)
    # Nearest mode's arithmetic is replayed. Otherwise the last scaling joins the sampler's.
    parts = [_Scaled(x) if sampler.mode == "nearest" else _peel(x) for x in warp.coordinates]
    grid, points = _planes(b, warp, [part.inner for part in parts])
    return sample_grid(sampler, grid, points, sample, [(part.scale, part.shift) for part in parts])


def lower_pyramids(b: Builder, concat: Pyramids, sample: Sample) -> Value:
    """The first Sampling decides the form of all, so it must be the one with the largest indices.

    With the channels last, an index counts only pixels.
    """
    runs = [(part, len(list(run))) for part, run in groupby(concat.parts)]
    pieces: dict[int, Iterator[Value]] = {}
    for index, pyramid in sorted(enumerate(concat.pyramids), key=lambda pair: -_pixels(pair[1])):
        samples = _levels(b, pyramid, sample, channels_last=len(concat.pyramids) > 1)
        width = samples[pyramid.layout[concat.axis].removeprefix("l")]
        lengths = [count * width for part, count in runs if part == index]
        levels = samples.arrange(*pyramid.layout).cast(concat.output.dtype)
        pieces[index] = iter(levels.split(concat.axis, lengths))
    parts = []
    for part, count in runs:
        parts += [next(pieces[part])] if isinstance(part, int) else [b.pixels(part)] * count
    return b.concat(parts, concat.axis)


def _pixels(pyramid: Pyramid) -> float:
    """Of all levels and all images. A dynamic size counts as larger than any other."""
    shapes = (level.sampler.image.dims for level in pyramid.levels)
    counts = (product([batch, *sizes]) for batch, _, *sizes in shapes)
    return sum(count if isinstance(count, int) else math.inf for count in counts)


def _levels(b: Builder, pyramid: Pyramid, sample: Sample, channels_last: bool) -> Labelled:
    samples = _windows(b, pyramid.levels, pyramid.scales, pyramid.shifts, sample, channels_last)
    if not pyramid.batch:
        return samples
    known = [b.entry(*x) if isinstance(x, tuple) else x for x in pyramid.batch]
    rest = samples["n"] // multiply(filter(None, known)) if None in known else 1
    return samples.split("n", **{x: n or rest for x, n in zip(ascii_uppercase, known)})


def _windows(
    b: Builder,
    warps: Sequence[Warp],
    scales: Sequence[Sequence[float]],
    shifts: Sequence[Sequence[float]],
    sample: Sample,
    channels_last: bool = False,
) -> Labelled:
    """Windows around the first one's centre, with the axes that a Pyramid's layout names."""
    first, sampler = warps[0], warps[0].sampler
    images = [warp.sampler.image for warp in warps]
    sizes = [[b.size((x, axis)) for axis in range(sampler.rank + 1, 1, -1)] for x in images]
    # An axis of one pixel that is read at that pixel, as in a stereo lookup, is no axis at all.
    kept = [
        a
        for a in range(sampler.rank)
        if (first.coordinates[a], first.window[a]) != (0, Steps())
        or any((size[a], shift[a]) != (1, 0) for size, shift in zip(sizes, shifts))
    ]
    # The last scaling joins the sampler's, so that the levels of a pyramid share their centres.
    centre = {axis: _peel(first.coordinates[axis]) for axis in kept}
    at, points = _planes(b, first, [each.inner for each in centre.values()])
    levels: list[Level] = []
    for size, scale, shift in zip(sizes, scales, shifts):
        axes = tuple(
            Axis(size[a], scale[a] * x.scale, scale[a] * x.shift + shift[a])
            for a, x in centre.items()
        )
        levels.append(Level(axes, start=sum(level.pixels for level in levels)))
    shape = {"n": at["n"], "c": b.size((sampler.image, 1))}
    parts = [label(b.pixels(x), **shape, s=level.pixels) for x, level in zip(images, levels)]
    image = join(parts, "s", levels[-1].start + levels[-1].pixels)
    image = image.ordered("nsc") if channels_last else image
    s = Sampling(image, tuple(levels), at, real_type(b, sampler.image), padding=sampler.padding)
    samples = sample(replace(s, window=tuple(first.window[axis].pixels for axis in kept)))

    samples = samples.split("p", **{_AXES[axis]: size for axis, size in enumerate(points, 1)})
    names = {"g": "l"} | {old: WINDOW_AXES[axis] for old, axis in zip(WINDOW_AXES, kept)}
    return Labelled(samples.value, {names.get(x, x): size for x, size in samples.sizes.items()})


def _peel(expression: Expression) -> _Scaled:
    """Take off the outer arithmetic with numbers."""
    match expression:
        case Arithmetic("Add", float(number), inner) | Arithmetic("Add", inner, float(number)):
            scale, shift = 1.0, number
        case Arithmetic("Sub", inner, float(number)):
            scale, shift = 1.0, -number
        case Arithmetic("Mul", float(number), inner) | Arithmetic("Mul", inner, float(number)):
            scale, shift = number, 0.0
        case Arithmetic("Div", inner, float(number)) if number:
            scale, shift = 1 / number, 0.0
        case _:
            return _Scaled(expression)
    below = _peel(inner)
    scale, shift = scale * below.scale, scale * below.shift + shift
    if abs(scale) < 2**20 and abs(shift) < 16:
        return _Scaled(below.inner, scale, shift)
    return _Scaled(expression)


def _planes(
    b: Builder, warp: Warp, coordinates: Sequence[Expression]
) -> tuple[Labelled, list[Size]]:
    """The coordinates, and the sizes of the point axes. A window's axes count as 1."""
    sampler, windowed = warp.sampler, {steps.axis for steps in warp.window}
    dims = [1 if axis in windowed else sampler.grid.dims[axis] for axis in range(sampler.rank + 1)]
    static = [size if isinstance(size, int) else -1 for size in dims]
    dtype = real_type(b, sampler.image, sampler.grid)
    # Traced arithmetic is in float32 or narrower. A constant or a bare leaf may be of any type.
    exact = dtype if sampler.mode != "nearest" else real_type(b, sampler.grid)

    def value(expression: Expression) -> Operand:
        if isinstance(expression, Arithmetic):
            left, right = value(expression.left), value(expression.right)
            result: Operand = OPERATIONS[expression.op_type](left, right)
            return result
        if isinstance(expression, Centres):
            size = b.entry(expression.size, expression.entry)
            along = (size if axis == expression.axis else 1 for axis in range(len(dims)))
            return centres(b, size, expression.aligned, exact).reshape(*along)
        if not isinstance(expression, Leaf):
            return expression
        return _read(b, expression, static).cast(exact)

    def plane(x: Operand) -> Value:
        return x if isinstance(x, Value) else b.constant(np.full([1] * len(dims), x), exact)

    planes = [plane(value(each)) for each in coordinates]
    batch = sampler.grid.static(0) or b.size((sampler.image, 0))
    points = [static[a] if static[a] > 0 else planes[0].size(a) for a in sampler.point_axes]

    def filled(plane: Value, expression: Expression) -> Value:
        """Broadcast to all points, since the trace has skipped any Expand."""
        leaves = [leaf for leaf in sources(expression) if isinstance(leaf, Leaf)]
        covered = {axis for source in sources(expression) for axis in source.axes if axis}
        batched = any(
            p == (0,) and leaf.tensor.dims[a] == sampler.image.dims[0]
            for leaf in leaves
            for a, p in enumerate(leaf.places)
        )
        full = all(size in (1, -1) or axis in covered for axis, size in enumerate(static) if axis)
        plane = plane if full and (batched or batch == 1) else plane.expand(batch, *points)
        return plane.reshape(1, batch, multiply(points))

    stacked = b.concat(list(map(filled, planes, coordinates)), 0).cast(dtype)
    return label(stacked, r=len(planes), n=batch, p=multiply(points)), points


def _read(b: Builder, leaf: Leaf, sizes: Sequence[int]) -> Value:
    """The leaf's entries, with the grid's axes."""
    tensor, value = leaf.tensor, b.coordinates(leaf.tensor)
    shape = [b.size((tensor, axis)) for axis in range(len(leaf.places))]
    places = list(leaf.places)
    if places and isinstance(places[-1], int) and tensor.static(-1) in (2, 3) and leaf.axes:
        # One Transpose for all the coordinates beats a strided Slice for each.
        places, shape = [places[-1], *places[:-1]], [shape[-1], *shape[:-1]]
        value = label(value, p=multiply(shape[1:]), r=shape[0]).arrange("r", "p").reshape(*shape)
    lengths: dict[str, Size] = {}
    for axis, (place, size) in enumerate(zip(places, shape)):
        if isinstance(place, tuple):
            for a in place:  # several axes may hold the batch together
                length = sizes[a] if len(place) > 1 else size
                lengths[_AXES[a]] = multiply([lengths.get(_AXES[a], 1), length])
        elif size != 1:
            value = value.slice(axis, place, place + 1)
    return Labelled(value, lengths).arrange(*_AXES[: len(sizes)])
