"""The sizes that follow from broadcasting, reshaping, cutting and joining.

A rule gives None for a size that is not known, or on which runtimes differ. It may simply raise
where too little is known.
"""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gsrewrite.model.inference.folding import is_small
from gsrewrite.model.inference.symbolic import broadcast
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import (
    Dim,
    Symbolic,
    Tensor,
    either,
    nominal,
    product,
    quotient,
    unknown_size,
)

Sizes = Sequence[Dim | None]
Rule = Callable[[Node, Tensor], Sizes]  # from the node and its first input

_HUGE = 2**31 - 1  # from here on, a Slice's bound means "to the end"


def _aligned(*shapes: Sizes) -> Sizes:
    axes = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return list(map(broadcast, axes))[::-1]


def entries(tensor: Tensor | None) -> list[Any]:
    """A short vector's content, with None for each entry that is unknown."""
    assert tensor is not None and tensor.rank == 1 and is_small(tensor.shape)
    return [None] * (tensor.static(0) or 0) if tensor.content is None else tensor.content.tolist()


def option(node: Node, name: str, index: int) -> list[Any] | None:
    """The entries of what is an attribute in old opsets and an input in new ones, if given."""
    tensor = node.input(index)
    return node.numbers(name, index) if tensor is None else entries(tensor)


def _inputs(node: Node) -> list[Tensor]:
    return list(filter(None, node.inputs))


