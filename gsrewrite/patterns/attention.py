"""Recognise deformable attention as PyTorch exports it, so that it is lowered as one operation.

    value (N, S, M, D) -> cut along S, reshaped and transposed -> images (N·M, D, H, W)
    ReduceSum(Concat(GridSample(image, grid) for each level) × weights, last axis)

Grids and weights are taken as they are. Everything else is proven, or there is no fusion.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gsrewrite import limits
from gsrewrite.description import AttentionBlock, Description, GridSample, Level
from gsrewrite.model import walk
from gsrewrite.model.nodes import Node
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import FLOATS, Dim, Symbolic, Tensor, product

# What may go with a block, once nothing reads it.
_PLAIN = {"Add", "Cast", "Concat", "Constant", "Gather", "Mul", "Reshape", "Shape", "Slice"}
_PLAIN |= {"Split", "Squeeze", "Transpose", "Unsqueeze"}
_LONGEST_CHAIN = 6


@dataclass(frozen=True)
class Fusion:
    block: AttentionBlock
    root: int  # the ReduceSum
    samplers: tuple[int, ...]
    inner: frozenset[int]  # the nodes on the way from value to root


class _NoMatch(Exception):
    pass


def find_fusions(
    scope: Scope, samplers: Mapping[int, Description], least_depth: int
) -> tuple[list[Fusion], set[int]]:
    """Return the blocks with a head size of `least_depth` or more, and the nodes they end."""
    found = []
    for index in scope.order:
        if scope.body.node[index].op_type == "ReduceSum":
            try:
                fusion = _Matcher(scope, samplers).block(index)
            except (_NoMatch, LookupError, TypeError, ValueError):  # the last: malformed nodes
                continue
            if (fusion.block.value.static(3) or 0) >= least_depth:
                found.append(fusion)
    while found:  # blocks may share the cutting of their value, so they stand or fall together
        dead = _dead(scope, found)
        whole = [fusion for fusion in found if fusion.inner <= dead]
        if len(whole) == len(found):
            return found, dead
        found = whole
    return [], set()


def _dead(scope: Scope, fusions: list[Fusion]) -> set[int]:
    """The nodes that only these blocks read, their roots included."""
    nodes = scope.body.node
    readers = Counter(name for node in nodes for name in walk.reads(node))
    readers.update(walk.output_names(scope.body))
    readers.update(name for fusion in fusions for name in _inputs(fusion.block))
    roots, inner = {f.root for f in fusions}, {index for f in fusions for index in f.inner}
    dead, released = set(), set[str]()
    for index in reversed(scope.order):
        node = nodes[index]
        plain = index in inner or (node.op_type in _PLAIN and not node.domain)
        freed = released.intersection(node.output) and not any(readers[n] for n in node.output)
        if index in roots or (plain and freed):
            dead.add(index)
            readers.subtract(node.input)
            released.update(node.input)
    return dead


def _inputs(block: AttentionBlock) -> Iterator[str]:
    yield from (block.value.name, block.weights.name)
    for level in block.levels:
        yield level.grid.name
        if level.shape.content is None or not all(
            isinstance(s, int) for s in level.shape.content[2:]
        ):
            yield level.shape.name


def _require(condition: object) -> None:
    if not condition:
        raise _NoMatch


class _Matcher:
    def __init__(self, scope: Scope, samplers: Mapping[int, Description]) -> None:
        self.scope, self.source, self.samplers = scope, scope.producers, samplers
        self.inner: set[int] = set()

    def block(self, root: int) -> Fusion:
        total = self._operation(root)
        _require(not total.domain and total.attribute("keepdims", 1) == 0)
        _require(total.numbers("axes", 1) in ([-1], [3]))
        factors = self._take(total.input(0), "Mul").inputs
        _require(len(factors) == 2 and all(t is not None and t.rank == 4 for t in factors))
        samples, weights = sorted(filter(None, factors), key=lambda t: t.dims[1] == 1)

        indices = [self.source.get(tensor.name, -1) for tensor in self._stacked(samples)]
        found = [op for i in indices if isinstance(op := self.samplers.get(i), GridSample)]
        _require(len(set(indices)) == len(found) == len(indices) <= limits.LEVELS)
        self.inner.update(indices)
        value, levels = self._levels(found)

        points = [level.grid.static(2) or 0 for level in levels]
        images, queries = product([value.dims[0], value.dims[2]]), weights.dims[2]
        _require(all(points) and weights.dims == (images, 1, queries, sum(points)))
        _require(samples.dims == (images, value.dims[3], queries, sum(points)))
        _require(all(level.grid.dims[1] == queries for level in levels))
        _require(value.dtype in FLOATS and weights.dtype == value.dtype and 0 not in samples.dims)
        block = AttentionBlock(value, tuple(levels), weights)
        return Fusion(block, root, tuple(indices), frozenset(self.inner))

    def _operation(self, index: int) -> Node:
        return self.scope.node(self.scope.body.node[index])

    def _peek(self, tensor: Tensor | None) -> str | None:
        index = self.source.get(tensor.name) if tensor else None
        return None if index is None else self.scope.body.node[index].op_type

    def _take(self, tensor: Tensor | None, *ops: str) -> Node:
        """The node that writes the tensor, which joins the block."""
        _require(self._peek(tensor) in ops)
        assert tensor is not None
        op = self._operation(self.source[tensor.name])
        _require(not op.domain and op.input(0) and op.inputs[0].shape and tensor.shape)  # type: ignore[union-attr]
        self.inner.add(self.source[tensor.name])
        return op

    def _stacked(self, samples: Tensor) -> list[Tensor]:
        """The tensors that lie side by side on the last axis of `samples`."""
        if self._peek(samples) == "Concat":
            concat = self._take(samples, "Concat")
            _require(concat.attribute("axis") in (-1, 3) and all(concat.inputs))
            return list(filter(None, concat.inputs))
        stack = _first(self._take(samples, "Reshape"))
        _require(stack.rank == 5 and stack.dims[:3] == samples.dims[:3])
        concat = self._take(stack, "Concat")
        _require(concat.attribute("axis") in (-2, 3))
        parts = [self._take(part, "Unsqueeze") for part in concat.inputs]
        _require(all(part.numbers("axes", 1) in ([-2], [3]) for part in parts))
        return [_first(part) for part in parts]

    def _levels(self, samplers: list[GridSample]) -> tuple[Tensor, list[Level]]:
        values, levels = [], []
        start: object = 0
        for op in samplers:
            _require(op == GridSample(op.image, op.grid, "linear", "zeros", False) and op.rank == 2)
            reshape = self._take(op.image, "Reshape")
            value, (begin, end) = self._trace(_first(reshape), op.image)
            _require(begin == start)
            start, sizes = end, reshape.input(1) or Tensor("")
            written = [None] * 4 if sizes.content is None else sizes.content.tolist()
            _require(
                all(isinstance(s, int) or s == w for s, w in zip(op.image.dims[2:], written[2:]))
            )
            values.append(value)
            levels.append(Level(op.grid, replace(sizes, content=np.array(op.image.dims, object))))
        _require(len({value.name for value in values}) == 1)
        return values[0], levels

    def _trace(self, tensor: Tensor, image: Tensor) -> tuple[Tensor, tuple[object, object]]:
        """Find the value (N, S, M, D) of which `image` is a run of rows, and that run's bounds."""
        chain: list[tuple[Node, Tensor]] = []
        for _ in range(_LONGEST_CHAIN):
            op = self._take(tensor, "Reshape", "Transpose", "Slice", "Split")
            chain.insert(0, (op, tensor))
            tensor = _first(op)
            if tensor.rank == 4 and (bounds := _follow(tensor, chain, image)) is not None:
                return tensor, bounds
        raise _NoMatch


