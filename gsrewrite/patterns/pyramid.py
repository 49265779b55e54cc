"""Windows around one centre on each level of a pyramid, joined by a Concat, as in RAFT.

    Concat(window(level, scale·centre + shift) for each level)  =  one lookup with a level axis

The Concat may join several pyramids, as IGEV's does, and other tensors too.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np

from gsrewrite import limits
from gsrewrite.model.inference import sizes
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import FLOATS, Array, Dim, Tensor, either, product
from gsrewrite.operators.base import Description
from gsrewrite.patterns import window
from gsrewrite.patterns.expressions import OPERATIONS, Leaf, select
from gsrewrite.patterns.linear import Linear
from gsrewrite.patterns.matcher import (
    LONGEST_CHAIN,
    RESHAPES,
    Match,
    Matcher,
    Mismatch,
    regroup,
    require,
)
from gsrewrite.patterns.warp import Warp, as_match

# A static size, an entry of a shape tensor, or None for whatever the other factors leave.
Factor = int | tuple[Tensor, int] | None


@dataclass(frozen=True)
class Pyramid:
    """On image axis a (x first), level l is read at scales[l][a]·centre[a] + shifts[l][a] + steps.

    `layout` names what each axis of its result holds, outermost first: l is the level, c the
    channel, x, y and z the window's axes, a digit that point axis of the grid, and n the batch.
    Where a Reshape splits the batch, A, B, ... are its factors. Axes of size 1 are left out.
    """

    levels: tuple[Warp, ...]  # they agree in padding, steps, channels and type
    scales: tuple[tuple[float, ...], ...]
    shifts: tuple[tuple[float, ...], ...]
    layout: tuple[str, ...]
    batch: tuple[Factor, ...]  # the sizes of A, B, ...


@dataclass(frozen=True)
class Pyramids(Description):
    """A Concat, each of whose parts is the next level of one of the pyramids, or another tensor."""

    pyramids: tuple[Pyramid, ...]
    parts: tuple[int | Tensor, ...]
    axis: int
    output: Tensor

    method = "pyramid"

    @property
    def result(self) -> Tensor:
        return self.output

    def __str__(self) -> str:
        return " and ".join(f"{x.levels[0]}, {len(x.levels)} levels" for x in self.pyramids)


TITLE = "a pyramid"
ROOTS = {"Concat"}
_MOVERS = (*RESHAPES, "Cast", "Identity", "Transpose")
_ONE_CENTRE = "its levels are not known to share one centre"


@dataclass(frozen=True)
class _Level:
    """A window whose result is only moved on its way to the Concat."""

    warp: Warp
    centre: list[Linear]
    chain: list[tuple[Node, Tensor]]  # the nodes that move it, in order, each with its output
    match: Match


def match(m: Matcher, root: int) -> Match:
    concat = m.node(root)
    require(len(concat.inputs) <= limits.LEVELS and not concat.domain, "it joins no levels")
    tensors = [require(each, "a level is missing") for each in concat.inputs]
    levels: dict[int, _Level] = {}  # by their place in the Concat
    for place, tensor in enumerate(tensors):
        with suppress(Mismatch):
            levels[place] = _level(Matcher(m.scope, m.samplers), tensor)
    matches = [level.match for level in levels.values()]
    require(len({each.root for each in matches}) == len(matches), "it joins one level twice")
    require(len({x.warp.sampler.image.name for x in levels.values()}) > 1, "it has one level")
    m.suspects.update(each.root for each in matches)
    m.inner.update(m.suspects, *(each.inner for each in matches))

    output, axis = m.scope.tensors[concat.outputs[0].name], concat.attribute("axis")
    require(output.dtype in FLOATS, "its result is not of a floating-point type")
    require({x.rank for x in tensors} == {output.rank}, "the shapes of its parts are not known")
    require(axis in range(-len(output.dims), len(output.dims)), "its Concat has no valid axis")
    axis %= len(output.dims)

    pyramids, parts = list[Pyramid](), list[int | Tensor](tensors)
    inputs = [level.warp.sampler.image.name for level in levels.values()]
    for places in _grouped(m, levels):
        pyramid = _pyramid(m, [levels[place] for place in places], axis)
        inputs += levels[places[0]].match.inputs
        inputs += [factor[0].name for factor in pyramid.batch if isinstance(factor, tuple)]
        for place in places:
            parts[place] = len(pyramids)
        pyramids.append(pyramid)
    inputs += [part.name for part in parts if isinstance(part, Tensor)]
    results = [m.scope.body.node[each.root].output[0] for each in matches]
    return Match(
        Pyramids(tuple(pyramids), tuple(parts), axis, output),
        root,
        tuple(index for each in matches for index in each.samplers),
        frozenset(m.inner),
        tuple(inputs),
        (*results, *(name for each in matches for name in each.bypassed)),
    )


def _level(m: Matcher, tensor: Tensor) -> _Level:
    chain: list[tuple[Node, Tensor]] = []
    while len(chain) < LONGEST_CHAIN and m.peek(tensor) in _MOVERS and tensor.dtype in FLOATS:
        node, source = m.take(tensor, *_MOVERS)
        chain.insert(0, (node, tensor))
        tensor = source
    index = m.scope.producers.get(tensor.name, -1)
    require(index in m.samplers, "it is no sampler's result")
    warp, centre = window.find(m, index)
    return _Level(warp, centre, chain, as_match(m, index, warp))


def _grouped(m: Matcher, levels: dict[int, _Level]) -> list[list[int]]:
    """The places of each pyramid's levels. A window that belongs to no pyramid is a mismatch."""
    groups: list[list[int]] = []
    reasons: dict[int, list[str]] = defaultdict(list)
    for place, level in levels.items():
        for group in groups:
            try:
                _map(m, levels[group[0]], level)
            except Mismatch as reason:
                reasons[group[0]].append(str(reason))
                reasons[place].append(str(reason))
            else:
                group.append(place)
                break
        else:
            groups.append([place])
    for first, *others in groups:
        if not others:  # of its reasons, the centre is the nearest miss
            raise Mismatch(_ONE_CENTRE if _ONE_CENTRE in reasons[first] else reasons[first][0])
    return groups


