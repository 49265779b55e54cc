"""Recognise deformable attention as PyTorch exports it, so that it is lowered as one operation.

    value (N, S, M, D) -> cut along S, reshaped and transposed -> images (N·M, D, H, W)
    ReduceSum(Concat(GridSample(image, grid) for each level) × weights, last axis)

Grids and weights are taken as they are. Everything else is proven, or there is no fusion.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from gsrewrite import limits
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import FLOATS, Dim, Symbolic, Tensor, product
from gsrewrite.operators.attention_block.description import AttentionBlock, Level
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.patterns.matcher import Match, Matcher, Mismatch, require

ROOTS = {"ReduceSum"}
_LONGEST_CHAIN = 6


def match(m: Matcher, root: int) -> Match:
    total = m.node(root)
    last = total.numbers("axes", 1) in ([-1], [3]) and total.attribute("keepdims", 1) == 0
    require(last and not total.domain, "the sum is not over the last axis")
    factors = [t for t in m.take(total.input(0), "Mul")[0].inputs if t and t.rank == 4]
    require(len(factors) == 2, "the samples and their weights do not have four axes")
    samples, weights = sorted(factors, key=lambda t: t.dims[1] == 1)

    indices = [m.scope.producers.get(tensor.name, -1) for tensor in _stacked(m, samples)]
    found = [s for i in indices if isinstance(s := m.samplers.get(i), GridSample)]
    require(len(set(indices)) == len(found) == len(indices) <= limits.LEVELS, "not all are samples")
    m.inner.update(indices)
    value, levels = _levels(m, found)

    points = [level.grid.static(2) or 0 for level in levels]
    images, queries = product([value.dims[0], value.dims[2]]), weights.dims[2]
    sizes = "the sizes of its weights and grids are not known to agree"
    require(all(points) and weights.dims == (images, 1, queries, sum(points)), sizes)
    require(samples.dims == (images, value.dims[3], queries, sum(points)), sizes)
    require(all(level.grid.dims[1] == queries for level in levels) and 0 not in samples.dims, sizes)
    require(value.dtype in FLOATS and weights.dtype == value.dtype, "its types differ")
    block = AttentionBlock(value, tuple(levels), weights)
    return Match(block, root, tuple(indices), frozenset(m.inner), tuple(_inputs(block)))


def _inputs(block: AttentionBlock) -> Iterator[str]:
    yield from (block.value.name, block.weights.name)
    for level in block.levels:
        yield level.grid.name
        if level.shape.content is None or not all(
            isinstance(s, int) for s in level.shape.content[2:]
        ):
            yield level.shape.name


def _stacked(m: Matcher, samples: Tensor) -> list[Tensor]:
    """The tensors that lie side by side on the last axis of `samples`."""
    other = "the levels are not joined on the last axis"
    if m.peek(samples) == "Concat":
        concat, _ = m.take(samples, "Concat")
        require(concat.attribute("axis") in (-1, 3), other)
        return [require(part, other) for part in concat.inputs]
    _, stack = m.take(samples, "Reshape")
    concat, _ = m.take(stack, "Concat")
    require(stack.rank == 5 and stack.dims[:3] == samples.dims[:3], other)
    parts = [m.take(part, "Unsqueeze") for part in concat.inputs]
    require(concat.attribute("axis") in (-2, 3), other)
    require(all(node.numbers("axes", 1) in ([-2], [3]) for node, _ in parts), other)
    return [part for _, part in parts]


def _levels(m: Matcher, samplers: list[GridSample]) -> tuple[Tensor, list[Level]]:
    values, levels = [], []
    start: object = 0
    for sampler in samplers:
        image, plain = (
            sampler.image,
            GridSample(sampler.image, sampler.grid, "linear", "zeros", False),
        )
        require(sampler == plain and sampler.rank == 2, "a level is not linear, zeros, unaligned")
        reshape, rows = m.take(image, "Reshape")
        value, (begin, end) = _trace(m, rows, image)
        require(begin == start, "its levels are not consecutive")
        start, sizes = end, reshape.input(1) or Tensor("")
        written = [None] * 4 if sizes.content is None else sizes.content.ravel().tolist()
        known = (isinstance(s, int) or s == w for s, w in zip(image.dims[2:], written[2:]))
        require(all(known), "a level's size is not known")
        values.append(value)
        levels.append(Level(sampler.grid, replace(sizes, content=np.array(image.dims, object))))
    require(len({value.name for value in values}) == 1, "its levels are not of one tensor")
    return values[0], levels


def _trace(m: Matcher, tensor: Tensor, image: Tensor) -> tuple[Tensor, tuple[object, object]]:
    """Find the value (N, S, M, D) of which `image` is a run of rows, and that run's bounds."""
    chain: list[tuple[Node, Tensor]] = []
    for _ in range(_LONGEST_CHAIN):
        node, source = m.take(tensor, "Reshape", "Transpose", "Slice", "Split")
        chain.insert(0, (node, tensor))
        tensor = source
        if tensor.rank == 4 and (bounds := _follow(tensor, chain, image)) is not None:
            return tensor, bounds
    raise Mismatch("a level is not known to be a run of rows of one value")