def _first(op: Node) -> Tensor:
    assert op.inputs[0] is not None
    return op.inputs[0]


def _follow(
    value: Tensor, chain: list[tuple[Node, Tensor]], image: Tensor
) -> tuple[object, object] | None:
    """Track value's axes through the chain. Each axis is a string of the letters it holds."""
    size: dict[str, Dim] = dict(zip("NSMD", value.dims))
    axes = ["" if size[letter] == 1 and letter != "S" else letter for letter in "NSMD"]
    wanted, bounds = "".join(axes[i] for i in (0, 2, 3, 1)), None
    for op, result in chain:
        if op.op_type == "Transpose":
            axes = [axes[a] for a in op.attribute("perm") or reversed(range(len(axes)))]
        elif op.op_type == "Reshape":
            axes = _regroup("".join(axes), size, result.dims)
        elif bounds is None and "S" in axes and (bounds := _cut(op, result, axes.index("S"))):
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


def _cut(op: Node, result: Tensor, axis: int) -> tuple[object, object] | None:
    """Where a Slice or Split along `axis` begins and ends. Equal marks mean equal places."""
    own = ([axis], [axis - len(result.dims)])
    if op.op_type == "Split":
        position = [output.name for output in op.outputs].index(result.name)
        marks = [0, *(output.name for output in op.outputs)]
        return (marks[position], marks[position + 1]) if [op.attribute("axis", 0)] in own else None
    if op.numbers("axes", 3) not in own or (op.input(4) and op.numbers("steps", 4) != [1]):
        return None
    begin, end = (
        None if t is None or t.content is None else t.content.item() for t in op.inputs[1:3]
    )
    return None if begin is None or end is None else (begin, end)
