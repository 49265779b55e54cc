"""Constant folding of small tensors, so that shapes can follow from their content.

Content is a typed array when all of it is known. Otherwise it is an object array of ints or bools,
Symbolic sizes (which are taken not to be negative), and None.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import numpy_helper
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.limits import FOLDED_ENTRIES
from gsrewrite.model.inference.symbolic import floor_divide
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    Dim,
    Symbolic,
    Tensor,
    bits,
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
    unknown = any(t is not None and x is None for t, x in zip(node.inputs, inputs))
    if unknown and node.op_type != "Shape":
        return None
    try:
        with np.errstate(all="ignore"):
            found = _RULES[node.op_type](node, result.shape, *inputs)
            found = np.asarray(found[position] if node.op_type == "Split" else found)
            if found.shape != result.shape:
                return None
            if found.dtype != object or all(isinstance(x, int | float) for x in found.flat):
                return _typed(found, result.dtype)
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError):
        return None  # an index that is not known, or a node that no runtime would take
    return found if result.dtype in _SIZE_TYPES | {BOOL} else None


def _typed(numbers: Array, dtype: int) -> Array | None:
    """Runtimes wrap or saturate an integer that does not fit, so it has no one value."""
    if dtype in _SIZE_TYPES:
        bound = 2 ** (bits(dtype) - 1)
        if not all(-bound <= number < bound for number in numbers.ravel().tolist()):
            return None
    return numbers.astype(tensor_dtype_to_np_dtype(dtype))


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

    def each(*items: Any) -> Any:
        if None in items:
            return None
        return (sizes if any(isinstance(x, Symbolic) for x in items) else numbers)(*items)

    def rule(_op: Node, _shape: Any, *arrays: Array) -> Any:
        if arrays[0].dtype.kind == "f":
            return numbers(*arrays)
        return np.frompyfunc(each, len(arrays), 1)(*arrays)  # Python's ints do not overflow

    return rule


def _unknown(*_: Any) -> None:
    return None


def _add_sizes(a: Any, b: Any) -> Dim:
    size, other = (b, a) if isinstance(a, int) else (a, b)
    return floor_divide(size, other, 1) if isinstance(other, int) else unknown_size()


def _subtract_sizes(a: Any, b: Any) -> Dim | None:
    return _add_sizes(a, -b) if isinstance(b, int) else None


def _multiply_sizes(a: Any, b: Any) -> Dim | None:
    return None if any(isinstance(x, int) and x < 0 for x in (a, b)) else product([a, b])


def _divide_sizes(a: Any, b: Any) -> Dim | None:
    if isinstance(b, int):
        return floor_divide(a, 0, b) if b > 0 else None
    return None if isinstance(a, int) and a < 0 else quotient(a, b) or unknown_size()


def _divide(a: Any, b: Any) -> Any:
    if not isinstance(a, int):
        return a / b
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _remainder(node: Node, shape: Any, a: Array, b: Array) -> Any:
    """Whatever is divided, the remainder has the divisor's sign, so it can serve as a size."""
    assert b.all()
    if a.dtype == object and not node.attribute("fmod") and (b > 0).all():
        return _objects(unknown_size() for _ in range(math.prod(shape))).reshape(shape)
    return (np.fmod if node.attribute("fmod") else np.mod)(a + 0, b + 0)


def _equal(a: Any, b: Any) -> bool | None:
    return True if a == b else False if -1 in (a, b) else None


def _where(_op: Node, _shape: Any, condition: Array, a: Array, b: Array) -> Any:
    if condition.dtype != object:
        return np.where(condition, a, b)
    return np.where(np.equal(condition, np.array(None)), np.array(None), np.where(condition, a, b))


def _cast(node: Node, _: Any, x: Array) -> Any:
    assert x.dtype != object or node.attribute("to") != BOOL  # a Symbolic size may be 0
    return x


def _slice(node: Node, _: Any, x: Array, *__: Any) -> Any:
    assert all(tensor is None or tensor.constant is not None for tensor in node.inputs[1:])
    options = enumerate(["starts", "ends", "axes", "steps"], 1)
    starts, ends, axes, steps = (node.numbers(name, index) or [] for index, name in options)
    cuts = [slice(None)] * x.ndim
    for i, axis in enumerate(axes or range(len(starts))):
        cuts[axis] = slice(starts[i], ends[i], steps[i] if steps else 1)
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


def _range(_op: Node, _shape: Any, *bounds: Array) -> Any:
    return _objects(range(*(bound.item() for bound in bounds)))  # of integers only


def _product(node: Node, shape: Any, x: Array, *_: Any) -> Any:
    times = functools.partial(_RULES["Mul"], node, shape)
    return functools.reduce(times, x.reshape(-1, 1)).reshape(shape)  # fails unless over everything


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ["Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"],
        lambda _, shape, x, *__: x.reshape(shape),
    ),
    "Cast": _cast,
    "Shape": _shape,
    "ConstantOfShape": _filled,
    "Expand": lambda _, shape, x, __: np.broadcast_to(x, shape),
    "Concat": lambda node, _, *parts: np.concatenate(parts, node.attribute("axis")),
    "Gather": lambda node, _, x, index: np.take(x, index.astype(int), node.attribute("axis", 0)),
    "Slice": _slice,
    "Split": _split,
    "Transpose": lambda node, _, x: x.transpose(node.attribute("perm")),
    "Where": _where,
    "Tile": lambda _, __, x, repeats: np.tile(x, repeats.astype(int)),
    "Range": _range,
    "Reciprocal": lambda _, __, x: 1 / x,
    "Neg": _elementwise(operator.neg, _unknown),
    "Floor": lambda _, __, x: np.floor(x),
    "Ceil": lambda _, __, x: np.ceil(x),
    "Not": _elementwise(operator.not_, _unknown),
    "ReduceProd": _product,
    "Equal": _elementwise(operator.eq, _equal),
    "Mod": _remainder,
    "Add": _elementwise(operator.add, _add_sizes),
    "Sub": _elementwise(operator.sub, _subtract_sizes),
    "Mul": _elementwise(operator.mul, _multiply_sizes),
    "Div": _elementwise(_divide, _divide_sizes),
}
