"""Exact substitutes for each operator that a target, or an old opset, may lack.

They are tried in the order of this file. A substitute takes the node's inputs and attributes, and
gives its outputs, or None if it does not apply. Its own nodes are legalized in turn.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gsrewrite.emit.graph import Size, Value, add, multiply, number
from gsrewrite.emit.semantics import broadcast, elements, is_static
from gsrewrite.model.tensors import BYTES, FLOAT32, FLOATS, INT32, INT64

Rule = Callable[..., Value | list[Value] | None]
R = TypeVar("R", bound=Rule)

SUBSTITUTES: dict[str, list[Rule]] = defaultdict(list)
FINITE_ONLY: set[Rule] = set()  # exact only where no input is NaN or Inf

_LARGEST = float(np.finfo(np.float32).max)


def substitute(*op_types: str, finite_only: bool = False) -> Callable[[R], R]:
    def register(rule: R) -> R:
        for op_type in op_types:
            SUBSTITUTES[op_type].append(rule)
        if finite_only:
            FINITE_ONLY.add(rule)
        return rule

    return register


def _is_zero(x: Value) -> bool:
    return x.array is not None and not x.shape and not x.array


def _is_scalar(x: Value) -> bool:
    return x.array is not None and not x.shape


# The pseudo-operators


@substitute("Clamp", finite_only=True)
def clamp_by_clip(x: Value, low: Value, high: Value) -> Value:
    return x.at_least(low).at_most(high)


@substitute("Clamp")
def clamp_by_thresholded_relu(x: Value, low: Value, high: Value) -> Value | None:
    return x.apply("ThresholdedRelu", alpha=0.0).at_most(high) if _is_zero(low) else None


@substitute("Clamp")
def clamp_by_where(x: Value, low: Value, high: Value) -> Value:
    """A runtime whose Greater holds for NaN lets it pass here, and then gives `high` for it."""
    return (x > low).apply("Where", x, low).at_most(high)


@substitute("Clamp")
def clamp_by_cast(x: Value, low: Value, high: Value) -> Value:
    """A Cast to integers turns NaN into some number. The fraction passes in 30 binary places."""
    x = x.at_least(low).at_most(high)
    whole = x.cast(INT32).cast(x.dtype)
    fraction = ((x - whole) * 2.0**30).cast(INT32).cast(x.dtype) * 2.0**-30
    return (whole + fraction).at_least(low).at_most(high)


@substitute("Select")
def select_by_where(x: Value, condition: Value) -> Value:
    return (condition > 0).apply("Where", x, 0)


@substitute("Select", finite_only=True)
def select_by_mul(x: Value, condition: Value) -> Value:
    return x * condition.above(0).cast(x.dtype)


@substitute("Select")
def select_by_gather(x: Value, condition: Value) -> Value:
    """Read each entry at its own place, or at a zero that stands before them all."""
    b, shape = x.builder, x.sizes
    count = multiply(shape)
    places = (b.arange(count, INT32) + 1).reshape(*shape)
    table = b.concat([b.zeros([1], x.dtype), x.reshape(count)], 0)
    return table.gather(places * condition.clamp(0, 1).ceil().cast(INT32))


@substitute("ReplaceHuge", finite_only=True)
def nothing_to_replace(x: Value, limit: Value, instead: Value) -> Value:
    return x


@substitute("ReplaceHuge")
def replace_by_where(x: Value, limit: Value, instead: Value) -> Value:
    return (abs(x) < limit).apply("Where", x, instead)


@substitute("Arange")
def arange_by_range(count: Value, to: int) -> Value:
    b = count.builder
    numbers = b.op("Range", 0, count.gather(b.constant(0, INT64)), 1).cast(to)
    return numbers if count.array is None else numbers.reshape(*count.entries)


@substitute("Arange")
def arange_as_constant(count: Value, to: int) -> Value | None:
    small = count.array is not None and count.array[0] <= 2**24
    return count.builder.constant(np.arange(*count.entries), to) if small else None


@substitute("AlsoRead")
def leave_unread(x: Value, unneeded: Value) -> Value:
    return x


@substitute("IndexToNumber")
def index_by_cast(index: Value, size: Value, to: int) -> Value:
    return index.cast(to)


@substitute("SameSize")
def first_size(size: Value, other: Value) -> Value:
    return size


@substitute("SizeToNumber")
def size_by_cast(size: Value, to: int) -> Value:
    return size.cast(to)


# Arithmetic


@substitute("Sub")
def sub_by_add(a: Value, b: Value) -> Value:
    return a + -b


@substitute("Div")
def div_by_mul(a: Value, b: Value) -> Value | None:
    """The one substitute that may round otherwise, as it does where a runtime makes it itself."""
    return a * (1 / b.array) if b.array is not None and b.dtype in FLOATS else None


@substitute("Abs")
def abs_by_max(x: Value) -> Value:
    return x.at_least(-x)


@substitute("Abs")
def abs_by_relu(x: Value) -> Value:
    return x.relu() + (-x).relu()


@substitute("Relu")
def relu_by_max(x: Value) -> Value:
    return x.at_least(0)


@substitute("Clip")
def clip_by_max_and_min(x: Value, low: Value, high: Value) -> Value:
    return x.at_least(low).at_most(high)


@substitute("Max")
def max_by_relu(x: Value, low: Value) -> Value | None:
    return x.relu() if _is_zero(low) else None


@substitute("Max")
def max_by_clip(x: Value, low: Value) -> Value | None:
    return x.apply("Clip", low, _LARGEST) if _is_scalar(low) and x.dtype == FLOAT32 else None


@substitute("Min")
def min_by_clip(x: Value, high: Value) -> Value | None:
    return x.apply("Clip", -_LARGEST, high) if _is_scalar(high) and x.dtype == FLOAT32 else None


@substitute("Max")
def max_by_where(x: Value, low: Value) -> Value:
    return (x > low).apply("Where", x, low)


@substitute("Min")
def min_by_where(x: Value, high: Value) -> Value:
    return (x < high).apply("Where", x, high)


@substitute("Max")
def max_by_min(x: Value, low: Value) -> Value | None:
    return -(-x).at_most(-low) if x.dtype in FLOATS else None  # the least integer has no negative


@substitute("Min")
def min_by_max(x: Value, high: Value) -> Value:
    return -(-x).at_least(-high)


@substitute("Max", "Min")
def extreme_in_floats(x: Value, bound: Value, op_type: str) -> Value | None:
    """Indices along one axis are far below 2^24, and so exact in float32."""
    if x.dtype in FLOATS or x.holds_pixels:
        return None
    return x.cast(FLOAT32).apply(op_type, bound.cast(FLOAT32)).cast(x.dtype)


@substitute("Greater")
def greater_by_less(a: Value, b: Value) -> Value:
    return b.apply("Less", a)


# Rounding


def _positive(x: Value) -> Value:
    """1 where x is above 0, however slightly, and otherwise 0."""
    return ((x * 2.0**75).clip(0, 1) * 2.0**75).clip(0, 1)


@substitute("Floor")
def floor_by_ceil(x: Value) -> Value:
    return 0 - (0 - x).ceil()


@substitute("Floor")
def floor_by_round(x: Value) -> Value:
    return x.round() - _positive(x.round() - x)


@substitute("Floor")
def floor_by_cast(x: Value) -> Value:
    """A Cast rounds towards 0. What is too large for it is a whole number already."""
    near = x.clip(-(2.0**30), 2.0**30)
    whole = near.cast(INT32).cast(x.dtype)
    return whole - _positive(whole - near) + (x - near)


@substitute("Ceil")
def ceil_by_floor(x: Value) -> Value:
    return 0 - (0 - x).floor()


@substitute("Round")
def round_by_comparing(x: Value) -> Value:
    even = (x * 0.5 + 0.5).floor() * 2
    rest = x - even  # exact, and in [-1, 1]
    return even + (rest > 0.5).cast(x.dtype) - (rest < -0.5).cast(x.dtype)


@substitute("Round")
def round_by_floor(x: Value) -> Value:
    even = (x * 0.5 + 0.5).floor() * 2
    return even + (x - even).above(0.5) - (even - x).above(0.5)


# Sums and products


@substitute("ReduceSum")
def sum_by_matmul(x: Value, axes: Value, keepdims: int) -> Value | None:
    (axis,), sizes = axes.entries, x.sizes
    if not isinstance(count := sizes[axis], int):
        return None
    if axis != len(sizes) - 2:
        x = x.reshape(multiply(sizes[:axis]), count, multiply(sizes[axis + 1 :]))
    total = x.builder.op("MatMul", np.ones((1, count)), x)
    return total if axis == len(sizes) - 2 else total.reshape(*sizes[:axis], 1, *sizes[axis + 1 :])


@substitute("ReduceSum", "ReduceMax")
def reduce_by_halves(x: Value, axes: Value, keepdims: int, op_type: str) -> Value | None:
    """Combine the two halves of the axis until one entry is left."""
    (axis,), op = axes.entries, "Add" if op_type == "ReduceSum" else "Max"
    count, odd = x.shape[axis], list[Value]()
    if not isinstance(count, int):
        return None
    while count > 1:
        low, high, *rest = x.split(axis, [count // 2] * 2 + [1] * (count % 2))
        x, count, odd = low.apply(op, high), count // 2, odd + rest
    return functools.reduce(lambda a, b: a.apply(op, b), odd, x)


@substitute("MatMul")
def matmul_by_mul(a: Value, b: Value) -> Value | None:
    if not is_static([*a.shape, *b.shape]):
        return None
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    products = a.reshape(*a.shape, 1) * b.reshape(*b.shape[:-2], 1, *b.shape[-2:])
    return products.sum(len(batch) + 1).reshape(*batch, a.shape[-2], b.shape[-1])


@substitute("Conv")
def conv_by_matmul(x: Value, weights: Value, *bias: Value, kernel_shape: Any) -> Value:
    """Only 1×1 kernels occur."""
    (batch, channels, *plane), outputs = x.shape, weights.shape[0]
    product = weights.reshape(outputs, channels) @ x.reshape(batch, channels, math.prod(plane))
    return add([product.reshape(batch, outputs, *plane), *(b.reshape(1, -1, 1, 1) for b in bias)])


# Moving data


@substitute("Concat", "Expand", "Gather", "Reshape", "Slice", "Split", "Transpose")
def move_as_floats(x: Value, *others: Value, op_type: str, **attributes: Any) -> list[Value] | None:
    """TensorRT takes 8-bit integers only in a Cast. The lowering's own Cast then has no work."""
    if x.dtype not in BYTES:
        return None
    inputs = [each.cast(FLOAT32) if each.dtype in BYTES else each for each in (x, *others)]
    return x.builder.node(op_type, inputs, **attributes)