def _follow(
    value: Tensor, chain: list[tuple[Node, Tensor]], image: Tensor
) -> tuple[object, object] | None:
    """Track value's axes through the chain. Each axis is a string of the letters it holds."""
    size: dict[str, Dim] = dict(zip("NSMD", value.dims))
    axes = ["" if size[letter] == 1 and letter != "S" else letter for letter in "NSMD"]
    wanted, bounds = "".join(axes[i] for i in (0, 2, 3, 1)), None
    for node, result in chain:
        if node.op_type == "Transpose":
            order = node.numbers("perm", 1) or reversed(range(len(axes)))
            axes = [axes[a] for a in order if 0 <= a < len(axes)]
        elif node.op_type == "Reshape":
            axes = _regroup("".join(axes), size, result.dims)
        elif bounds is None and "S" in axes and (bounds := _cut(node, result, axes.index("S"))):
            size["S"] = result.dims[axes.index("S")]
        else:
            return None
        if len(axes) != result.rank:
            return None
    pixels = product(image.dims[2:])
    fits = pixels == size["S"] or Symbolic in (type(pixels), type(size["S"]))  # Reshape ensures it
    leading = image.dims[:2] == (product([size["N"], size["M"]]), size["D"])
    return bounds if fits and leading and "".join(axes) == wanted else None


def _regroup(letters: str, size: Mapping[str, Dim], shape: tuple[Dim, ...]) -> list[str]:
    """Deal the letters out to the axes of a Reshape, or return [] if one would be torn."""
    axes = []
    for length in shape:
        counts = range(len(letters), -1, -1)
        fits = (n for n in counts if product(size[letter] for letter in letters[:n]) == length)
        if (count := next(fits, None)) is None:
            return []
        axes.append(letters[:count])
        letters = letters[count:]
    return [] if letters else axes


def _cut(node: Node, result: Tensor, axis: int) -> tuple[object, object] | None:
    """Where a Slice or Split along `axis` begins and ends. Equal marks mean equal places."""
    own = ([axis], [axis - len(result.dims)])
    if node.op_type == "Split":
        position = [output.name for output in node.outputs].index(result.name)
        marks = [0, *(output.name for output in node.outputs)]
        return (
            (marks[position], marks[position + 1]) if [node.attribute("axis", 0)] in own else None
        )
    if node.numbers("axes", 3) not in own or (node.input(4) and node.numbers("steps", 4) != [1]):
        return None
    bounds = [t.content for t in node.inputs[1:3] if t and t.content is not None]
    begin, end = [b.item() for b in bounds] if [b.size for b in bounds] == [1, 1] else (None, None)
    return None if begin is None or end is None else (begin, end)