def _map(m: Matcher, first: _Level, other: _Level) -> list[tuple[float, float]]:
    """For each axis, the scale and shift from one level's centre to that of another like it."""
    a, b = first.warp.sampler, other.warp.sampler
    require(first.warp.window == other.warp.window, "its levels differ in windows")
    require(a.padding == b.padding, "its levels differ in padding")
    require(a.image.dims[1] == b.image.dims[1], "its levels differ in channels")
    require(a.image.dtype == b.image.dtype, "its levels differ in type")
    require(a.grid.dims == b.grid.dims, "its levels are not known to have equally many points")
    return [_relation(m, *pair) for pair in zip(first.centre, other.centre)]


def _pyramid(m: Matcher, levels: list[_Level], axis: int) -> Pyramid:
    scales, shifts = zip(*(zip(*_map(m, levels[0], level)) for level in levels))
    # The grid's batch is the image's, though inference may know them by different names.
    sampler = levels[0].warp.sampler
    batches = sampler.grid.dims[0], sampler.image.dims[0]
    try:
        layouts = [_layout(level, either(*batches)) for level in levels]
    except Mismatch:
        layouts = [_layout(level, batches[1]) for level in levels]
    require(len({(axes, dims) for axes, dims, _ in layouts}) == 1, "its levels differ in layout")
    axes, _, factors = layouts[0]
    layout = (*axes[:axis], "l" + axes[axis], *axes[axis + 1 :])
    return Pyramid(tuple(level.warp for level in levels), scales, shifts, layout, factors)


def _layout(
    level: _Level, images: Dim
) -> tuple[tuple[str, ...], tuple[Dim, ...], tuple[Factor, ...]]:
    """Follow a level's axes through its chain. Also return their sizes, and the batch's factors."""
    warp, sampler, batch = level.warp, level.warp.sampler, tuple[Factor, ...]()
    size: dict[str, Dim] = {str(axis): sampler.grid.dims[axis] for axis in sampler.point_axes}
    size |= {letter: len(steps.pixels) for letter, steps in zip("xyz", warp.window)}
    size |= {"n": images, "c": warp.result.dims[1]}
    axes = ["".join(x for x in each if size[x] != 1) for each in ("n", "c", *warp.point_letters)]

    def shape() -> tuple[Dim, ...]:
        return tuple(product(size[letter] for letter in each) for each in axes)

    for node, result in level.chain:
        if node.op_type == "Transpose":
            order = node.numbers("perm", 1) or range(len(axes))[::-1]
            axes = [axes[a] for a in order] if sorted(order) == list(range(len(axes))) else []
        elif node.op_type in RESHAPES:
            letters, dims = "".join(axes), _reshaped(node, shape(), result)
            counts = range(1, len(dims) + 1)
            count = next((k for k in counts if product(dims[:k]) == size["n"]), 0)
            if letters.startswith("n") and not regroup(letters, size, dims):
                factors = [axis for axis in range(count) if dims[axis] != 1]
                batch = tuple(_factor(node, dims, axis) for axis in factors)
                size |= {letter: dims[axis] for letter, axis in zip(ascii_uppercase, factors)}
                letters = letters.replace("n", ascii_uppercase[: len(factors)] or "n")
            axes = regroup(letters, size, dims)
        require(axes, f"the axes of '{result.name}' are not known to be whole axes of its samples")
    return tuple(axes), shape(), batch


