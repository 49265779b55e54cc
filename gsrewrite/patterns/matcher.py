"""What the patterns share: access to a tensor's producer, and the match or its reason."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gsrewrite.model.inference.folding import fold
from gsrewrite.model.nodes import Node
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import FLOAT64, Dim, Tensor, product
from gsrewrite.operators.base import Description

T = TypeVar("T")

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
LONGEST_CHAIN = 12  # nodes that only move a tensor, in a row


@dataclass(frozen=True, eq=False)
class Match:
    """Nodes that are lowered as one. The default is the trivial match: a sampler by itself."""

    description: Description
    root: int  # the node whose output is taken over
    samplers: tuple[int, ...]
    inner: frozenset[int] = frozenset()  # the nodes on the way from its inputs to the root
    inputs: tuple[str, ...] = ()  # what its replacement reads
    bypassed: tuple[str, ...] = ()  # tensors that a rewrite sampler by sampler would read or write
    action: str = "replaced"
    exclusive: bool = False  # it gains only if no other node reads the values of its inner ones


class Mismatch(Exception):
    """Raised with the reason why the nodes are not the pattern."""


def require(found: T | None, otherwise: str) -> T:
    if not found:
        raise Mismatch(otherwise)
    return found


@dataclass(frozen=True)
class Matcher:
    """One attempt at a match."""

    scope: Scope
    samplers: Mapping[int, Description]  # by node index
    inner: set[int] = field(default_factory=set)
    suspects: set[int] = field(default_factory=set)  # samplers that look like the pattern

    def node(self, index: int) -> Node:
        return self.scope.node(self.scope.body.node[index])

    def peek(self, tensor: Tensor | None) -> str | None:
        """The standard operator that writes the tensor, unless it is a sampler's result."""
        index = self.scope.producers.get(tensor.name) if tensor else None
        proto = None if index is None or index in self.samplers else self.scope.body.node[index]
        return None if proto is None or proto.domain not in ("", "ai.onnx") else proto.op_type

    def producer(self, tensor: Tensor) -> Node:
        return self.node(self.scope.producers[tensor.name])

    def fill(self, tensor: Tensor) -> float | None:
        """The value of every entry, if the tensor is a broadcast number, as `torch.ones` gives."""
        movers, cast = (*RESHAPES, "Cast", "Expand", "Identity", "Tile", "Transpose"), False
        for _ in range(LONGEST_CHAIN):
            if self.peek(tensor) not in movers:
                break
            cast |= self.peek(tensor) == "Cast"
            tensor = self.producer(tensor).input(0) or Tensor("")
        if self.peek(tensor) == "ConstantOfShape":
            entries = fold(self.producer(tensor), Tensor("", FLOAT64, ()), 0)
        else:
            entries = tensor.stored()
        if entries is None or not entries.size or entries.dtype.kind not in "biuf":
            return None
        value = float(entries.flat[0])
        return value if (entries == value).all() and (not cast or value in (0, 1)) else None

    def take(self, tensor: Tensor | None, *op_types: str) -> tuple[Node, Tensor]:
        """The node that writes the tensor, which joins the match, and that node's first input."""
        wanted = f"a {' or '.join(op_types)} node is missing"
        tensor = require(tensor if self.peek(tensor) in op_types else None, wanted)
        node = self.node(index := self.scope.producers[tensor.name])
        first = require(node.input(0), wanted)
        require(first.shape and tensor.shape, f"the shape of '{tensor.name}' is not known")
        self.inner.add(index)
        return node, first


def regroup(letters: str, size: Mapping[str, Dim], shape: Sequence[Dim | None]) -> list[str]:
    """The named axes that each axis of a Reshape's result holds, or [] if one would be split."""
    axes = []
    for length in shape:
        counts = range(len(letters), -1, -1)
        fits = (n for n in counts if product(size[letter] for letter in letters[:n]) == length)
        if (count := next(fits, None)) is None:
            return []
        axes.append(letters[:count])
        letters = letters[count:]
    return [] if letters else axes
