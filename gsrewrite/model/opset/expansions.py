"""Nodes that an older opset lacks, written out in operators that it has."""

import copy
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
from gsrewrite.model.opset.einsum import einsum
from gsrewrite.model.tensors import BOOL, FLOAT32, FLOAT64, Dim, Symbolic, Tensor, static_size


def _typed(node: Node, index: int) -> Tensor:
    tensor = node.input(index)
    if tensor is None or not tensor.dtype:
        raise Refusal(f"{node.op_type} must be written out, but its input's type cannot be found")
    return tensor


def _rank(node: Node) -> int:
    if (rank := _typed(node, 0).rank) is None:
        raise Refusal(f"{node.op_type} must be written out, but its input's rank cannot be found")
    return rank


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

    def reshape(value: str, *sizes: int, rest: int) -> str:
        return new.add("Reshape", value, np.array([*sizes, *[rest] * len(x.dims[2:])], np.int64))

    groups = reshape(x.name, -1, channels // node.attribute("num_groups"), rest=0)
    normal = reshape(_standardize(new, node, groups, range(1, x.rank)), -1, channels, rest=0)
    scaled = new.add("Mul", normal, reshape(scale.name, -1, rest=1))
    new.add("Add", scaled, reshape(bias.name, -1, rest=1))
    return new.finish()


def _layer_normalization(new: Fragment, node: Node) -> list[NodeProto]:
    """onnx's own body takes the variance as E[x^2] - E[x]^2, which cancels for a large mean."""
    if any(new.old.output[1:]):  # the statistics, which only training reads
        return _as_defined(new, node)
    normal = _standardize(new, node, new.old.input[0], _last_axes(node))
    result = new.add("Mul", normal, new.old.input[1])
    if bias := node.input(2):
        new.add("Add", result, bias.name)
    return new.finish()


def _rms_normalization(new: Fragment, node: Node) -> list[NodeProto]:
    """onnx's own body computes its axes, which must be constant before opset 18."""
    normal = _standardize(new, node, new.old.input[0], _last_axes(node), centres=False)
    new.add("Mul", normal, new.old.input[1])
    return new.finish()


def _last_axes(node: Node) -> range:
    axis = node.attribute("axis", -1)
    return range(axis if axis < 0 else axis - _rank(node), 0)


def _standardize(new: Fragment, node: Node, x: str, axes: range, centres: bool = True) -> str:
    """(x - mean) / sqrt(variance + epsilon) in float32 at least, as compilers recognise it."""
    dtype = _typed(node, 0).dtype
    inner = FLOAT64 if dtype == FLOAT64 else FLOAT32

    def cast(value: str, to: int) -> str:
        return value if dtype == inner else new.add("Cast", value, to=to)

    def mean(value: str) -> str:
        return new.add("ReduceMean", value, np.array(axes, np.int64))

    x = cast(x, inner)
    centred = new.add("Sub", x, mean(x)) if centres else x
    variance = mean(new.add("Pow", centred, _number(new, 2, inner)))
    epsilon = _number(new, node.attribute("epsilon", 1e-5), inner)
    return cast(new.add("Div", centred, new.add("Sqrt", new.add("Add", variance, epsilon))), dtype)


def _along_last_axis(new: Fragment, node: Node) -> list[NodeProto]:
    """Before opset 13, Softmax and its kin work on all the axes from `axis` on."""
    order, axis = list(range(_rank(node))), node.attribute("axis")
    order[axis], order[-1] = order[-1], order[axis]
    swapped = new.add("Transpose", new.old.input[0], perm=order)
    new.add("Transpose", new.add(node.op_type, swapped, axis=-1), perm=order)
    return new.finish()


def _trilu(new: Fragment, node: Node) -> list[NodeProto]:
    x, k = _typed(node, 0), node.input(1)
    zero, one = np.array(0, np.int64), np.array(1, np.int64)
    shape = new.add("Shape", x.name)
    rows, columns = (
        new.add("Range", zero, new.add("Gather", shape, np.array(axis, np.int64)), one)
        for axis in (-2, -1)
    )
    diagonal = new.add("Sub", columns, new.add("Unsqueeze", rows, one[None]))
    comparison = "Less" if node.attribute("upper", 1) else "Greater"
    dropped = new.add(comparison, diagonal, k.name if k else zero)
    if x.dtype == BOOL:  # ONNX Runtime has no Where for it
        new.add("And", new.add("Not", dropped), x.name)
    else:
        new.add("Where", dropped, _number(new, 0, x.dtype), x.name)
    return new.finish()


def _clamp_by_where(new: Fragment, node: Node) -> list[NodeProto]:
    """Clip, Max and Min take integers from opset 12 on, and Relu from 14."""
    x, *bounds = (tensor.name if tensor else "" for tensor in node.inputs)
    if node.op_type == "Relu":
        bounds = [_number(new, 0, _typed(node, 0).dtype)]
    for place, bound in enumerate(bounds):
        upper = node.op_type == "Min" or (node.op_type == "Clip" and place == 1)
        if bound:
            x = new.add("Where", new.add("Greater" if upper else "Less", x, bound), bound, x)
    if not new.nodes:
        new.add("Identity", x)
    return new.finish()


def _as_defined(new: Fragment, node: Node) -> list[NodeProto]:
    """The body by which the standard defines the operator."""
    schema: Any = find_schema(node.op_type, node.opset)  # onnx's stubs lack its functions
    call = NodeProto(op_type=node.op_type, output=new.old.output)
    call.input.extend(tensor.name if tensor else "" for tensor in node.inputs)
    call.attribute.extend(node.attributes.values())
    types = [t and to_type(_typed(node, i)).SerializeToString() for i, t in enumerate(node.inputs)]
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max(each for each in versions if each <= node.opset)
    if schema.has_context_dependent_function:
        text = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), [kind or b"" for kind in types]
        )
    else:
        text = schema.get_function_with_opset_version(version)
    body = FunctionProto.FromString(text)
    if not body.node or any(any(walk.subgraphs(inner)) for inner in body.node):
        raise Refusal(f"this {node.op_type} cannot be written out in older operators")

    names = dict(zip(body.input, call.input))
    ends = {formal: name for formal, name in zip(body.output, call.output) if name}
    bound = {name: a.default_value for name, a in schema.attributes.items()} | {**node.attributes}
    for inner in body.node:
        new.add(inner.op_type, *(names.get(name, "") for name in inner.input))
        added = new.nodes[-1]
        outputs = [ends.get(name) or new.unique(f"{added.name}_out") for name in inner.output]
        added.output[:] = outputs
        names.update(zip(inner.output, added.output))
        for attribute in inner.attribute:
            value = bound[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            if value.type != AttributeProto.UNDEFINED:
                added.attribute.append(value)
                added.attribute[-1].name = attribute.name
    return new.nodes


def without_allowzero(new: Fragment, node: Node) -> list[NodeProto]:
    """A Reshape whose 0 means 0, at an opset where it means "as the input's axis"."""
    x, shape = (node.input(index) or Tensor("") for index in range(2))
    sizes = [None] if shape.content is None else shape.content.tolist()
    filled = x.shape is not None and all(isinstance(size, int) and size for size in x.shape)
    if filled and 0 in sizes:
        raise Refusal("this Reshape asks for an empty tensor from one that is not")
    copied = [*(x.shape or ()), *[None] * len(sizes)]
    reshape = copy.deepcopy(new.old)
    del reshape.attribute[:]
    # The standard allows no 0 beside a -1.
    if filled or -1 in sizes or all(map(_copies_zero, sizes, copied)):
        return [reshape]
    fixed = [size if isinstance(size, int) and size else -1 for size in sizes]
    if fixed.count(-1) == 1 and shape.content is not None:
        reshape.input[1] = new.constant(np.array(fixed, np.int64))
    else:
        # Give the input a 0 on each axis that asks for one, so that copying it is right.
        # A Cast to bool and back would be shorter, but OpenVINO takes it for no change.
        empty = new.add("Equal", shape.name, np.array(0, np.int64))
        ones = new.add("Where", empty, shape.name, np.array(1, np.int64))
        flat = new.add("Reshape", x.name, np.array([-1], np.int64))
        reshape.input[0] = new.add("Expand", flat, ones)
    return [*new.nodes, reshape]


def _copies_zero(size: Dim | None, copied: Dim | None) -> bool:
    """Whether the input's axis is empty whenever this size is 0."""
    if isinstance(size, Symbolic) and isinstance(copied, Symbolic):
        return set(size.names) <= set(copied.names)
    return copied == 0 or (isinstance(size, int) and size != 0)


# Not every body in onnx is right: Bernoulli's draws ones with the probability of zeros.
_DEFINED_BY_A_BODY = """
Attention CastLike Celu GreaterOrEqual HardSwish LessOrEqual Mish RotaryEmbedding Swish
"""

CLAMPS = "Clip", "Max", "Min", "Relu"

# Each gives nodes of EXPANSION_OPSET, or of the old node's if that is newer. They are downgraded in
# their turn.
EXPANSION_OPSET = 18
EXPANSIONS: dict[str, Callable[[Fragment, Node], list[NodeProto]]] = {
    "Einsum": einsum,
    "Gelu": _gelu,
    "GroupNormalization": _group_normalization,
    "LayerNormalization": _layer_normalization,
    "RMSNormalization": _rms_normalization,
    "Trilu": _trilu,
    **dict.fromkeys(CLAMPS, _clamp_by_where),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], _along_last_axis),
    **dict.fromkeys(_DEFINED_BY_A_BODY.split(), _as_defined),
}
