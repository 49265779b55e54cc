"""Write one standard node at a lower opset, or refuse.

onnx's own converter refuses much that is harmless and is sometimes silently wrong. Most new
versions of an operator only add types, add attributes, or turn an attribute into an input, and the
two schemas show all of that. The rest is listed here.
"""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper
from onnx.defs import OpSchema

from gsrewrite.errors import Refusal
from gsrewrite.graph.shapes import find_schema
from gsrewrite.operation import Operation
from gsrewrite.tensors import Tensor, type_name


def _last_axis(op: Operation) -> bool:
    rank = (op.input(0) or Tensor("")).rank
    return op.attribute("axis", -1) in (-1, rank and rank - 1)


def _is_not(name: str, *values: str) -> Callable[[Operation], bool]:
    return lambda op: op.attribute(name) not in values


# (operator, the opset that changed its meaning, whether this node means the same before it)
_CHANGES: list[tuple[str, int, Callable[[Operation], bool]]] = [
    *((op, 13, _last_axis) for op in ("Softmax", "LogSoftmax", "Hardmax")),
    *((op, 18, _is_not("reduction", "min", "max")) for op in ("ScatterND", "ScatterElements")),
    (
        "RoiAlign",
        16,
        lambda op: op.attribute("coordinate_transformation_mode") == "output_half_pixel",
    ),
    ("Resize", 19, _is_not("coordinate_transformation_mode", "half_pixel_symmetric")),
    ("Pad", 19, _is_not("mode", "wrap")),
    ("DFT", 20, lambda op: False),
    ("GridSample", 20, lambda op: False),
    ("GroupNormalization", 21, lambda op: False),
    ("QuantizeLinear", 13, lambda op: (op.input(1) or Tensor("")).shape == ()),
    ("DequantizeLinear", 13, lambda op: (op.input(1) or Tensor("")).shape == ()),
]

# New attributes that can go although they do not hold their default.
_HARMLESS: dict[tuple[str, str], Callable[[Operation], bool]] = {
    ("Reshape", "allowzero"): lambda op: _no_zero(op.input(1)),
    ("Split", "num_outputs"): lambda op: _divides(op),
    ("RoiAlign", "coordinate_transformation_mode"): lambda op: True,
    ("QuantizeLinear", "axis"): lambda op: True,
    ("DequantizeLinear", "axis"): lambda op: True,
}


def downgrade(
    node: NodeProto, op: Operation, opset: int, unique: Callable[[str], str]
) -> list[NodeProto] | None:
    """Return the nodes that replace this one, or None if it stays. Subgraphs are not entered."""
    new, old = find_schema(op.op, op.opset), find_schema(op.op, opset)
    if new is None or new.since_version <= opset:
        return None
    if old is None or old.deprecated:
        raise Refusal(f"{op.op} does not exist at opset {opset}")
    for name, changed, same in _CHANGES:
        if name == op.op and opset < changed <= op.opset and not same(op):
            raise Refusal(f"this {op.op} means something else before opset {changed}")
    _check_types(op, old)
    if op.op in ("If", "Loop", "Scan"):
        return None
    lowered = NodeProto()
    lowered.CopyFrom(node)

    def constant(array: np.ndarray) -> NodeProto:
        name = unique(f"{node.name or node.output[0]}/gsrewrite/Constant")
        return helper.make_node("Constant", [], [name], name, value=numpy_helper.from_array(array))

    before, after = [], []
    if op.op == "Shape" and op.attributes and opset < 15:
        bounds = op.attribute("start", 0), op.attribute("end", 2**31)
        before = [constant(np.array([bound], np.int64)) for bound in bounds]
        lowered.output[0] = unique(f"{node.output[0]}/gsrewrite/whole")
        inputs = [lowered.output[0], *(bound.output[0] for bound in before)]
        after = [helper.make_node("Slice", inputs, node.output, unique(f"{inputs[0]}/Slice"))]
        del lowered.attribute[:]
    elif op.op == "Resize" and opset < 13:  # roi and scales were not optional
        before = [constant(np.zeros(0, np.float32))]
        lowered.input[1:3] = [name or before[0].output[0] for name in node.input[1:3]]
    elif op.op == "Constant" and opset < 12 and op.attributes.keys() & {"value_int", "value_ints"}:
        lowered.attribute[0].CopyFrom(_as_tensor(op, np.int64))
    elif (
        op.op == "Constant"
        and opset < 12
        and op.attributes.keys() & {"value_float", "value_floats"}
    ):
        lowered.attribute[0].CopyFrom(_as_tensor(op, np.float32))
    _attributes(lowered, op, new, old)
    _inputs(lowered, op, new, old)
    return None if lowered == node else [*before, lowered, *after]


def _as_tensor(op: Operation, dtype: type) -> onnx.AttributeProto:
    value = np.array(op.attribute(next(iter(op.attributes))), dtype)
    return helper.make_attribute("value", numpy_helper.from_array(value))


def _attributes(node: NodeProto, op: Operation, new: OpSchema, old: OpSchema) -> None:
    for index, attribute in reversed(list(enumerate(node.attribute))):
        name = attribute.name
        if name not in old.attributes:
            default = new.attributes[name].default_value if name in new.attributes else None
            usual = default and default.type and _value(default) == _value(attribute)
            harmless = _HARMLESS.get((op.op, name), lambda op: False)
            if attribute.ref_attr_name or not (usual or harmless(op)):
                raise Refusal(f"{op.op} has no attribute {name} at opset {old.since_version}")
            del node.attribute[index]
    for name in sorted(new.attributes.keys() & old.attributes.keys() - op.attributes.keys()):
        default = new.attributes[name].default_value
        if default.type and default != old.attributes[name].default_value:
            node.attribute.append(default)


def _inputs(node: NodeProto, op: Operation, new: OpSchema, old: OpSchema) -> None:
    for index in reversed(range(old.max_input, len(node.input))):
        name = new.inputs[min(index, len(new.inputs) - 1)].name
        if node.input[index]:
            values = op.numbers(name, index)
            if values is None or name not in old.attributes:
                raise Refusal(f"{op.op} cannot take its input {name} at opset {old.since_version}")
            if values:
                many = old.attributes[name].type == OpSchema.AttrType.INTS
                node.attribute.append(helper.make_attribute(name, values if many else values[0]))
        del node.input[index]
    if len(node.output) > old.max_output:
        raise Refusal(f"{op.op} has fewer outputs at opset {old.since_version}")


def _check_types(op: Operation, old: OpSchema) -> None:
    for index, tensor in enumerate(op.inputs[: old.max_input]):
        formal = old.inputs[min(index, len(old.inputs) - 1)]
        if tensor is not None and tensor.dtype:
            name = onnx.TensorProto.DataType.Name(tensor.dtype).lower()
            if f"tensor({name})" not in formal.types:
                kind = type_name(tensor.dtype)
                raise Refusal(f"{op.op} does not take {kind} at opset {old.since_version}")


def _value(attribute: onnx.AttributeProto) -> object:
    return helper.get_attribute_value(attribute)


def _no_zero(shape: Tensor | None) -> bool:
    """A size that is known only by name may be 0 for an empty tensor, which fails loudly."""
    return shape is not None and shape.content is not None and all(shape.content.tolist())


def _divides(op: Operation) -> bool:
    x = op.input(0)
    size = x.static(op.attribute("axis", 0)) if x else None
    return size is not None and size % len(op.outputs) == 0