def reshape(node: Node, x: Tensor) -> Sizes:
    sizes = entries(node.input(1))
    if not node.attribute("allowzero"):
        copied: Sizes = x.shape or [None] * len(sizes)
        sizes = [copied[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if -1 in sizes:
        rest = [size for size in sizes if size is not None and size != -1]
        solvable = x.shape is not None and len(rest) == len(sizes) - 1
        missing = _solve(product(x.dims), product(rest)) if solvable else None
        sizes = [missing if size == -1 else size for size in sizes]
    return sizes


def _solve(whole: Dim, part: Dim) -> Dim:
    exact = quotient(whole, part)
    return unknown_size(quotient(nominal(whole), nominal(part))) if exact is None else exact


def _flatten(node: Node, x: Tensor) -> Sizes:
    axis = node.attribute("axis", 1)
    return [product(x.dims[:axis]), product(x.dims[axis:])]


def _elementwise(node: Node, _: Tensor) -> Sizes:
    return _aligned(*(x.dims for x in _inputs(node)))


def _prelu(node: Node, x: Tensor) -> Sizes:
    """The slope may not widen x, but ONNX Runtime lets it."""
    both = _elementwise(node, x)
    return [None if own == 1 != size else size for own, size in zip(x.dims, both, strict=True)]


def _tile(node: Node, x: Tensor) -> Sizes:
    return [n and product([size, n]) for size, n in zip(x.dims, entries(node.input(1)))]


def _concat(node: Node, _: Tensor) -> Sizes:
    axes = list(zip(*(part.dims for part in _inputs(node)), strict=True))
    sizes: list[Dim | None] = [either(*same) for same in axes]
    sizes[node.attribute("axis")] = _total(axes[node.attribute("axis")])
    return sizes


def _total(sizes: Sequence[Dim]) -> Dim | None:
    fixed = [size for size in sizes if isinstance(size, int)]
    if len(fixed) == len(sizes):
        return sum(fixed)
    return product([len(sizes), sizes[0]]) if len(set(sizes)) == 1 else None


def _slice(node: Node, x: Tensor) -> Sizes:
    axes = option(node, "axes", 3) or range(len(option(node, "starts", 1) or []))

    def numbers(name: str, index: int) -> list[Any]:
        if (tensor := node.input(index)) is not None and tensor.content is None:
            return [None] * len(axes)
        return option(node, name, index) or [1] * len(axes)

    starts, ends, steps = numbers("starts", 1), numbers("ends", 2), numbers("steps", 4)
    sizes: list[Dim | None] = list(x.dims)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        sizes[axis] = _length(x.dims[axis], start, end, step)
    return sizes


def _length(size: Dim, start: Dim | None, end: Dim | None, step: Dim | None) -> Dim | None:
    if (start, end, step) == (0, size, 1):
        return size
    if not (isinstance(start, int) and isinstance(end, int) and isinstance(step, int)):
        return None
    if isinstance(size, Symbolic):
        whole = (start, step) in ((0, 1), (-1, -1)) and end * step >= _HUGE
        return size if whole else None
    # Going backwards, runtimes differ on a start before the axis, and on an end far behind it.
    disputed = step < 0 and (start < -size or end >= _HUGE)
    return None if disputed else len(range(size)[start:end:step])


def split(node: Node, x: Tensor, position: int) -> Sizes:
    """The sizes of one of a Split's outputs."""
    axis, count = node.attribute("axis", 0), len(node.outputs)
    sizes: list[Dim | None] = list(x.dims)
    if (parts := node.input(1)) is not None:
        sizes[axis] = None if parts.content is None else parts.content.tolist()[position]
    elif "split" in node.attributes:
        sizes[axis] = node.attributes["split"].ints[position]
    elif (size := x.static(axis)) is not None and "num_outputs" in node.attributes:
        chunk = -(-size // count)
        last = size - chunk * (count - 1)
        sizes[axis] = None if last <= 0 else last if position == count - 1 else chunk
    else:
        sizes[axis] = quotient(x.dims[axis], count)
    return sizes


def _range(node: Node, _: Tensor) -> Sizes:
    start, limit, delta = (
        None if tensor.content is None else tensor.content.reshape(())[()]
        for tensor in _inputs(node)
    )
    if isinstance(limit, Symbolic):
        return [limit if (start, delta) == (0, 1) else None]
    if start is None or limit is None or delta is None:
        return [None]
    if not isinstance(start, np.floating):
        return [len(range(start, limit, delta))]
    with np.errstate(all="ignore"):  # each runtime rounds at another step
        spans = float(limit) - float(start), float(limit - start)
        counts = [*(span / float(delta) for span in spans), (limit - start) / delta]
    lengths = {max(math.ceil(count), 0) for count in counts}
    return [lengths.pop() if len(lengths) == 1 else None]


def _einsum(node: Node, _: Tensor) -> Sizes:
    terms, arrow, result = node.attribute("equation").replace(" ", "").partition("->")
    letters: dict[str, list[Dim]] = defaultdict(list)
    ellipses = []
    for term, tensor in zip(terms.split(","), _inputs(node), strict=True):
        before, _dots, after = term.partition("...")
        end = len(tensor.dims) - len(after)
        ellipses.append(tensor.dims[len(before) : end])
        named = tensor.dims[: len(before)] + tensor.dims[end:]
        for letter, size in zip(before + after, named, strict=True):
            letters[letter].append(size)
    if not arrow:
        assert terms in (terms.lower(), terms.upper())  # runtimes order a mix differently
        once = [letter for letter, n in Counter(terms).items() if n == 1 and letter in letters]
        result = "..." + "".join(sorted(once))
    sizes = {"...": _aligned(*ellipses)} | {k: [broadcast(each)] for k, each in letters.items()}
    return [size for label in re.findall(r"\.\.\.|.", result) for size in sizes[label]]


_BROADCASTING = """
Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual
Max Mean Min Mod Mul Or Pow Sub Sum Where Xor
"""

RULES: dict[str, Rule] = {
    **dict.fromkeys(_BROADCASTING.split(), _elementwise),
    "Concat": _concat,
    "ConstantOfShape": lambda _, x: entries(x),
    "Einsum": _einsum,
    "Expand": lambda node, x: _aligned(x.dims, entries(node.input(1))),
    "Flatten": _flatten,
    "PRelu": _prelu,
    "Range": _range,
    "Reshape": reshape,
    "Slice": _slice,
    "Tile": _tile,
}