@substitute("Reshape")
def reshape_without_allowzero(x: Value, shape: Value, allowzero: int = 0) -> Value | None:
    """Before opset 14, Reshape reads 0 as "copy". Write -1 for the first 0, and 1 for others."""
    if not allowzero:
        return None
    entries: list[Size] = []
    first: Size = 1
    for size in shape.entries:
        if isinstance(size, Value):
            empty = (size < 1).cast(INT64)
            size, first = size + empty * (1 - 2 * first), first * (1 - empty)
        entries.append(size)
    result = x.apply("Reshape", x.builder.vector(entries))
    several = sum(isinstance(size, Value) for size in entries) > 1
    return result.apply("Expand", shape) if several else result


@substitute("Split")
def split_by_slices(x: Value, sizes: Value, axis: int) -> list[Value]:
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes.entries)])
    return [x.slice(axis, start, stop) for start, stop in bounds]


@substitute("Slice")
def slice_by_split(x: Value, starts: Value, stops: Value, axes: Value) -> Value | None:
    start, stop, axis = (each.entries[0] for each in (starts, stops, axes))
    if not is_static([start, stop, x.shape[axis]]):
        return None
    sizes = [size for size in (start, stop - start, x.shape[axis] - stop) if size != 0]
    return x.split(axis, sizes)[1 if start else 0]


