"""A GridSample whose grid is put together from planes, comes from AffineGrid, or is a constant.

GridSample(X, interleave(x, y))  =  sample X at the planes x and y
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import Labelled, label
from gsrewrite.emit.value import Operand, Size, Value, multiply
from gsrewrite.model.tensors import INTEGERS, Tensor
from gsrewrite.operators.affine_grid import AffineGrid, centres
from gsrewrite.operators.grid_sample import GridSample, sample_grid
from gsrewrite.operators.record import Description
from gsrewrite.patterns.assignment import ALL_RULES
from gsrewrite.patterns.expressions import (
    OPERATIONS,
    Arithmetic,
    Centres,
    Expression,
    Leaf,
    select,
    sources,
)
from gsrewrite.patterns.matcher import Match, Matcher, Mismatch, require
from gsrewrite.patterns.tracing import Tracer
from gsrewrite.sampling import Axis, Level, Lowered, Sampling
from gsrewrite.sampling.precision import real_type
from gsrewrite.sampling.windows import LETTERS, sample_windows


@dataclass(frozen=True)
class Steps:
    """How many whole pixels a window's points lie from its centre, on one axis of the image."""

    pixels: tuple[int, ...] = (0,)
    axis: int | None = None  # of the grid, along which they lie
    minor: bool = False  # in a window flattened to one axis of the grid, these vary fastest


@dataclass(frozen=True)
class Warp(Description):
    """The sampler, with expressions for its grid, or for its window's centre in pixels."""

    sampler: GridSample
    coordinates: tuple[Expression, ...]  # x, y, z
    window: tuple[Steps, ...] = ()
    inlines: bool = False  # the grid is a constant that goes, and its pixels are worked out at once

    @property
    def result(self) -> Tensor:
        return self.sampler.result

    @property
    def rounds(self) -> bool:
        return self.sampler.rounds

    @property
    def point_letters(self) -> tuple[str, ...]:
        """For each point axis of the grid, the window's axes that it holds, or else its number."""
        ordered = sorted(zip("xyz", self.window), key=lambda pair: pair[1].minor)
        return tuple(
            "".join(letter for letter, steps in ordered if steps.axis == axis) or str(axis)
            for axis in self.sampler.point_axes
        )

    def __str__(self) -> str:
        return str(self.sampler)


TITLE = "a traced grid"
ROOTS = None
SCATTERS = {"ScatterND", "ScatterElements"}
_LARGEST_INLINED = 2**23  # entries of a constant grid


def match(m: Matcher, root: int) -> Match:
    sampler, coordinates = traced(m, root)
    crossed = {m.scope.body.node[index].op_type for index in m.inner}
    leaves = [source for source in sources(*coordinates) if isinstance(source, Leaf)]
    if crossed & SCATTERS:
        m.suspects.add(root)
    elif any(
        m.scope.body.node[index].op_type in SCATTERS
        for leaf in leaves
        if (index := m.scope.producers.get(leaf.tensor.name)) is not None
    ):
        m.suspects.add(root)
        raise Mismatch("an assignment to its grid is not known to write whole coordinates")
    else:
        # Ties make nearest mode sensitive to the last bit, so it is traced only to lose a Scatter.
        require(sampler.mode != "nearest", "it is in nearest mode")

    constant = all(isinstance(x, Leaf) and x.tensor.load for x in coordinates) and len(leaves) > 0
    inlines = constant and not m.inner and m.scope.readers[sampler.grid.name] == 1
    inlines = inlines and sampler.grid.name in m.scope.tensors.maps[0] and sampler.grid.dims[0] == 1
    inlines = (
        inlines
        and (stored := sampler.grid.stored()) is not None
        and stored.size <= _LARGEST_INLINED
    )
    interleaved = [
        leaf
        for leaf in leaves
        if len(leaf.axes) > sampler.rank - 1
        and isinstance(leaf.places[-1], int)
        and leaf.tensor.dims[-1] != 1
        and not leaf.tensor.load
    ]
    gains = crossed & {*SCATTERS, "Concat", "ReduceSum"} or (m.inner and not interleaved)
    require(inlines or gains, "its grid is interleaved from the start")
    return as_match(m, root, Warp(sampler, coordinates, inlines=bool(inlines)))


def standard_sampler(m: Matcher, root: int) -> GridSample:
    sampler = m.samplers[root]
    if not isinstance(sampler, GridSample) or (sampler.grid_axis, sampler.grid_span) != (-1, 1):
        raise Mismatch("it is not a GridSample with the standard grid layout")
    require(sampler.image.dtype not in INTEGERS, "its image holds integers")
    require(0 not in sampler.result.dims, "its result is empty")
    return sampler


def traced(m: Matcher, root: int) -> tuple[GridSample, tuple[Expression, ...]]:
    sampler = standard_sampler(m, root)
    grid = m.scope.tensors[sampler.grid.name]
    places = [(axis,) for axis in range(sampler.rank + 1)]
    found = [
        Tracer(m, sampler.grid.dims[:-1], ALL_RULES).trace(grid, (*places, k))
        for k in range(sampler.rank)
    ]
    coordinates = tuple(each for each in found if each is not None)
    require(len(coordinates) == sampler.rank, "the shape of its grid is not known")
    return sampler, coordinates


