"""Write one standard node at an older opset, or refuse.

onnx's own converter refuses much that is harmless and is sometimes silently wrong. Most new
versions of an operator only add types, add attributes, or turn an attribute into an input, and the
two schemas show all of that. The rest is listed here, and the result is always verified.
"""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.defs import OpSchema

from gsrewrite.errors import Refusal
from gsrewrite.model import walk
from gsrewrite.model.editing.fragment import Fragment
from gsrewrite.model.inference import infer_nodes
from gsrewrite.model.inference.shapes import find_schema, to_type
from gsrewrite.model.inference.spatial import kernels
from gsrewrite.model.nodes import Node
from gsrewrite.model.opset.expansions import CLAMPS, EXPANSION_OPSET, EXPANSIONS, without_allowzero
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import INT32, INT64, INTEGERS, Array, Tensor, type_name

Test = Callable[[Node], bool]


def _input(node: Node, index: int) -> Tensor:
    return node.input(index) or Tensor("")


def _last_axis(node: Node) -> bool:
    rank = _input(node, 0).rank
    return node.attribute("axis", -1) in (-1, rank and rank - 1)


def _is_not(name: str, *values: object) -> Test:
    return lambda node: node.attribute(name) not in values


def _old_pixels(node: Node) -> bool:
    return bool(node.attribute("coordinate_transformation_mode") == "output_half_pixel")


def _one_scale(node: Node) -> bool:
    return _input(node, 1).shape == ()


def _no_window_in_padding(node: Node) -> bool:
    """From opset 22 on, a last window that starts in the padding is dropped."""
    result = node.outputs[0]
    static = result.shape and all(isinstance(size, int) for size in result.shape[2:])
    if static or not node.attribute("ceil_mode"):
        return True  # inference leaves the size open wherever that happens
    windows = kernels(node, node.attribute("kernel_shape"))
    return all(w.after + w.stride <= w.extent for w in windows)


def _divides(node: Node) -> bool:
    size = _input(node, 0).static(node.attribute("axis", 0))
    return size is not None and size % len(node.outputs) == 0


# (operators, the opset that changed their meaning, whether a node means the same before it)
_CHANGES: list[tuple[str, int, Test]] = [
    ("Softmax LogSoftmax Hardmax", 13, _last_axis),
    ("QuantizeLinear DequantizeLinear", 13, _one_scale),
    ("RoiAlign", 16, _old_pixels),
    ("ScatterND ScatterElements", 18, _is_not("reduction", "min", "max")),
    ("Resize", 19, _is_not("coordinate_transformation_mode", "half_pixel_symmetric")),
    ("Pad", 19, _is_not("mode", "wrap")),
    ("GridSample", 20, lambda node: _input(node, 0).rank == 4),
    ("AveragePool MaxPool", 22, _no_window_in_padding),
    ("Mod", 28, lambda node: node.attribute("fmod") == 1 or _input(node, 0).dtype in INTEGERS),
    ("Gemm", 29, lambda node: _input(node, 0).rank == 2),
    ("HammingWindow", 29, lambda node: False),
    ("ScatterND ScatterElements", 29, _is_not("reduction", "mean")),
]

# New attributes that can go although they do not hold their default.
_HARMLESS: dict[str, Test] = {
    "output_dtype": lambda node: (  # QuantizeLinear, DequantizeLinear
        node.outputs[0].dtype == _input(node, 2 if node.op_type == "QuantizeLinear" else 1).dtype
    ),
    "num_outputs": _divides,  # Split
    "coordinate_transformation_mode": _old_pixels,  # RoiAlign
    "axis": lambda node: (
        node.op_type in ("QuantizeLinear", "DequantizeLinear") and _one_scale(node)
    ),
    "dilations": lambda node: set(node.attribute("dilations")) == {1},  # AveragePool, LpPool
    "noop_with_empty_axes": lambda node: bool(node.numbers("axes", 1)),  # the reductions
}