def _reshaped(node: Node, shape: tuple[Dim, ...], result: Tensor) -> tuple[Dim, ...]:
    """Inference names the batch after the image's, and a -1 may be solved only by the grid's."""
    target = node.input(1)
    if node.op_type == "Reshape" and target and target.rank == 1 and target.content is not None:
        if 0 not in target.content.tolist()[len(shape) :]:
            solved = sizes.reshape(node, Tensor("", shape=shape))
            return tuple(size or inferred for size, inferred in zip(solved, result.dims))
    elif node.op_type == "Unsqueeze" and (added := node.numbers("axes", 1)):
        rest, rank = iter(shape), len(result.dims)
        return tuple(1 if {a, a - rank} & {*added} else next(rest, 0) for a in range(rank))
    return result.dims


def _factor(node: Node, dims: tuple[Dim, ...], axis: int) -> Factor:
    size, target = dims[axis], node.input(1)
    if isinstance(size, int):
        return size
    if target and target.content is not None and target.content.size == len(dims):
        if (entry := target.content.ravel()[axis]) == size:
            return target, axis
        if entry == -1:
            return None
    raise Mismatch("the factors of its batch are not known")


def _relation(m: Matcher, first: Linear, other: Linear) -> tuple[float, float]:
    """The scale and shift that turn one level's centre into another's."""
    (a, x), (b, y) = _by_origin(m, first), _by_origin(m, other)
    require(a.keys() == b.keys() and x.shape == y.shape, _ONE_CENTRE)
    ratios = [b[key] / a[key] for key in a if a[key]]
    if not ratios and np.ptp(x):
        ratios = [np.polyfit(x.ravel(), y.ravel(), 1)[0]]
    scale = float(np.float32(ratios[0])) if ratios else 1.0
    shifts = y - scale * x
    require(all(math.isclose(scale * a[key], b[key], rel_tol=2e-7) for key in a), _ONE_CENTRE)
    require(abs(shifts - shifts.mean()).max() <= window.tolerance(m, x), _ONE_CENTRE)
    return scale, round(float(shifts.mean()), 6)


def _by_origin(m: Matcher, centre: Linear) -> tuple[dict[Hashable, float], Array]:
    """The centre's run-time terms, and the sum of its constant ones.

    Each level scales and moves its own copy of a tensor. Those copies get equal keys, unless
    constant folding has left a table for each.
    """
    terms, table = dict[Hashable, float](), centre.constant
    for term, factor in centre.terms.items():
        key: Hashable = term
        if isinstance(term, Leaf):
            stored = term.tensor.stored()
            if stored is not None and all(np.size(place) == 1 for place in term.places):
                table = table + factor * select(term, stored, [1] * table.ndim).astype(float)
                continue
            origin, scale, shift = _origin(m, term.tensor)
            key = origin, term.places
            table = table + factor * shift
            factor *= scale
        terms[key] = terms.get(key, 0) + factor
    return terms, table


def _origin(m: Matcher, tensor: Tensor) -> tuple[Hashable, float, float]:
    """The tensor as scale·moved + shift. The key says what was moved, and how."""
    moves, scale, shift = list[Hashable](), 1.0, 0.0
    for _ in range(2 * LONGEST_CHAIN):
        if (op_type := m.peek(tensor)) is None:
            break
        node = m.producer(tensor)
        x, *rest = [each or Tensor("") for each in node.inputs] or [Tensor("")]
        if op_type in ("Add", "Mul") and len(rest) == 1 and m.fill(x) is not None:
            x, rest = rest[0], [x]
        if x.dtype not in FLOATS or x.shape is None or tensor.shape is None:
            break
        if op_type in OPERATIONS:
            number = m.fill(rest[0]) if len(rest) == 1 and x.dims == tensor.dims else None
            if number is None or not np.isfinite(number) or (op_type, number) == ("Div", 0):
                break
            if op_type in ("Add", "Sub"):
                shift = OPERATIONS[op_type](shift, scale * number)
            else:
                scale = OPERATIONS[op_type](scale, number)
        elif op_type in RESHAPES:
            moves.append(tensor.dims)
        elif op_type in ("Gather", "Slice", "Transpose"):
            options = (each.SerializeToString() for each in node.attributes.values())
            indices = (t.name if t.constant is None else str(t.constant.tolist()) for t in rest)
            moves.append((op_type, *options, *indices))
        elif op_type not in ("Cast", "Identity"):
            break
        tensor = x
    return (tensor.name, *moves), scale, shift
