"""What the patterns share: looking back through a scope, and the match or its reason."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from gsrewrite.model.nodes import Node
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Tensor
from gsrewrite.operators.record import Description

T = TypeVar("T")


@dataclass(frozen=True)
class Match:
    """Nodes that are lowered as one. The default is the trivial match: a sampler by itself."""

    description: Description
    root: int  # the node whose output is taken over
    samplers: tuple[int, ...]
    inner: frozenset[int] = frozenset()  # the nodes on the way from its inputs to the root
    inputs: tuple[str, ...] = ()  # what its replacement reads
    bypassed: tuple[str, ...] = ()  # tensors that a rewrite sampler by sampler would read or write
    action: str = "replaced"
    private: bool = False  # it gains only if no other node reads the values of its inner ones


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
        """The standard operator that writes the tensor."""
        index = self.scope.producers.get(tensor.name) if tensor else None
        proto = None if index is None else self.scope.body.node[index]
        return None if proto is None or proto.domain not in ("", "ai.onnx") else proto.op_type

    def take(self, tensor: Tensor | None, *op_types: str) -> tuple[Node, Tensor]:
        """The node that writes the tensor, which joins the match, and that node's first input."""
        wanted = f"no {' or '.join(op_types)} stands where one should"
        tensor = require(tensor if self.peek(tensor) in op_types else None, wanted)
        node = self.node(index := self.scope.producers[tensor.name])
        first = require(node.input(0), wanted)
        require(first.shape and tensor.shape, f"the shape of '{tensor.name}' is not known")
        self.inner.add(index)
        return node, first
