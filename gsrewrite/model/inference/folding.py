"""The content of small tensors, worked out ahead of time so that shapes can follow from it.

Content is a typed array when all of it is known. Otherwise it is an object array of ints, Symbolic
sizes (which are never negative), and None.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import numpy_helper
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.limits import FOLDED_ENTRIES
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    Symbolic,
    Tensor,
    product,
    quotient,
    unknown_size,
)

_SIZE_TYPES = {INT32, INT64}


def is_small(shape: Any) -> bool:
    static = shape is not None and all(isinstance(size, int) and size >= 0 for size in shape)
    return static and math.prod(size or 1 for size in shape) <= FOLDED_ENTRIES


def fold(node: Node, result: Tensor, position: int) -> Array | None:
    """The content of the node's output at `position`, whose type and shape are known."""
    if node.op_type not in _RULES or not is_small(result.shape):
        return None
    if result.dtype not in _SIZE_TYPES | {BOOL, FLOAT32, FLOAT64}:
        return None
    inputs = [_content(tensor) for tensor in node.inputs]
    if node.op_type != "Shape" and any(
        t is not None and x is None for t, x in zip(node.inputs, inputs)
    ):
        return None
    try:
        with np.errstate(all="ignore"):
            found = _RULES[node.op_type](node, result.shape, *inputs)
            found = np.asarray(found[position] if node.op_type == "Split" else found)
            if found.shape != result.shape:
                return None
            if found.dtype != object or all(isinstance(x, int | float) for x in found.flat):
                return found.astype(tensor_dtype_to_np_dtype(result.dtype))
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError):
        return None  # an index that is not known, or a node that no runtime would take
    return found if result.dtype in _SIZE_TYPES else None


def _content(tensor: Tensor | None) -> Array | None:
    if tensor is None:
        return None
    if tensor.content is None and tensor.dtype in _SIZE_TYPES and is_small(tensor.shape):
        return np.full([tensor.static(axis) or 0 for axis in range(len(tensor.dims))], None)
    return tensor.content


def _objects(items: Any) -> Array:
    return np.array(list(items), object)


def _elementwise(numbers: Callable[..., Any], sizes: Callable[..., Any]) -> Callable[..., Any]:
    """Apply `numbers` to known numbers, and `sizes` where one of them is Symbolic."""

    def each(a: Any, b: Any) -> Any:
        if a is None or b is None:
            return None
        if isinstance(a, Symbolic) or isinstance(b, Symbolic):
            return sizes(a, b)
        return np.asarray(numbers(a, b)).item()

    def rule(_op: Node, _shape: Any, a: Array, b: Array) -> Any:
        return np.frompyfunc(each, 2, 1)(a, b) if object in (a.dtype, b.dtype) else numbers(a, b)

    return rule


def _unless_negative(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: None if any(isinstance(x, int) and x < 0 for x in (a, b)) else rule(a, b)


def _divide(a: Any, b: Any) -> Any:
    whole = np.issubdtype(np.result_type(a), np.integer)
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b)) if whole else a / b


def _equal(a: Any, b: Any) -> bool | None:
    return True if a == b else False if -1 in (a, b) else None


def _slice(node: Node, _: Any, x: Array, starts: Array, ends: Array, *rest: Array | None) -> Any:
    axes, steps = [*rest, None, None][:2]
    cuts = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        cuts[axis] = slice(int(starts[i]), int(ends[i]), 1 if steps is None else int(steps[i]))
    return x[tuple(cuts)]


def _split(node: Node, _: Any, x: Array, *__: Any) -> Any:
    sizes = node.numbers("split", 1)
    assert sizes is not None or node.input(1) is None
    cuts = len(node.outputs) if sizes is None else np.cumsum(sizes)[:-1]
    return np.split(x, cuts, node.attribute("axis", 0))


def _shape(node: Node, *_: Any) -> Any:
    assert node.inputs[0] is not None
    return _objects(node.inputs[0].dims[node.attribute("start", 0) : node.attribute("end")])


def _filled(node: Node, shape: Any, _: Any) -> Any:
    value = node.attribute("value")
    assert value is None or not value.external_data
    return np.full(shape, 0 if value is None else numpy_helper.to_array(value).item())


def _product(node: Node, shape: Any, x: Array, *_: Any) -> Any:
    times = functools.partial(_RULES["Mul"], node, shape)
    whole = functools.reduce(lambda a, b: np.asarray(times(a, b), x.dtype), x.reshape(-1, 1))
    return whole.reshape(shape)  # fails unless the product is over everything


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ["Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"],
        lambda _, shape, x, *__: x.reshape(shape),
    ),
    "Shape": _shape,
    "ConstantOfShape": _filled,
    "Expand": lambda _, shape, x, __: np.broadcast_to(x, shape),
    "Concat": lambda node, _, *parts: np.concatenate(parts, node.attribute("axis")),
    "Gather": lambda node, _, x, index: np.take(x, index.astype(int), node.attribute("axis", 0)),
    "Slice": _slice,
    "Split": _split,
    "Transpose": lambda node, _, x: x.transpose(node.attribute("perm")),
    "Where": lambda _, __, condition, a, b: np.where(condition, a, b),
    "Floor": lambda _, __, x: np.floor(x),
    "Ceil": lambda _, __, x: np.ceil(x),
    "Not": lambda _, __, x: np.logical_not(x),
    "ReduceProd": _product,
    "Equal": _elementwise(np.equal, _equal),
    "Mod": lambda node, _, a, b: (np.fmod if node.attribute("fmod") else np.mod)(a + 0, b + 0),
    "Sub": _elementwise(np.subtract, lambda a, b: a if b == 0 else None),
    "Mul": _elementwise(np.multiply, _unless_negative(lambda a, b: product([a, b]))),
    "Div": _elementwise(_divide, _unless_negative(lambda a, b: quotient(a, b) or unknown_size())),
    "Add": _elementwise(
        np.add, _unless_negative(lambda a, b: b if a == 0 else a if b == 0 else unknown_size())
    ),
}
