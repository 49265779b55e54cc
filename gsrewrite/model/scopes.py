"""A graph, subgraph or function body, with what is known about its tensors."""

from collections import ChainMap, Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from onnx import AttributeProto, NodeProto, ValueInfoProto

from gsrewrite.model import walk
from gsrewrite.model.functions import Variant
from gsrewrite.model.nodes import Node, domain_of
from gsrewrite.model.tensors import Tensor, unknown_size


@dataclass(frozen=True, eq=False)
class Scope:
    body: walk.Body
    path: tuple[str, ...]  # from the main graph or a function down to here; () for the main graph
    opset: int
    arguments: Mapping[str, AttributeProto]  # the attributes of the enclosing function's call
    tensors: ChainMap[str, Tensor]
    omitted: frozenset[str] = frozenset()  # the inputs that this function's calls leave out
    called: bool = True  # False in a function that never runs

    @cached_property
    def order(self) -> list[int]:
        return walk.execution_order(self.body)

    @cached_property
    def producers(self) -> dict[str, int]:
        return walk.producers(self.body)

    @cached_property
    def readers(self) -> Counter[str]:
        """How many nodes and outputs read each tensor's values, and not just its shape."""
        nodes = [node for node in self.body.node if node.op_type != "Shape"]
        names = [name for node in nodes for name in set(walk.reads(node))]
        return Counter([*names, *walk.output_names(self.body)])

    def ancestors(self, names: Iterable[str], stop: Container[str] = ()) -> set[int]:
        """The nodes that compute the named tensors, going no further back than `stop`."""

        def writers(names: Iterable[str]) -> list[int]:
            return [self.producers[x] for x in names if x in self.producers and x not in stop]

        return walk.reachable(writers(names), lambda i: writers(walk.reads(self.body.node[i])))

    @cached_property
    def declarations(self) -> dict[str, ValueInfoProto]:
        return {info.name: info for info in walk.declarations(self.body)}

    def declared(self, name: str) -> Tensor:
        """The type and rank that the file states. Its sizes go stale, so they are never used."""
        if name not in self.declarations:
            return Tensor(name)
        kind = self.declarations[name].type.tensor_type
        shape = tuple(unknown_size() for _ in kind.shape.dim) if kind.HasField("shape") else None
        return Tensor(name, kind.elem_type, shape)

    def node(self, proto: NodeProto) -> Node:
        attributes = {}
        for attribute in proto.attribute:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute
            elif attribute.ref_attr_name in self.arguments:
                attributes[attribute.name] = bound = AttributeProto()
                bound.CopyFrom(self.arguments[attribute.ref_attr_name])
                bound.name = attribute.name
        inputs = [
            self.tensors.get(name) or Tensor(name) if name and name not in self.omitted else None
            for name in proto.input
        ]
        outputs = tuple(map(self.declared, proto.output))
        return Node(
            proto.op_type, domain_of(proto.domain), self.opset, tuple(inputs), outputs, attributes
        )


@dataclass(frozen=True)
class Inferred:
    scopes: list[Scope]  # each after those inside it
    variants: list[Variant]
