"""Recognise deformable attention as PyTorch exports it, so that it is lowered as one operation.

    value (N, S, M·D) -> cut along S, reshaped and transposed -> images (N·M, D, H, W)
    ReduceSum(Concat(GridSample(image, grid) for each level) × weights, last axis)

Grids and weights are taken as they are. Everything else is proven, or there is no fusion. Only the
batch and the queries are compared by their names, since the replacement's Reshapes check them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gsrewrite import limits
from gsrewrite.emit.graph import Builder, Value
from gsrewrite.emit.layout import label
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import (
    FLOATS,
    Dim,
    Symbolic,
    Tensor,
    nominal,
    product,
    quotient,
    unknown_size,
)
from gsrewrite.operators.base import Description
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.patterns.matcher import LONGEST_CHAIN, Match, Matcher, regroup, require
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Axis, Level, Sample, Sampling


@dataclass(frozen=True)
class BlockLevel:
    """One GridSample of an exported attention block."""

    grid: Tensor  # (N·M, Q, P, 2)
    shape: Tensor  # holds the image's shape, (N·M, D, H, W)


@dataclass(frozen=True)
class AttentionBlock(Description):
    """value (N, S, M, D) cut into consecutive levels, weights (N·M, 1, Q, ΣP) -> (N·M, D, Q)."""

    value: Tensor  # or (N, S, M·D)
    levels: tuple[BlockLevel, ...]
    weights: Tensor
    depth: int

    @property
    def heads(self) -> Dim:
        return quotient(product(self.value.dims[2:]), self.depth) or unknown_size()

    @property
    def result(self) -> Tensor:
        images = product([self.value.dims[0], self.heads])
        return Tensor("", self.value.dtype, (images, self.depth, self.weights.dims[2]))

    def __str__(self) -> str:
        return f"deformable attention block, {len(self.levels)} levels"


TITLE = "deformable attention"
ROOTS = {"ReduceSum"}
_MOVERS = ("Reshape", "Transpose", "Slice", "Split", "Squeeze", "Unsqueeze")
_WHOLE = 0, "end"  # the bounds of a level that is not cut out


def match(m: Matcher, root: int) -> Match:
    total = m.node(root)
    factors = [t for t in m.take(total.input(0), "Mul")[0].inputs if t]
    behind = {index for factor in factors for index in _samplers_behind(m, factor, 4)}
    require(behind, "it weights no samples")
    # Attention sums over one axis of points, with weights that all channels share.
    axes = total.numbers("axes", 1)
    per_channel = len({(t.rank, _channels(t)) for t in factors}) == 1 and _channels(factors[0]) > 1
    if not per_channel and len(axes or total.inputs[1:]) == 1 and axes not in ([1], [-3]):
        m.suspects.update(behind)
    last = axes in ([-1], [3]) and total.attribute("keepdims", 1) == 0
    require(last and not total.domain, "its sum is not over the last axis")
    require([t.rank for t in factors] == [4, 4], "the samples and weights do not have four axes")
    samples, weights = sorted(factors, key=lambda t: t.dims[1] == 1)

    stacked = _stacked(m, samples)
    indices = [m.scope.producers.get(tensor.name, -1) for tensor in stacked]
    found = [s for i in indices if isinstance(s := m.samplers.get(i), GridSample)]
    require(
        len(set(indices)) == len(found) == len(indices) <= limits.LEVELS,
        "it also sums tensors that are not samples",
    )
    m.inner.update(indices)
    value, levels = _levels(m, found)

    points, depth = [level.grid.static(2) or 0 for level in levels], found[0].image.static(1) or 0
    block = AttentionBlock(value, tuple(levels), weights, depth)
    images, _, queries = _dims(block.result)
    sizes = "the sizes of its weights and grids are not known to agree"
    require(all(points) and _dims(weights) == (images, 1, queries, sum(points)), sizes)
    require(_dims(samples) == (images, depth, queries, sum(points)), sizes)
    require(all(_dims(x.grid)[1] == queries for x in levels) and 0 not in samples.dims, sizes)
    require(value.dtype in FLOATS and weights.dtype == value.dtype, "its types differ")
    inputs, bypassed = tuple(_inputs(block)), tuple(tensor.name for tensor in stacked)
    fused = Match(block, root, tuple(indices), frozenset(m.inner), inputs, bypassed)
    return replace(fused, action="fused", exclusive=True)


def _dims(tensor: Tensor) -> tuple[Dim, ...]:
    return tuple(map(nominal, tensor.dims))


def _channels(tensor: Tensor) -> int:
    """0 if they are not known."""
    return (tensor.static(1) or 0) if len(tensor.shape or ()) > 1 else 0


def _samplers_behind(m: Matcher, tensor: Tensor, depth: int) -> set[int]:
    """The 4-D samplers whose results are only joined and moved on their way to the tensor."""
    index = m.scope.producers.get(tensor.name, -1)
    if isinstance(sampler := m.samplers.get(index), GridSample):
        return {index} if sampler.rank == 2 else set()
    if not depth or m.peek(tensor) not in ("Concat", *_MOVERS):
        return set()
    parts = m.node(index).inputs[: limits.LEVELS if m.peek(tensor) == "Concat" else 1]
    return {found for part in set(parts) if part for found in _samplers_behind(m, part, depth - 1)}


def _inputs(block: AttentionBlock) -> Iterator[str]:
    yield from (block.value.name, block.weights.name)
    for level in block.levels:
        yield level.grid.name
        sizes = level.shape.content
        if sizes is None or not all(isinstance(size, int) for size in sizes[2:]):
            yield level.shape.name


def _stacked(m: Matcher, samples: Tensor) -> list[Tensor]:
    """The tensors that lie side by side on the last axis of `samples`, with any axes of size 1."""
    other = "the levels are not joined on the last axis"
    lead, pending, found = _dims(samples)[:3], [samples], list[Tensor]()
    while pending:
        require(len(pending) + len(found) <= limits.LEVELS, "it has too many levels")
        tensor = pending.pop()
        require(tensor.shape and _dims(tensor)[:3] == lead, other)
        if m.peek(tensor) in ("Reshape", "Squeeze", "Unsqueeze"):
            pending.append(m.take(tensor, *_MOVERS)[1])
        elif m.peek(tensor) == "Concat":
            concat, _ = m.take(tensor, "Concat")
            require(concat.attribute("axis") in (3, 3 - len(tensor.dims)), other)
            pending += [require(part, other) for part in reversed(concat.inputs)]
        else:
            found.append(tensor)
    return found


def _levels(m: Matcher, samplers: list[GridSample]) -> tuple[Tensor, list[BlockLevel]]:
    values, levels = [], []
    start: object = 0
    for sampler in samplers:
        image = sampler.image
        plain = GridSample(image, sampler.grid, "linear", "zeros", False)
        other = "a level is not sampled with linear mode, zeros padding and align_corners=0"
        require(sampler == plain and sampler.rank == 2, other)
        reshape, rows = m.take(image, "Reshape")
        value, (begin, end) = _trace(m, rows, image)
        require(begin == start, "its levels are not consecutive")
        start, sizes = end, reshape.input(1) or Tensor("")
        written = [None] * 4 if sizes.content is None else sizes.content.ravel().tolist()
        known = (isinstance(s, int) or s == w for s, w in zip(image.dims[2:], written[2:]))
        require(all(known), "a level's size is not known")
        values.append(value)
        shape = replace(sizes, content=np.array(image.dims, object))
        levels.append(BlockLevel(sampler.grid, shape))
    require(len({value.name for value in values}) == 1, "its levels are not slices of one tensor")
    return values[0], levels


def _trace(m: Matcher, tensor: Tensor, image: Tensor) -> tuple[Tensor, tuple[object, object]]:
    """The value (N, S, M, D) or (N, S, M·D) of which `image` is a run of rows, and its bounds."""
    chain: list[tuple[Node, Tensor]] = []
    uncut, inner = None, set[int]()
    while len(chain) < LONGEST_CHAIN and m.peek(tensor) in _MOVERS:
        node, source = m.take(tensor, *_MOVERS)
        chain.insert(0, (node, tensor))
        tensor, bounds = source, _follow(source, chain, image)
        if bounds is not None and bounds != _WHOLE:
            return tensor, bounds
        if bounds == _WHOLE and uncut is None:
            uncut, inner = tensor, set(m.inner)
    m.inner.intersection_update(inner)
    return require(uncut, "a level is not known to be a slice of a channels-last value"), _WHOLE


def _follow(
    value: Tensor, chain: list[tuple[Node, Tensor]], image: Tensor
) -> tuple[object, object] | None:
    """Track value's axes through the chain. Each axis is a string of the letters it holds."""
    depth = image.dims[1]
    heads = quotient(product(value.dims[2:]), depth) if isinstance(depth, int) else None
    if value.rank not in (3, 4) or heads is None or value.dims[3:] not in ((), (depth,)):
        return None
    size: dict[str, Dim] = dict(zip("NSMD", (*_dims(value)[:2], nominal(heads), depth)))
    n, s, h, d = ("" if size[letter] == 1 and letter != "S" else letter for letter in "NSMD")
    axes, bounds = [n, s, h, d] if value.rank == 4 else [n, s, h + d], None
    for node, result in chain:
        if node.op_type == "Transpose":
            order = node.numbers("perm", 1) or reversed(range(len(axes)))
            axes = [axes[a] for a in order if 0 <= a < len(axes)]
        elif node.op_type not in ("Slice", "Split"):
            axes = regroup("".join(axes), size, _dims(result))
        elif bounds or "S" not in axes or result.rank != len(axes):
            return None
        elif bounds := _cut(node, result, axes.index("S")):
            size["S"] = _dims(result)[axes.index("S")]
        else:
            return None
        if len(axes) != result.rank:
            return None
    pixels = product(image.dims[2:])
    fits = pixels == size["S"] or Symbolic in (type(pixels), type(size["S"]))  # Reshape ensures it
    leading = _dims(image)[0] == product([size["N"], size["M"]])
    return (bounds or _WHOLE) if fits and leading and "".join(axes) == n + h + d + s else None


