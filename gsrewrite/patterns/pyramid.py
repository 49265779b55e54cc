"""Windows around one centre on each level of a pyramid, joined by a Concat, as in RAFT.

Concat(window(level, scale·centre + shift) for each level)  =  one lookup with a level axis
"""

from collections.abc import Hashable
from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np

from gsrewrite import limits
from gsrewrite.model.inference import sizes
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import FLOATS, Dim, Tensor, product
from gsrewrite.operators.base import Description
from gsrewrite.patterns import window
from gsrewrite.patterns.expressions import OPERATIONS, Expression, Leaf, select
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
from gsrewrite.patterns.warp import Steps, Warp, as_match

# A static size, an entry of a shape tensor, or None for whatever the other factors leave.
Factor = int | tuple[Tensor, int] | None


@dataclass(frozen=True)
class Pyramid(Description):
    """On image axis a (x first), level l is read at scales[l][a]·centre[a] + shifts[l][a] + steps.

    `layout` names what each axis of the output holds, outermost first: l is the level, c the
    channel, x, y and z the window's axes, a digit that point axis of the grid, and n the batch.
    Where a Reshape splits the batch, A, B, ... are its factors. Axes of size 1 are left out.
    """

    levels: tuple[Warp, ...]  # they agree in padding, steps, channels and type
    scales: tuple[tuple[float, ...], ...]
    shifts: tuple[tuple[float, ...], ...]
    layout: tuple[str, ...]
    batch: tuple[Factor, ...]  # the sizes of A, B, ...
    output: Tensor

    @property
    def centre(self) -> tuple[Expression, ...]:
        """In the pixels of the first level."""
        return self.levels[0].coordinates

    @property
    def window(self) -> tuple[Steps, ...]:
        return self.levels[0].window

    @property
    def result(self) -> Tensor:
        return self.output

    method = "pyramid"

    def __str__(self) -> str:
        return f"{self.levels[0]}, {len(self.levels)} levels"


TITLE = "a pyramid"
ROOTS = {"Concat"}
_MOVERS = (*RESHAPES, "Cast", "Identity", "Transpose")
_Chain = list[tuple[Node, Tensor]]  # nodes in execution order, each with its output


def match(m: Matcher, root: int) -> Match:
    concat = m.node(root)
    require(2 <= len(concat.inputs) <= limits.LEVELS and not concat.domain, "it joins no levels")
    indices, chains = zip(*(_chain(m, part) for part in concat.inputs))
    require(len(set(indices)) == len(indices), "it joins one level twice")
    attempts = [Matcher(m.scope, m.samplers) for _ in indices]
    levels, centres = zip(*map(window.find, attempts, indices))
    require(len({level.sampler.image.name for level in levels}) > 1, "it reads only one image")
    matches = list(map(as_match, attempts, indices, levels))
    m.inner.update(indices, *(each.inner for each in matches))
    m.suspects.update(indices)

    for what, values in {
        "windows": [level.window for level in levels],
        "padding": [level.sampler.padding for level in levels],
        "channels": [level.sampler.image.dims[1] for level in levels],
        "type": [level.sampler.image.dtype for level in levels],
        "number of points": [level.sampler.grid.dims for level in levels],
    }.items():
        require(len(set(values)) == 1, f"its levels differ in {what}")
    maps = [[_relation(m, *pair) for pair in zip(centres[0], centre)] for centre in centres]
    scales, shifts = zip(*(zip(*level) for level in maps))

    layouts = list(map(_layout, levels, chains))
    require(len({(axes, dims) for axes, dims, _ in layouts}) == 1, "its levels differ in layout")
    (axes, _, batch), axis = layouts[0], concat.attribute("axis")
    require(axis in range(-len(axes), len(axes)), "its Concat has no valid axis")
    layout = tuple("l" + each if a == axis % len(axes) else each for a, each in enumerate(axes))
    output = m.scope.tensors[concat.outputs[0].name]
    require(output.dtype in FLOATS, "its result is not of a floating-point type")

    inputs = [*matches[0].inputs, *(level.sampler.image.name for level in levels[1:])]
    inputs += [factor[0].name for factor in batch if isinstance(factor, tuple)]
    results = [m.scope.body.node[index].output[0] for index in indices]
    return Match(
        Pyramid(levels, scales, shifts, layout, batch, output),
        root,
        tuple(index for each in matches for index in each.samplers),
        frozenset(m.inner),
        tuple(inputs),
        (*results, *(name for each in matches for name in each.bypassed)),
    )


