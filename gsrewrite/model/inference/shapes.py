"""The types and shapes of one standard node's outputs.

onnx's own inference does most of it. The rules here add what follows from Symbolic content, and
sizes that onnx forgets or gets wrong. Where neither knows, the answer is "unknown", never a guess.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TypeProto, helper, numpy_helper, shape_inference

from gsrewrite import limits
from gsrewrite.model.inference.folding import fold, is_small
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import UNKNOWN, Dim, Symbolic, Tensor, product, quotient, unknown_size

Shape = Sequence[Dim | None] | None

# onnx cannot infer these by themselves, but each behaves as a node that it can.
_STAND_INS = {
    "GreaterOrEqual": "Greater",
    "LessOrEqual": "Less",
    "GroupNormalization": "Identity",
    "MeanVarianceNormalization": "Identity",
}
_SHAPE_INPUTS = {"Col2Im": 1, "ConstantOfShape": 0, "Expand": 1, "Reshape": 1}
_MOVERS = {"Cast", "Gather", "Identity", "Reshape", "Slice", "Split", "Transpose", "Unsqueeze"}


def infer_outputs(node: Node) -> list[Tensor]:
    results = _ask_onnx(node)
    first = node.input(0)
    for position, result in enumerate(results):
        if (
            node.op_type in _RULES
            and first is not None
            and (shape := _own_rule(node, first)) is not None
        ):
            result = replace(result, shape=_merge(shape, result.shape))
        if (content := fold(node, result, position)) is not None:
            result = replace(result, content=content)
        if first is not None and first.step is not None and node.op_type in _MOVERS:
            result = replace(result, step=first.step)
        results[position] = result
    return results


def from_type(name: str, kind: TypeProto, named: Callable[[str], Dim | None]) -> Tensor:
    if not kind.HasField("tensor_type"):
        return Tensor(name, container=kind if kind.WhichOneof("value") else None)
    if not kind.tensor_type.HasField("shape") or len(kind.tensor_type.shape.dim) > limits.RANK:
        return Tensor(name, kind.tensor_type.elem_type)
    sizes = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else named(dim.dim_param)
        for dim in kind.tensor_type.shape.dim
    ]
    return Tensor(name, kind.tensor_type.elem_type, _merge(sizes, None))


def to_type(tensor: Tensor) -> TypeProto:
    if tensor.container is not None:
        return tensor.container
    shape = tensor.shape and [size if isinstance(size, int) else str(size) for size in tensor.shape]
    return helper.make_tensor_type_proto(tensor.dtype, shape)  # type: ignore[arg-type]


@functools.cache
def find_schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, min(opset, onnx.defs.onnx_opset_version()))
    except (onnx.defs.SchemaError, TypeError):
        return None


def _ask_onnx(node: Node) -> list[Tensor]:
    unknown = [Tensor(output.name) for output in node.outputs]
    proto = NodeProto(
        op_type=_STAND_INS.get(node.op_type, node.op_type), output=[t.name for t in unknown]
    )
    inputs = node.inputs[:1] if proto.op_type == "Identity" else node.inputs
    proto.input.extend(tensor.name if tensor else "" for tensor in inputs)
    proto.attribute.extend(node.attributes.values() if proto.op_type == node.op_type else [])
    given = [tensor for tensor in inputs if tensor is not None]
    typed = all(tensor.dtype != UNKNOWN or tensor.container for tensor in given)
    if (schema := find_schema(proto.op_type, node.opset)) is None or not typed:
        dtype = node.attribute("to") if node.op_type == "Cast" else onnx.TensorProto.INT64
        if node.op_type in ("Cast", "Shape") and isinstance(dtype, int) and given:
            shape = given[0].shape if node.op_type == "Cast" else (unknown_size(),)
            return [replace(tensor, dtype=dtype, shape=shape) for tensor in unknown]
        return unknown
    sizes = node.input(_SHAPE_INPUTS[node.op_type]) if node.op_type in _SHAPE_INPUTS else None
    if sizes and sizes.shape and (sizes.static(0) or 0) > limits.RANK:
        return unknown  # onnx would list that many axes
    try:
        types = shape_inference.infer_node_outputs(
            schema,
            proto,
            {tensor.name: to_type(tensor) for tensor in given},
            {t.name: numpy_helper.from_array(t.constant) for t in given if t.constant is not None},
            opset_imports=[helper.make_opsetid("", node.opset)],
        )
    except Exception:  # of many kinds; the node is not ours to judge
        return unknown
    symbols = {str(s): s for t in given for s in t.shape or () if isinstance(s, Symbolic)}
    return [from_type(t.name, types.get(t.name, TypeProto()), symbols.get) for t in unknown]


def _own_rule(node: Node, first: Tensor) -> Shape:
    try:
        return _RULES[node.op_type](node, first)
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError):
        return None  # too little is known


def _merge(ours: Sequence[Dim | None], theirs: Sequence[Dim] | None) -> tuple[Dim, ...]:
    if theirs is None or len(theirs) != len(ours):
        theirs = [size if isinstance(size, Symbolic) else unknown_size() for size in ours]
    merged = [
        a if isinstance(a, int) or (isinstance(a, Symbolic) and isinstance(b, Symbolic)) else b
        for a, b in zip(ours, theirs)
    ]
    return tuple(s if isinstance(s, Symbolic) or 0 <= s < 2**63 else unknown_size() for s in merged)


def _entries(tensor: Tensor | None) -> list[Dim | None]:
    """A vector of sizes, with None for each entry that is unknown."""
    assert tensor is not None and tensor.rank == 1 and (tensor.static(0) or 0) <= limits.RANK
    assert is_small(tensor.shape)
    return [None] * (tensor.static(0) or 0) if tensor.content is None else tensor.content.tolist()


def _reshape(node: Node, x: Tensor) -> Shape:
    sizes = _entries(node.input(1))
    if not node.attribute("allowzero"):
        copied: Sequence[Dim | None] = x.shape or [None] * len(sizes)
        sizes = [copied[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if -1 in sizes:
        rest = [size for size in sizes if size is not None and size != -1]
        solvable = x.shape is not None and len(rest) == len(sizes) - 1
        missing = quotient(product(x.dims), product(rest)) if solvable else None
        sizes = [missing if size == -1 else size for size in sizes]
    return sizes


def _expand(node: Node, x: Tensor) -> Shape:
    def broadcast(a: Dim | None, b: Dim | None) -> Dim | None:
        if 1 in (a, b) or a == b:
            return b if a == 1 else a
        return next((size for size in (a, b) if isinstance(size, int)), None)

    pairs = itertools.zip_longest(x.dims[::-1], _entries(node.input(1))[::-1], fillvalue=1)
    return [broadcast(a, b) for a, b in pairs][::-1]


def _except_on(axes: Sequence[int] | None, x: Tensor) -> Shape:
    assert axes is not None
    sizes: list[Dim | None] = list(x.dims)
    for axis in axes:
        sizes[axis] = None
    return sizes


def _resize(node: Node, x: Tensor) -> Shape:
    assert "axes" not in node.attributes
    assert node.attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
    if node.input(3) is not None and (sizes := _entries(node.input(3))):
        return sizes
    assert node.attribute("coordinate_transformation_mode") != "tf_crop_and_resize"

    def scaled(size: Dim, scale: Any) -> Dim | None:
        if scale == 1 or scale is None or isinstance(size, Symbolic):
            return size if scale == 1 else None
        return int(np.float32(size) * np.float32(scale))  # 10 × 0.7 is 7, where onnx finds 6

    return list(map(scaled, x.dims, _entries(node.input(2))))


def _pool(node: Node, x: Tensor) -> Shape:
    """PyTorch drops a last window that starts in the padding; onnx keeps it before opset 22."""
    assert node.attribute("ceil_mode") and node.attribute("auto_pad", "NOTSET") == "NOTSET"
    rank = len(x.dims) - 2
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    kernel, pads = node.attribute("kernel_shape"), node.attribute("pads", [0] * 2 * rank)

    def windows(axis: int) -> int | None:
        if (size := x.static(2 + axis)) is None:
            return None
        room = pads[axis] + size + pads[rank + axis] - dilations[axis] * (kernel[axis] - 1) - 1
        last = -(-room // strides[axis])
        return int(last + (last * strides[axis] < pads[axis] + size))

    return [*x.dims[:2], *map(windows, range(rank))]


def _flatten(node: Node, x: Tensor) -> Shape:
    axis = node.attribute("axis", 1)
    return [product(x.dims[:axis]), product(x.dims[axis:])]


def _tile(node: Node, x: Tensor) -> Shape:
    return [n and product([size, n]) for size, n in zip(x.dims, _entries(node.input(1)))]


_RULES: dict[str, Callable[[Node, Tensor], Shape]] = {
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], _pool),
    "ConstantOfShape": lambda _, x: _entries(x),
    "Expand": _expand,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": lambda node, x: _except_on(node.numbers("axes", 3), x),
    "Split": lambda node, x: _except_on([node.attribute("axis", 0)], x),
    "Tile": _tile,
}


def dequantized(node: Node) -> Tensor:
    """The output of a DequantizeLinear, from any domain."""
    x, scale = node.input(0) or Tensor(""), node.input(1) or Tensor("")
    step = math.nan if scale.constant is None else float(abs(scale.constant).max(initial=0))
    dtype = node.attribute("output_dtype")
    dtype = dtype if dtype and isinstance(dtype, int) else scale.dtype
    return Tensor(node.outputs[0].name, dtype, x.shape, step=step)