def _cut(node: Node, result: Tensor, axis: int) -> tuple[object, object] | None:
    """Where a Slice or Split along `axis` begins and ends. A Split's bounds go by its outputs."""
    own = ([axis], [axis - len(result.dims)])
    if node.op_type == "Split":
        marks = [0, *(output.name for output in node.outputs)]
        begin = marks[marks.index(result.name) - 1]
        return (begin, result.name) if [node.attribute("axis", 0)] in own else None
    if node.numbers("axes", 3) not in own or (node.input(4) and node.numbers("steps", 4) != [1]):
        return None
    bounds = [t.content for t in node.inputs[1:3] if t and t.content is not None]
    begin, end = [b.item() for b in bounds] if [b.size for b in bounds] == [1, 1] else (None, None)
    return None if begin is None or end is None else (begin, end)


def lower(b: Builder, block: AttentionBlock, sample: Sample) -> Value:
    value, grids = block.value, [level.grid for level in block.levels]
    dtype = real_type(b, value, *grids)
    batch, length, heads = (b.size((value, axis)) for axis in range(3))
    heads = heads if value.rank == 4 else heads // block.depth

    levels: list[Level] = []
    for level in block.levels:
        axes = tuple(Axis(b.entry(level.shape, axis)) for axis in (3, 2))
        levels.append(Level(axes, b.size((level.grid, 2)), sum(each.pixels for each in levels)))

    each = {"n": batch, "h": heads, "p": b.size((block.weights, 2))}
    each["g"] = sum(level.terms for level in levels)
    samples = sample(
        Sampling(
            label(b.pixels(value), n=batch, s=length, h=heads, c=block.depth),
            tuple(levels),
            label(b.concat([b.coordinates(grid).cast(dtype) for grid in grids], 2), **each, r=2),
            dtype,
            normalized=True,
            weights=label(b.pixels(block.weights).cast(dtype), **each),
        )
    )
    return samples.arrange("nh", "c", "p").cast(value.dtype)
