"""Constant folding, and the removal of nodes that do nothing. The inputs here are Values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.emit.semantics import ELEMENTWISE, FOLDS, Shape, broadcast, elements
from gsrewrite.model.tensors import NUMPY_TYPES, Array

_NEUTRAL = {"Add": 0, "Div": 1, "Mul": 1, "Sub": 0}  # as the second operand


def folded(
    op_type: str,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    dtype: int,
    shapes: Sequence[Shape],
    limit: int,
) -> list[Array]:
    """The outputs of a node whose inputs are constants, unless they would bloat the file."""
    arrays = [each.array for each in inputs]
    if op_type not in FOLDS or dtype not in NUMPY_TYPES or any(x is None for x in arrays):
        return []
    if (elements(shapes[0]) or 0) > max(limit, *(array.size for array in arrays)):
        return []
    with np.errstate(all="ignore"):
        result = FOLDS[op_type](*arrays, **attributes)
        outputs = result if isinstance(result, list) else [result]
        return [np.asarray(each).astype(tensor_dtype_to_np_dtype(dtype)) for each in outputs]


def simplified(op_type: str, inputs: list[Any], attributes: Mapping[str, Any], shape: Shape) -> Any:
    """A Value that equals the node's output and takes less to compute, or None."""
    x, *others = inputs
    if _is_idle(op_type, x, others, attributes, shape):
        return x
    if op_type in ("Add", "Mul") and x.array is not None and others[0].array is None:
        return others[0].apply(op_type, x)
    if op_type == "Reshape" and (inner := x.operands("Reshape")):
        spelt_out = not any(size in (0, -1) for size in (*inner[1].entries, *others[0].entries))
        return inner[0].apply(op_type, *others, **attributes) if spelt_out else None
    if op_type == "Reshape" and (parts := x.operands("Concat")):
        too_high = len(shape) > (x.builder.max_rank or len(shape))
        return None if too_high else _joined_in_shape(parts, x, shape)
    if op_type == "Concat" and (parts := _flattened(inputs, attributes["axis"])):
        return x.builder.concat(parts, attributes["axis"])
    if op_type in ELEMENTWISE and (scalars := _with_scalars(inputs, shape)):
        return x.builder.op(op_type, *scalars, **attributes)
    return None


def _is_idle(
    op_type: str, x: Any, others: list[Any], attributes: Mapping[str, Any], shape: Shape
) -> bool:
    if op_type in _NEUTRAL or op_type == "Select":
        array = others[0].array
        if array is None or broadcast(x.shape, array.shape) != x.shape:
            return False
        return bool((array > 0 if op_type == "Select" else array == _NEUTRAL[op_type]).all())
    same_shape = x.shape == shape and None not in shape
    match op_type:
        case "Cast":
            return bool(x.dtype == attributes["to"])
        case "Concat":
            return not others
        case "Expand" | "Pad" | "Slice":
            return same_shape
        case "ReduceMax" | "ReduceSum":
            return bool(x.shape[others[0].entries[0]] == 1)
        case "Reshape":  # on a tensor of the model, it checks the sizes that were baked in
            checks = x.producer is not None and x.producer.op == "Input"
            restates = 0 in others[0].entries  # the static sizes, among dynamic ones that it copies
            return same_shape and not checks and not restates
        case "Transpose":
            return list(attributes["perm"]) == sorted(attributes["perm"])
    return False


def _joined_in_shape(parts: list[Any], whole: Any, shape: Shape) -> Any:
    """A Reshape of a Concat merges into the Reshapes of its parts, if it keeps the parts apart."""
    if (
        not elements(shape)
        or not elements(whole.shape)
        or not all(x.operands("Reshape") for x in parts)
    ):
        return None
    outer = math.prod(whole.shape[: whole.producer.attrs["axis"]])
    axis = max((a for a in range(len(shape)) if math.prod(shape[:a]) == outer), default=None)
    if axis is None:
        return None
    unit = math.prod(shape) // shape[axis]
    if any(math.prod(x.shape) % unit for x in parts):
        return None
    shapes = ((*shape[:axis], math.prod(x.shape) // unit, *shape[axis + 1 :]) for x in parts)
    return whole.builder.concat([x.reshape(*each) for x, each in zip(parts, shapes)], axis)


def _flattened(parts: list[Any], axis: int) -> list[Any]:
    """The parts of a Concat, with inner Concats taken apart. Empty if there are none."""
    inner: list[list[Any]] = [
        x.operands("Concat") if x.producer and x.producer.attrs == {"axis": axis} else []
        for x in parts
    ]
    return [y for x, each in zip(parts, inner) for y in each or [x]] if any(inner) else []


def _with_scalars(inputs: list[Any], shape: Shape) -> list[Any]:
    """The operands, with a scalar for a constant whose entries are all one. Empty if none is."""
    for place, x in enumerate(inputs):
        if x.array is not None and x.shape and x.array.size and (x.array == x.array.flat[0]).all():
            result = [*inputs]
            result[place] = x.builder.constant(x.array.flat[0], x.dtype)
            if broadcast(*(each.shape for each in result)) == shape:
                return result
    return []