@substitute("Slice")
def slice_by_gather(x: Value, starts: Value, stops: Value, axes: Value) -> Value:
    start, stop, axis = (each.entries[0] for each in (starts, stops, axes))
    return x.gather(x.builder.arange(stop - start, INT32) + number(start, INT32), axis)


@substitute("Pad")
def pad_by_concat(x: Value, pads: Value) -> Value:
    rank, widths = len(x.shape), pads.entries
    for axis in range(rank):
        shape = x.sizes
        ends = [[*shape[:axis], width, *shape[axis + 1 :]] for width in widths[axis::rank]]
        before, after = ([x.builder.zeros(end, x.dtype)] if end[axis] else [] for end in ends)
        x = x.builder.concat([*before, x, *after], axis)
    return x


@substitute("Concat")
def concat_by_pad(*parts: Value, axis: int) -> Value | None:
    sizes, rank = [part.shape[axis] for part in parts], len(parts[0].shape)
    if not is_static(sizes):
        return None

    def padded(place: int, part: Value) -> Value:
        pads = [0] * (2 * rank)
        pads[axis], pads[rank + axis] = sum(sizes[:place]), sum(sizes[place + 1 :])
        return part.apply("Pad", part.builder.vector(pads))

    return add(itertools.starmap(padded, enumerate(parts)))


@substitute("Expand")
def expand_by_mul(x: Value, shape: Value) -> Value | None:
    if not is_static(sizes := broadcast(x.shape, shape.entries)):
        return None
    for axis, (size, had) in enumerate(zip(sizes, broadcast(x.shape, (1,) * len(sizes)))):
        if size != had:
            x = x * np.ones([size if each == axis else 1 for each in range(len(sizes))])
    return x.reshape(*sizes)


@substitute("Gather")
def gather_by_gather_elements(x: Value, index: Value, axis: int) -> Value | None:
    """As (before, entries, after), with each index repeated along the other two axes."""
    if not is_static(x.shape) or not (count := elements(index.shape)):
        return None
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    spread = index.reshape(1, count, 1).expand(math.prod(before), count, math.prod(after))
    table = x.reshape(math.prod(before), x.shape[axis], math.prod(after))
    return table.apply("GatherElements", spread, axis=1).reshape(*before, *index.shape, *after)


@substitute("Gather")
def gather_by_gather_nd(x: Value, index: Value, axis: int) -> Value | None:
    if axis or not is_static(index.shape):
        return None
    return x.apply("GatherND", index.cast(INT64).reshape(*index.shape, 1))