def as_match(m: Matcher, root: int, warp: Warp) -> Match:
    inputs = [warp.sampler.image.name]
    for source in () if warp.inlines else sources(*warp.coordinates):
        if isinstance(source, Leaf):
            inputs.append(source.tensor.name)
        elif not _is_fixed(source):
            inputs.append(source.size.name)
    affine = sorted(index for index in m.inner if isinstance(m.samplers.get(index), AffineGrid))
    bypassed = (warp.sampler.grid.name,)
    return Match(warp, root, (root, *affine), frozenset(m.inner), tuple(inputs), bypassed)


def _is_fixed(centres: Centres) -> bool:
    content = centres.size.content
    return content is not None and isinstance(content.tolist()[centres.entry], int)


_AXES = "0123456"  # letters for the grid's axes


@dataclass(frozen=True)
class _Scaled:
    inner: Expression
    scale: float = 1
    shift: float = 0


def lower(b: Builder, warp: Warp) -> Lowered:
    if warp.window:
        return _lower_window(b, warp)
    sampler = warp.sampler
    # Nearest mode's arithmetic is replayed. Otherwise the last scaling joins the sampler's.
    parts = [_Scaled(x) if sampler.mode == "nearest" else _peel(x) for x in warp.coordinates]
    grid, points = _planes(b, warp, [part.inner for part in parts])
    maps = [(part.scale, part.shift) for part in parts]
    lowered = sample_grid(
        sampler.image, grid, points, sampler.mode, sampler.padding, sampler.aligned, maps
    )
    return Lowered(
        lowered.value, f"{'constant' if warp.inlines else 'traced'} grid, {lowered.method}"
    )


def _lower_window(b: Builder, warp: Warp) -> Lowered:
    sampler, x = warp.sampler, warp.sampler.image
    sizes = [b.size((x, axis)) for axis in range(sampler.rank + 1, 1, -1)]
    # An axis of one pixel that is read at that pixel, as in a stereo lookup, is no axis at all.
    kept = [
        a
        for a in range(sampler.rank)
        if (sizes[a], warp.coordinates[a], warp.window[a]) != (1, 0, Steps())
    ]
    at, points = _planes(b, warp, [warp.coordinates[axis] for axis in kept])
    image = label(b.pixels(x), n=at["n"], c=b.size((x, 1)), s=multiply(sizes))
    level = Level(tuple(Axis(sizes[axis]) for axis in kept))
    s = Sampling(image, (level,), at, real_type(b, x), padding=sampler.padding)
    samples = sample_windows(s, [warp.window[axis].pixels for axis in kept])

    letters = str.maketrans({"xyz"[axis]: letter for axis, letter in zip(kept, LETTERS)})
    result = samples.result.split("p", **{_AXES[axis]: size for axis, size in enumerate(points, 1)})
    along = (each.translate(letters) for each in warp.point_letters)
    return Lowered(result.arrange("n", "c", *along).cast(x.dtype), samples.method)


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
    plain = abs(scale * below.scale) < 2**20 and abs(scale * below.shift + shift) < 16
    return (
        _Scaled(below.inner, scale * below.scale, scale * below.shift + shift)
        if plain
        else _Scaled(expression)
    )


def _planes(
    b: Builder, warp: Warp, coordinates: Sequence[Expression]
) -> tuple[Labelled, list[Size]]:
    """The coordinates, and the sizes of the point axes. A window's axes count as 1."""
    sampler, windowed = warp.sampler, {steps.axis for steps in warp.window}
    dims = [1 if axis in windowed else sampler.grid.dims[axis] for axis in range(sampler.rank + 1)]
    static = [size if isinstance(size, int) else -1 for size in dims]
    dtype = real_type(b, sampler.image, sampler.grid)
    # The model's own arithmetic is in float32. A constant or a bare leaf may be of any type.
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
        if warp.inlines and (stored := expression.tensor.stored()) is not None:
            return b.constant(select(expression, stored, static), exact)
        return _read(b, expression, static).cast(exact)

    planes = [
        x if isinstance(x := value(each), Value) else b.constant(np.full([1] * len(dims), x), exact)
        for each in coordinates
    ]
    batch = sampler.grid.static(0) or b.size((sampler.image, 0))
    points: list[Size] = [
        static[a] if static[a] > 0 else b.measure(planes[0], a) for a in sampler.point_axes
    ]

    def filled(plane: Value, expression: Expression) -> Value:
        """An Expand that the trace went through is made up for here."""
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
            lengths |= {_AXES[a]: sizes[a] if len(place) > 1 else size for a in place}
        elif size != 1:
            value = value.slice(axis, place, place + 1)
    return Labelled(value, lengths).arrange(*_AXES[: len(sizes)])
