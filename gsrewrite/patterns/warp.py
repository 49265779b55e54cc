"""A GridSample whose grid is put together from planes, comes from AffineGrid, or is a constant.

GridSample(X, interleave(x, y))  =  sample X at the planes x and y
"""

from gsrewrite.model.tensors import INTEGERS
from gsrewrite.operators.affine_grid.description import AffineGrid
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.operators.warp.description import Centres, Expression, Leaf, Warp, sources
from gsrewrite.patterns.assignment import ALL_RULES
from gsrewrite.patterns.matcher import Match, Matcher, Mismatch, require
from gsrewrite.patterns.tracing import Tracer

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


def traced(m: Matcher, root: int) -> tuple[GridSample, tuple[Expression, ...]]:
    sampler = m.samplers[root]
    if not isinstance(sampler, GridSample) or (sampler.grid_axis, sampler.grid_span) != (-1, 1):
        raise Mismatch("it is no plain GridSample")
    require(sampler.image.dtype not in INTEGERS and 0 not in sampler.result.dims, "it is unusual")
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
