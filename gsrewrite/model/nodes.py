"""A node as the passes see it: attributes resolved, and with what is known of its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnx import AttributeProto, NodeProto, helper

from gsrewrite.model.tensors import Tensor


def domain_of(name: str) -> str:
    """The standard domain has two spellings."""
    return "" if name == "ai.onnx" else name


def qualified(node: NodeProto) -> str:
    return f"{node.domain}::{node.op_type}" if domain_of(node.domain) else node.op_type


@dataclass(frozen=True)
class Node:
    op_type: str
    domain: str
    opset: int  # of the standard domain
    inputs: tuple[Tensor | None, ...]  # None where an optional one is left out
    outputs: tuple[Tensor, ...]  # as the file declares them, without sizes
    attributes: Mapping[str, AttributeProto]

    def input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        if name not in self.attributes:
            return default
        value = helper.get_attribute_value(self.attributes[name])
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def numbers(self, name: str, index: int) -> list[Any] | None:
        """An option that is an attribute in old opsets and an input in new ones, if known."""
        if name in self.attributes:
            return list(self.attributes[name].ints or self.attributes[name].floats)
        x = self.input(index)
        return None if x is None or x.constant is None else x.constant.ravel().tolist()