_OLD_MODES = {"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest"}
_NUMBERS: dict[str, type] = {
    **dict.fromkeys(["value_int", "value_ints"], np.int64),
    **dict.fromkeys(["value_float", "value_floats"], np.float32),
}


def as_inferred(scope: Scope, proto: NodeProto) -> Node:
    """The node with what is known of its outputs, and with the attributes that have one value."""
    node = scope.node(proto)
    results = tuple(scope.tensors.get(name) or Tensor(name) for name in proto.output)
    known = {name: a for name, a in node.attributes.items() if not a.ref_attr_name}
    return replace(node, outputs=results, attributes=known)


def at_opset(
    proto: NodeProto, node: Node, opset: int, unique: Callable[[str], str]
) -> list[NodeProto] | None:
    """Return the nodes that replace this one, or None if it stays. Subgraphs are not entered."""
    new, old = find_schema(node.op_type, node.opset), find_schema(node.op_type, opset)
    if new is None or new.since_version <= opset:
        return None
    # In a function, each call may pass another value.
    unbound = {attribute.name for attribute in proto.attribute} - node.attributes.keys()
    expands = node.op_type in EXPANSIONS and not unbound
    if old is None or old.deprecated or (node.op_type == "GroupNormalization" and opset < 21):
        if expands:
            return _expanded(proto, node, opset, unique)
        raise Refusal(f"{node.op_type} does not exist at opset {opset}")
    for names, changed, same in _CHANGES:
        crosses = node.op_type in names.split() and opset < changed <= node.opset
        if crosses and (unbound or not same(node)):
            if expands:
                return _expanded(proto, node, opset, unique)
            raise Refusal(f"this {node.op_type} may mean something else before opset {changed}")
    if lacking := unbound - old.attributes.keys():
        raise Refusal(f"{node.op_type} has no attribute {min(lacking)} at opset {opset}")
    if dtype := _lacking_type(node, old):
        if node.op_type in CLAMPS and _input(node, 0).dtype in (INT32, INT64):
            return _expanded(proto, node, opset, unique)
        raise Refusal(f"{node.op_type} has no {dtype} at opset {opset}")
    if any(walk.subgraphs(proto)):  # a copy would miss the edits inside
        return None

    if node.op_type == "Reshape" and node.attribute("allowzero") and opset < 14:
        return without_allowzero(Fragment(proto, unique), node)

    def constant(array: Array) -> NodeProto:
        name = unique(f"{walk.label(proto)}/gsrewrite/Constant")
        return helper.make_node("Constant", [], [name], name, value=numpy_helper.from_array(array))

    older, before, after = copy.deepcopy(proto), [], []
    if node.op_type == "Shape" and node.attributes and opset < 15:
        bounds = node.attribute("start", 0), node.attribute("end", 2**31 - 1)
        before = [constant(np.array([bound], np.int64)) for bound in bounds]
        older.output[0] = unique(f"{proto.output[0]}/gsrewrite/whole")
        inputs = [older.output[0], *(bound.output[0] for bound in before)]
        after = [helper.make_node("Slice", inputs, proto.output, unique(f"{inputs[0]}/Slice"))]
        del older.attribute[:]
    elif node.op_type == "Resize" and opset < 13:  # roi and scales were not optional
        before = [constant(np.zeros(0, np.float32))]
        older.input[1:3] = [name or before[0].output[0] for name in proto.input[1:3]]
    elif node.op_type == "Constant" and opset < 12 and proto.attribute[0].name in _NUMBERS:
        kind = proto.attribute[0].name
        value = numpy_helper.from_array(np.array(node.attribute(kind), _NUMBERS[kind]))
        older.attribute[0].CopyFrom(helper.make_attribute("value", value))
    elif node.op_type == "GridSample" and opset < 20 <= node.opset:
        for mode in (a for a in older.attribute if a.name == "mode"):
            mode.CopyFrom(helper.make_attribute("mode", _OLD_MODES[node.attribute("mode")]))
    elif node.op_type == "DFT" and opset < 20 <= node.opset and node.input(2) is None:
        older.attribute.append(helper.make_attribute("axis", -2))
    _attributes(older, node, new, old, opset)
    _inputs(older, node, new, old, opset)
    return None if older == proto else [*before, older, *after]


