"""A few standard nodes that take the place of one, named after it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from onnx import NodeProto, helper, numpy_helper

from gsrewrite.model import walk
from gsrewrite.model.tensors import Array


@dataclass(frozen=True)
class Fragment:
    old: NodeProto
    unique: Callable[[str], str]
    nodes: list[NodeProto] = field(default_factory=list)

    def add(self, op_type: str, *inputs: str | Array, **attributes: Any) -> str:
        """Add a node, and a Constant for each array. Return the name of its output."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = self.unique(f"{walk.label(self.old)}/gsrewrite/{op_type}")
        self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def constant(self, array: Array) -> str:
        return self.add("Constant", value=numpy_helper.from_array(array))

    def finish(self) -> list[NodeProto]:
        """The nodes, of which the last writes the old one's output."""
        self.nodes[-1].output[0] = self.old.output[0]
        return self.nodes
