"""Operators that are newer than opset 19, written out in older ones."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, helper

from gsrewrite.errors import Refusal
from gsrewrite.model import walk
from gsrewrite.model.editing.fragment import Fragment
from gsrewrite.model.inference.shapes import find_schema, to_type
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import FLOAT32, FLOAT64, Tensor, static_size


def _typed(node: Node, index: int) -> Tensor:
    tensor = node.input(index)
    if tensor is None or not tensor.dtype:
        raise Refusal(f"{node.op_type} must be written out, but its input's type cannot be found")
    return tensor


def _number(new: Fragment, value: float, dtype: int) -> str:
    return new.add("Constant", value=helper.make_tensor("", dtype, [], [value]))


def _gelu(new: Fragment, node: Node) -> list[NodeProto]:
    """In the order of PyTorch's older exports, which compilers recognise and fuse."""
    x, dtype = new.old.input[0], _typed(node, 0).dtype

    def number(value: float) -> str:
        return _number(new, value, dtype)

    if node.attribute("approximate", "none") == "tanh":
        cube = new.add("Mul", x, new.add("Mul", x, x))
        inner = new.add("Add", x, new.add("Mul", number(0.044715), cube))
        curve = new.add("Tanh", new.add("Mul", number(math.sqrt(2 / math.pi)), inner))
    else:
        curve = new.add("Erf", new.add("Div", x, number(math.sqrt(2))))
    new.add("Mul", new.add("Mul", x, new.add("Add", curve, number(1))), number(0.5))
    return new.finish()


def _group_normalization(new: Fragment, node: Node) -> list[NodeProto]:
    """Each group is normalised as an image of its own."""
    x, scale, bias = (_typed(node, index) for index in range(3))
    if node.opset < 21:  # the scale was per group, and runtimes never agreed on that
        raise Refusal("GroupNormalization has no one meaning before opset 21")
    if x.rank is None or (channels := static_size((x, 1), (scale, 0))) is None:
        raise Refusal("GroupNormalization must be written out, but its channels cannot be counted")
    inner = FLOAT64 if x.dtype == FLOAT64 else FLOAT32

    def cast(value: str, dtype: int) -> str:
        return value if x.dtype == inner else new.add("Cast", value, to=dtype)

    def reshape(value: str, *sizes: int, rest: int) -> str:
        return new.add("Reshape", value, np.array([*sizes, *[rest] * len(x.dims[2:])], np.int64))

    def mean(value: str) -> str:
        return new.add("ReduceMean", value, np.arange(1, len(x.dims), dtype=np.int64))

    groups = reshape(cast(x.name, inner), -1, channels // node.attribute("num_groups"), rest=0)
    centred = new.add("Sub", groups, mean(groups))
    epsilon = _number(new, node.attribute("epsilon", 1e-5), inner)
    spread = new.add("Sqrt", new.add("Add", mean(new.add("Mul", centred, centred)), epsilon))
    normal = cast(reshape(new.add("Div", centred, spread), -1, channels, rest=0), x.dtype)
    scaled = new.add("Mul", normal, reshape(scale.name, -1, rest=1))
    new.add("Add", scaled, reshape(bias.name, -1, rest=1))
    return new.finish()


def _as_defined(new: Fragment, node: Node) -> list[NodeProto]:
    """The body by which the standard defines the operator."""
    schema: Any = find_schema(node.op_type, node.opset)  # onnx's stubs lack its functions
    call = NodeProto(op_type=node.op_type, output=new.old.output)
    call.input.extend(tensor.name if tensor else "" for tensor in node.inputs)
    call.attribute.extend(node.attributes.values())
    types = [t and to_type(_typed(node, i)).SerializeToString() for i, t in enumerate(node.inputs)]
    body = schema.function_body if schema.has_function else FunctionProto()
    if schema.has_context_dependent_function:
        text = schema.get_context_dependent_function(
            call.SerializeToString(), [kind or b"" for kind in types]
        )
        body = FunctionProto.FromString(text)
    if not body.node or any(any(walk.subgraphs(inner)) for inner in body.node):
        raise Refusal(f"this {node.op_type} cannot be written out in older operators")

    names = dict(zip(body.input, call.input))
    ends = {formal: name for formal, name in zip(body.output, call.output) if name}
    given = {name: a.default_value for name, a in schema.attributes.items()} | {**node.attributes}
    for inner in body.node:
        new.add(inner.op_type, *(names.get(name, "") for name in inner.input))
        added = new.nodes[-1]
        added.output[:] = [
            ends.get(name) or new.unique(f"{added.name}_out") for name in inner.output
        ]
        names.update(zip(inner.output, added.output))
        for attribute in inner.attribute:
            value = given[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            if value.type != AttributeProto.UNDEFINED:
                added.attribute.append(value)
                added.attribute[-1].name = attribute.name
    return _needed(new.nodes, set(call.output))


def _needed(nodes: list[NodeProto], wanted: set[str]) -> list[NodeProto]:
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            kept.append(node)
            wanted.update(node.input)
    return kept[::-1]


# Each gives nodes of the old node's own opset, which are then lowered in their turn.
EXPANSIONS: dict[str, Callable[[Fragment, Node], list[NodeProto]]] = {
    "Gelu": _gelu,
    "GroupNormalization": _group_normalization,
    **dict.fromkeys(["Attention", "RMSNormalization", "RotaryEmbedding", "Swish"], _as_defined),
}