def _chain(m: Matcher, part: Tensor | None) -> tuple[int, _Chain]:
    """The sampler whose result is only moved on its way to one input of the Concat."""
    tensor, chain = require(part, "a level is missing"), _Chain()
    while len(chain) < LONGEST_CHAIN and m.peek(tensor) in _MOVERS and tensor.dtype in FLOATS:
        node, source = m.take(tensor, *_MOVERS)
        chain.insert(0, (node, tensor))
        tensor = source
    index = m.scope.producers.get(tensor.name, -1)
    require(index in m.samplers, "it joins other tensors than samples")
    return index, chain


def _layout(
    level: Warp, chain: _Chain
) -> tuple[tuple[str, ...], tuple[Dim, ...], tuple[Factor, ...]]:
    """Follow a level's axes through its chain. Also return their sizes, and the batch's factors."""
    grid, batch = level.sampler.grid, tuple[Factor, ...]()
    size: dict[str, Dim] = {str(axis): grid.dims[axis] for axis in level.sampler.point_axes}
    size |= {letter: len(steps.pixels) for letter, steps in zip("xyz", level.window)}
    size |= {"n": grid.static(0) or level.result.static(0) or grid.dims[0]}
    size |= {"c": level.result.dims[1]}
    axes = ["".join(x for x in each if size[x] != 1) for each in ("n", "c", *level.point_letters)]

    def shape() -> tuple[Dim, ...]:
        return tuple(product(size[letter] for letter in each) for each in axes)

    for node, result in chain:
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
    differ = "its levels are not known to share one centre"
    (a, start), (b, end) = _by_origin(m, first), _by_origin(m, other)
    if a.keys() != b.keys():
        tables = _table(first), _table(other)
        require(tables[0].shape == tables[1].shape and np.ptp(tables[0]), differ)
        x, y = (table.ravel() for table in tables)
        scale, shift = np.polyfit(x, y, 1)
        require(abs(scale * x + shift - y).max() <= window.tolerance(m, x), differ)
        return float(np.float32(scale)), round(float(shift), 6)
    scale = next((b[key] / factor for key, factor in a.items() if factor), 1.0)
    require(all(abs(scale * a[key] - b[key]) <= 1e-7 * abs(b[key]) for key in a), differ)
    return float(np.float32(scale)), round(end - scale * start, 9)


def _table(centre: Linear) -> np.ndarray:
    """A constant centre, which is what constant folding leaves of the first iteration's."""
    total, rank = centre.constant, centre.constant.ndim
    for term, factor in centre.terms.items():
        simple = isinstance(term, Leaf) and all(np.size(place) == 1 for place in term.places)
        if not isinstance(term, Leaf) or not simple or (stored := term.tensor.stored()) is None:
            raise Mismatch("its levels are not known to share one centre")
        total = total + factor * select(term, stored, [1] * rank).astype(float)
    return total


def _by_origin(m: Matcher, centre: Linear) -> tuple[dict[Hashable, float], float]:
    """The centre's terms and constant, with equal keys for the copies that each level makes."""
    terms, constant = dict[Hashable, float](), float(centre.constant.item())
    for term, factor in centre.terms.items():
        key: Hashable = term
        if isinstance(term, Leaf):
            origin, scale, shift = _origin(m, term.tensor)
            key, constant, factor = (origin, term.places), constant + factor * shift, factor * scale
        terms[key] = terms.get(key, 0) + factor
    return terms, constant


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
