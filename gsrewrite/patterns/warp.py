"""A GridSample whose grid is put together from planes, or comes from AffineGrid.

GridSample(X, interleave(x, y))  =  sample X at the planes x and y
"""

from dataclasses import dataclass

from gsrewrite.model.tensors import INTEGERS, Tensor
from gsrewrite.operators.affine_grid import AffineGrid
from gsrewrite.operators.base import Description
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.patterns.expressions import OPERATIONS, Centres, Expression, Leaf, sources
from gsrewrite.patterns.matcher import Match, Matcher, Mismatch, require
from gsrewrite.patterns.moves import RULES
from gsrewrite.patterns.tracing import HALVES, Tracer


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

    @property
    def method(self) -> str:
        return "" if self.window else "traced grid"

    def __str__(self) -> str:
        return str(self.sampler)


TITLE = "a traced grid"
ROOTS = None
_SCATTERS = {"ScatterND", "ScatterElements"}


def match(m: Matcher, root: int) -> Match:
    sampler = standard_sampler(m, root)
    coordinates = _coordinates(m, sampler)
    crossed = {m.scope.body.node[index].op_type for index in m.inner}
    leaves = [source for source in sources(*coordinates) if isinstance(source, Leaf)]
    if crossed & _SCATTERS:
        m.suspects.add(root)
    elif any(m.peek(leaf.tensor) in _SCATTERS for leaf in leaves):
        m.suspects.add(root)
        raise Mismatch("an assignment to its grid is not known to write whole coordinates")
    else:
        # Ties make nearest mode sensitive to the last bit, so it is traced only to lose a Scatter.
        require(sampler.mode != "nearest", "it is in nearest mode")

    interleaved = [
        leaf
        for leaf in leaves
        if len(leaf.axes) > sampler.rank - 1
        and isinstance(leaf.places[-1], int)
        and leaf.tensor.dims[-1] != 1
        and not leaf.tensor.load
    ]
    gains = crossed & {*_SCATTERS, "Concat", "ReduceSum"} or (m.inner and not interleaved)
    # In float32, positions are exact where a half-precision grid is off by a share of a pixel.
    rounded = sampler.grid.dtype in HALVES and crossed & {"Cast", *OPERATIONS}
    require(gains or rounded, "its grid is interleaved from the start")
    return as_match(m, root, Warp(sampler, coordinates))


def standard_sampler(m: Matcher, root: int) -> GridSample:
    sampler = m.samplers[root]
    if not isinstance(sampler, GridSample) or (sampler.grid_axis, sampler.grid_span) != (-1, 1):
        raise Mismatch("it is not a GridSample with the standard grid layout")
    require(sampler.image.dtype not in INTEGERS, "its image holds integers")
    require(0 not in sampler.result.dims, "its result is empty")
    return sampler


def _coordinates(m: Matcher, sampler: GridSample) -> tuple[Expression, ...]:
    grid, coordinates = m.scope.tensors[sampler.grid.name], []
    places = [(axis,) for axis in range(sampler.rank + 1)]
    for k in range(sampler.rank):
        tracer = Tracer(m, sampler.grid.dims[:-1], RULES, "nearest" if sampler.rounds else "warp")
        if (coordinate := tracer.trace(grid, (*places, k))) is None:
            raise Mismatch("the shape of its grid is not known")
        coordinates.append(coordinate)
    return tuple(coordinates)


def as_match(m: Matcher, root: int, warp: Warp) -> Match:
    inputs = [warp.sampler.image.name]
    for source in sources(*warp.coordinates):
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