def _expanded(
    proto: NodeProto, node: Node, opset: int, unique: Callable[[str], str]
) -> list[NodeProto]:
    """Write the node out, downgrade the new nodes, and drop those that nothing reads."""
    node = replace(node, opset=max(node.opset, EXPANSION_OPSET))
    nodes = EXPANSIONS[node.op_type](Fragment(proto, unique), node)
    scope = infer_nodes(nodes, list(filter(None, node.inputs)), node.opset)
    groups = [at_opset(each, as_inferred(scope, each), opset, unique) or [each] for each in nodes]
    kept, wanted = [], set(proto.output)
    for each in reversed([each for group in groups for each in group]):
        if not wanted.isdisjoint(each.output):
            kept.append(each)
            wanted.update(each.input)
    return kept[::-1]


def _attributes(proto: NodeProto, node: Node, new: OpSchema, old: OpSchema, opset: int) -> None:
    """Drop the new attributes, and spell out the defaults that were others before."""
    defaults = {k: a.default_value for k, a in new.attributes.items() if a.default_value.type}
    present = {attribute.name for attribute in proto.attribute}
    for index, name in reversed(list(enumerate(a.name for a in proto.attribute))):
        if name not in old.attributes:
            usual = name in defaults and _value(defaults[name]) == _value(node.attributes[name])
            if not (usual or (name in _HARMLESS and _HARMLESS[name](node))):
                raise Refusal(f"{node.op_type} has no attribute {name} at opset {opset}")
            del proto.attribute[index]
    for name in sorted(defaults.keys() & old.attributes.keys() - present):
        if defaults[name] != old.attributes[name].default_value and new.name != "GridSample":
            proto.attribute.append(defaults[name])


def _inputs(proto: NodeProto, node: Node, new: OpSchema, old: OpSchema, opset: int) -> None:
    """Turn the new inputs back into attributes."""
    for index in reversed(range(old.max_input, len(proto.input))):
        name = new.inputs[min(index, len(new.inputs) - 1)].name
        if proto.input[index]:
            values = node.numbers(name, index)
            if values is None or name not in old.attributes:
                raise Refusal(f"{node.op_type} cannot take its input {name} at opset {opset}")
            if values:
                many = old.attributes[name].type == OpSchema.AttrType.INTS
                proto.attribute.append(helper.make_attribute(name, values if many else values[0]))
        del proto.input[index]
    if len(proto.output) > old.max_output:
        raise Refusal(f"{node.op_type} has fewer outputs at opset {opset}")


def _lacking_type(node: Node, old: OpSchema) -> str | None:
    ends = (node.inputs[: old.max_input], old.inputs), (node.outputs[: old.max_output], old.outputs)
    for tensors, formals in ends:
        for index, tensor in enumerate(tensors):
            allowed = formals[min(index, len(formals) - 1)].types
            name = _spelled(to_type(tensor)) if tensor else ""
            if tensor and name and name not in allowed:
                return name if tensor.container else type_name(tensor.dtype)
    return None


def _spelled(kind: TypeProto) -> str:
    """A type as schemas write it, or nothing if it is not known."""
    for field, word in (("sequence_type", "seq"), ("optional_type", "optional")):
        if kind.WhichOneof("value") == field:
            inner = _spelled(getattr(kind, field).elem_type)
            return inner and f"{word}({inner})"
    dtype = kind.tensor_type.elem_type
    return f"tensor({TensorProto.DataType.Name(dtype).lower()})" if dtype else ""


def _value(attribute: AttributeProto) -> object:
    return helper.get_attribute_value(attribute)
