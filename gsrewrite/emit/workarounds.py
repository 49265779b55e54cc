"""One rule for each runtime bug, and for each kernel that is slower than an equal spelling.

A target's file lists the rules that it needs by their function's name. A rule takes the inputs and
attributes of a new node, and gives its outputs, or None to leave the node as it is. The decorator
names the runtimes and versions, and the docstring gives the symptom: once they are fixed, the
rule can go.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gsrewrite.emit import ranks
from gsrewrite.emit.graph import LARGEST_INLINED, Builder, Size, Value, multiply, static_product
from gsrewrite.emit.semantics import broadcast, is_static
from gsrewrite.emit.substitutes import (
    R,
    Rule,
    expand_by_mul,
    reduce_by_halves,
    split_by_slices,
    sum_by_matmul,
)
from gsrewrite.errors import Refusal
from gsrewrite.model.tensors import BYTES, FLOAT32, FLOATS, INT32, INT64, Array, Tensor
from gsrewrite.model.walk import reachable


@dataclass(frozen=True)
class Workaround:
    op_types: tuple[str, ...]
    runtimes: str
    rule: Rule
    optional: bool = False  # it is left out if the target lacks what it needs
    whole_scope: bool = False  # it sees the new nodes of all regions of a scope together
    innermost: bool = False  # no other rule's nodes come between its own and the node

    @property
    def symptom(self) -> str:
        return (self.rule.__doc__ or "").splitlines()[0]


WORKAROUNDS: dict[str, Workaround] = {}
# For each graph and each shape of a table, the Gathers that read one, with their numbers.
_GATHERS: WeakKeyDictionary[Builder, dict[Hashable, dict[Hashable, int]]] = WeakKeyDictionary()


def workaround(op_types: str, runtimes: str, **options: bool) -> Callable[[R], R]:
    def register(rule: R) -> R:
        WORKAROUNDS[rule.__name__] = Workaround(tuple(op_types.split()), runtimes, rule, **options)
        return rule

    return register


def _has_unreliable_shapes(b: Builder) -> bool:
    return any(
        node.attrs["tensor"].onnx_shape_unreliable for node in b.graph.nodes if node.op == "Input"
    )


# ONNX Runtime


@workaround("Input", "ONNX Runtime 1.19 to 1.32, with any execution provider", innermost=True)
def keep_dequantized_in_float(
    b: Builder, tensor: Tensor, holds_pixels: bool | None
) -> Value | None:
    """It moves a DequantizeLinear past a Reshape by quantizing again, and may lose the sign.

    A Max that changes nothing stops that. It reads x once, so x's writer keeps its int8 kernel.
    """
    if tensor.quantization_scale is None or tensor.dtype not in FLOATS or holds_pixels is None:
        return None
    (x,) = b.node("Input", [], tensor=tensor, holds_pixels=holds_pixels)
    return x.cast(FLOAT32).at_least(-math.inf).cast(x.dtype)


@workaround("Shape", "ONNX Runtime 1.19 to 1.32, with any execution provider")
def measure_by_size(x: Value) -> Value | None:
    """It folds a Shape into the sizes that onnx infers, even where its own kernel gives others.

    It does not fold a Size, so each axis is measured by counting one line along it.
    """
    source = x.producer
    if source is None or source.op != "Input" or not source.attrs["tensor"].onnx_shape_unreliable:
        return None

    def count(axis: int) -> Value:
        line = x
        for other in range(len(x.shape)):
            line = line if other == axis else line.slice(other, 0, 1)
        return line.apply("Size").reshape(1)

    counts = x.builder.concat([count(axis) for axis in range(len(x.shape))], 0)
    return counts + x.apply("Shape") * (1 - counts.at_most(1))  # an empty tensor has no line


@workaround("Gather", "ONNX Runtime 1.32 on the CPU", optional=True)
def gather_elements(table: Value, index: Value, axis: int) -> Value | None:
    """Its Gather makes a call for each row, so GatherElements reads single elements faster."""
    if not table.holds_pixels or any(size != 1 for size in table.shape[axis + 1 :]):
        return None
    before, shape = [table.size(each) for each in range(axis)], index.sizes
    rows, count = multiply(before), multiply(shape)
    spread = index.reshape(1, count) if rows == 1 else index.reshape(1, count).expand(rows, count)
    found = table.reshape(rows, table.size(axis)).apply("GatherElements", spread, axis=1)
    return found.reshape(*before, *shape, *table.shape[axis + 1 :])


@workaround("Transpose", "ONNX Runtime 1.32 on the CPU", optional=True)
def transpose_in_two_steps(x: Value, perm: tuple[int, ...]) -> Value | None:
    """Its Transpose is ten times slower if it changes the last axis and reorders others too."""
    large = not 0 < static_product(*x.shape) < 2**15
    return ranks.transposed_in_two_steps(x, perm) if large and is_static(x.shape[1:]) else None


@workaround("Mul", "ONNX Runtime 1.32 on the CPU", optional=True)
def repeat_by_matmul(rows: Value, weights: Value) -> Value | None:
    """It broadcasts slowly along a short last axis, so a MatMul by ones repeats the weights."""
    width = rows.shape[-1] if rows.holds_pixels and rows.dtype in FLOATS else None
    if not isinstance(width, int) or not 1 < width <= 64 or weights.shape != (*rows.shape[:-1], 1):
        return None
    return rows * (weights @ np.ones((1, width)))


@workaround("ReduceSum", "ONNX Runtime 1.32 on the CPU", optional=True)
def sum_as_matmul(x: Value, axes: Value, keepdims: int) -> Value | None:
    """Its MatMul by a row of ones is faster than its ReduceSum."""
    return sum_by_matmul(x, axes, keepdims)


@workaround("ReduceSum", "OpenCV 4.14, tract 0.23, onnxruntime-web 1.31, NNAPI", optional=True)
def sum_as_adds(x: Value, axes: Value, keepdims: int) -> Value | None:
    """Their ReduceSum over an outer axis is several times slower than Adds, or runs on the CPU."""
    return reduce_by_halves(x, axes, keepdims, "ReduceSum")


# WebGPU


@workaround("Arange SizeToNumber", "onnxruntime-web 1.31", optional=True)
def sizes_without_upload(x: Value, op_type: str, to: int) -> Value | None:
    """It copies a size to the GPU over a buffer that is still in use.

    An int32 Range is written by a kernel, so a Range of one number needs no copy.
    """
    b = x.builder
    if x.array is not None:
        return None

    def scalar(size: Value) -> Value:
        return size.gather(b.constant(0, INT64)).cast(INT32)

    if op_type == "Arange":
        return b.op("Range", 0, scalar(x), 1).cast(to)
    start, stop = scalar(x), scalar(x + 1)
    first = b.op("Range", start, stop, 1).gather(b.constant([0], INT32))  # which has a known shape
    return first.apply("SizeToNumber", to=to)


@workaround("IndexToNumber", "onnxruntime-web 1.31", optional=True)
def index_without_upload(index: Value, size: Value, to: int) -> Value | None:
    """It casts int64 on the CPU, and copies the result over a buffer that is still in use."""
    if index.array is not None or index.dtype != INT64:
        return None
    return index.builder.arange(size.entries[0], to).gather(index)


@workaround("Split", "onnxruntime-web 1.31", optional=True)
def integer_split_as_slices(x: Value, sizes: Value, axis: int) -> list[Value] | None:
    """It splits integers on the CPU, and uploads a later part over a buffer that is in use."""
    return None if x.dtype in FLOATS else split_by_slices(x, sizes, axis)


@workaround("Transpose", "onnxruntime-web 1.31, onnxruntime-ep-webgpu 0.4", optional=True)
def keep_transpose_in_place(x: Value, perm: tuple[int, ...]) -> Value | None:
    """It moves a Transpose past a Where, and then transposes the condition on the CPU."""
    if len(perm) != 3 or is_static(x.shape) or not x.operands("Gather"):
        return None
    higher = x.reshape(1, *x.sizes).transpose(0, *(axis + 1 for axis in perm))
    return higher.reshape(*(x.size(axis) for axis in perm))


@workaround("Where", "onnxruntime-web 1.31")
def where_with_a_scalar(condition: Value, x: Value, otherwise: Value) -> Value | None:
    """A page has one shader for all Wheres of equal ranks, whether or not they broadcast.

    Unequal ranks are not enough: the optimizer raises all but a scalar's when it moves a Transpose.
    """
    if not x.shape or not otherwise.shape:
        return None
    return condition.apply("Where", x, 0) + condition.apply("Where", 0, otherwise)


# OpenVINO


@workaround("Add Sub Mul Div Max Min Greater", "OpenVINO 2026.5")
def constants_exact_in_float16(x: Value, c: Value, op_type: str) -> Value | None:
    """`ov.save_model` and `ovc` store constants in float16, which would move the positions.

    So a constant becomes the sum of two that float16 holds. Neither is the second operand of an
    Add that follows another, as `ovc` would merge those.
    """
    swapped = x.array is not None
    x, c = (c, x) if swapped else (x, c)
    if x.holds_pixels or x.array is not None or c.array is None or c.dtype != FLOAT32:
        return None
    exactly = x.builder.decides_ties or op_type in ("Max", "Min", "Greater")
    if op_type == "Div" and not swapped and not exactly:  # as `ovc` would make it a Mul
        return x * (1 / c.array)
    if (parts := _float16_parts(c.array)) is None:
        return None
    high, low = (c.builder.constant(part, FLOAT32) for part in parts)
    match op_type, swapped, exactly:
        case "Mul", _, False:
            return x * high + x * low
        case "Add", _, False:
            return high - (-low - x)
        case "Sub", False, False:
            return -high - (low - x)
    # Summed at run time, from zeros that cannot be folded, it leaves the node's rounding as it was.
    whole = high - (-low - (x > math.inf).cast(FLOAT32))
    return whole.apply(op_type, x) if swapped else x.apply(op_type, whole)


def _float16_parts(array: Array) -> tuple[Array, Array] | None:
    """None if it is exact in float16, or so far out of range that OpenVINO keeps its type."""
    with np.errstate(over="ignore", invalid="ignore"):
        high = array.astype(np.float16).astype(array.dtype)
        low = array - high
    return (high, low) if np.isfinite(low).all() and low.any() and high.any() else None


# OpenCV


@workaround("Input", "OpenCV 4.14")
def fold_constant_pixels(b: Builder, tensor: Tensor, holds_pixels: bool | None) -> Value | None:
    """It rejects most nodes whose inputs are all constant, so a constant image is folded too."""
    return b.inlined(tensor, LARGEST_INLINED) if holds_pixels else None


@workaround("AlsoRead", "OpenCV 4.14")
def read_every_input(x: Value, unneeded: Value) -> Value:
    """It rejects a model with an input that nothing reads."""
    return x if unneeded.array is not None else x + unneeded.cast(x.dtype).reshape(*x.sizes) * 0


@workaround("Select", "OpenCV 4.14")
def no_constant_mask(x: Value, condition: Value) -> Value | None:
    """It reads no boolean constant, so the condition is compared with zeros made from x."""
    if condition.array is None or x.dtype not in FLOATS:
        return None
    return (condition > (x > math.inf).cast(condition.dtype)).apply("Where", x, 0)


@workaround("Concat", "OpenCV 4.14", whole_scope=True)
def unshared_concat_constants(*parts: Value, axis: int) -> Value | None:
    """It rejects a constant that two Concats read, or one Concat twice."""
    b, others = parts[0].builder, str([x.tensor.name for x in parts if x.array is None])
    if parts[0].dtype == INT64:  # a shape, which it works out by itself
        return None
    own = (
        x if x.array is None else b.constant(x.array, x.dtype, owner=f"{others}{place}")
        for place, x in enumerate(parts)
    )
    return b.concat(list(own), axis)


@workaround("Expand", "OpenCV 4.14")
def expand_as_mul(x: Value, shape: Value) -> Value | None:
    """Its Expand fails on some shapes that end in 1."""
    return expand_by_mul(x, shape) if x.shape[-1:] == shape.entries[-1:] == (1,) else None


@workaround("Gather", "OpenCV 4.14")
def gather_from_column(table: Value, index: Value, axis: int) -> Value | None:
    """It has no tensors of rank 1, and misreads a single row in memory that it has reused."""
    is_image = table.holds_pixels or (table.array is not None and table.dtype in FLOATS)
    if len(table.shape) > 1 or not is_image:
        return None
    column = table.reshape(table.size(0), 1)
    if table.shape == (1,):  # it takes a single entry for a scalar
        column = column * np.ones((2, 1))
    return column.gather(index).reshape(*index.sizes)


# TensorRT


@workaround("Input", "TensorRT-RTX 1.5 to 1.7")
def cast_bytes_first(b: Builder, tensor: Tensor, holds_pixels: bool | None) -> Value | None:
    """It takes 8-bit integers only in a Cast.

    An image that may be large is not cast, since its copy would take four times its memory.
    """
    small = 0 < static_product(*tensor.shape or [None]) < 2**28
    if tensor.dtype not in BYTES or not holds_pixels or not small:
        return None
    return b.node("Input", [], tensor=tensor, holds_pixels=holds_pixels)[0].cast(FLOAT32)


# tract, onnx2tf, MNN and IREE


@workaround("SizeToNumber", "tract 0.23")
def opaque_sizes(size: Value, to: int) -> Value:
    """It follows a dynamic size through all arithmetic as a symbol, for minutes, or rejects it."""
    return abs(size.cast(to)) if to in FLOATS else size.cast(INT32).cast(to)


@workaround("SameSize", "tract 0.23")
def size_from_coordinates(size: Value, other: Value) -> Value:
    """It rejects a Reshape of the coordinates by a size that was read from the image."""
    return other


@workaround("Split", "tract 0.23, onnx2tf 2.6", optional=True)
def dynamic_split_as_slices(x: Value, sizes: Value, axis: int) -> list[Value] | None:
    """They reject a Split into sizes that are known only at run time."""
    return split_by_slices(x, sizes, axis) if sizes.array is None else None


@workaround("Input Reshape", "tract 0.23, onnx2tf 2.6, IREE 3.14")
def restate_static_sizes(*inputs: Any, op_type: str, **attributes: Any) -> Any:
    """They lose track of a shape that is put together at run time.

    So a single dynamic size becomes -1. Otherwise a second Reshape says which sizes are static.
    Without it, onnx2tf drops a later Reshape to the same rank as idle.
    IREE misreads a -1 that both merges dynamic axes and makes new ones, so that takes two steps.
    """
    if op_type == "Input":
        if attributes["holds_pixels"] is None or attributes["tensor"].onnx_shape_unreliable:
            return None
        return _restated(inputs[0].node("Input", [], **attributes)[0])
    x, shape = inputs[0], inputs[1].entries
    if is_static(shape) or _has_unreliable_shapes(x.builder):  # a -1 would carry onnx's guess on
        return None
    if sum(isinstance(size, Value) for size in shape) > 1:
        return _restated(x.apply("Reshape", inputs[1], **attributes), shape)
    wanted = tuple(-1 if isinstance(size, Value) else size for size in shape)
    if sum(not isinstance(size, int) for size in x.shape) > 1:
        flat = (-1, x.shape[-1]) if isinstance(x.shape[-1], int) else (-1,)
        x = x if flat == wanted else x.reshape(*flat)
    return x.reshape(*wanted)


def _restated(x: Value, shape: tuple[Size, ...] = ()) -> Value:
    """A wrong static size then fails here, though a -1 follows."""
    sizes = [size if isinstance(size, int) else 0 for size in shape or x.shape]  # 0 copies a size
    return x.reshape(*sizes) if any(sizes) and not all(sizes) else x


@workaround("Where", "onnx2tf 2.6, MNN 3.6")
def where_without_broadcast(condition: Value, x: Value, otherwise: Value) -> Value | None:
    """onnx2tf turns such a Where into a product, which keeps NaN. MNN broadcasts only scalars."""
    b = x.builder
    if otherwise.shape == x.shape:
        return None
    # An Expand of the condition would be stored as a tensor of ones, as large as x.
    for axis, (size, had) in enumerate(zip(x.shape, condition.shape)):
        if had == 1 != size:
            along = [x.size(axis) if each == axis else 1 for each in range(len(x.shape))]
            left, right = condition.operands("Greater") or [condition.cast(x.dtype)] * 2
            zeros = (b.arange(x.size(axis), left.dtype) * 0).reshape(*along)
            condition = left > (zeros if right is left else zeros + right)
    return condition.apply("Where", x, condition.cast(x.dtype) + otherwise)


@workaround("MatMul", "MNN 3.6")
def expand_grouped_matrices(left: Value, right: Value) -> Value | None:
    """After a run with a batch of 1, it no longer broadcasts one matrix per group to the batch."""
    grouped = len(left.shape) == 4 and left.shape[0] == 1 != left.shape[1]
    if not grouped or is_static(right.shape[:1]):
        return None
    return left.expand(right.size(0), *left.sizes[1:]) @ right


@workaround("Add", "onnx2tf 2.6")
def expand_dynamic_column(column: Value, row: Value) -> Value | None:
    """It loses a dynamic axis where both operands broadcast, as when a column meets a row."""
    shapes = column.shape, row.shape
    if len(column.shape) != len(row.shape) or broadcast(*shapes) in shapes:
        return None
    spreads_dynamic = any(1 in pair and not is_static(pair) for pair in zip(*shapes))
    if not spreads_dynamic or (row.array is not None and len(row.shape) > 2):
        return None
    return _expanded_to(column, row) + row


def _expanded_to(x: Value, other: Value) -> Value:
    return x.expand(*((other if had == 1 else x).size(axis) for axis, had in enumerate(x.shape)))


@workaround("Add Sub Mul Div Max Min", "onnx2tf 2.6")
def no_transposed_shapes(a: Value, b: Value, op_type: str) -> Value | None:
    """It transposes an operand whose shape is the other's in NHWC order, or the reverse."""
    if not len(a.shape) == len(b.shape) == 4 or a.shape == b.shape:
        return None
    n, c, h, w = b.shape
    mistaken = a.shape in ((n, h, w, c), (n, w, c, h))
    return a.builder.op(op_type, _expanded_to(a, b), b) if mistaken else None


@workaround("Add Sub Mul Div Max Min", "onnx2tf 2.6")
def no_ambiguous_constant(a: Value, b: Value, op_type: str) -> Value | None:
    """It moves a constant's axes between NCHW and NHWC, if that fits the other operand too."""
    constant, x = (a, b) if b.array is None else (b, a)
    if constant.array is None or len(constant.shape) not in (3, 4) or len(x.shape) != 4:
        return None
    n, c, h, w = (1, *constant.shape)[-4:]
    shape = broadcast(x.shape, constant.shape)
    if shape == x.shape:
        mistaken = (n, h, w) == (1, 1, 1) and c == x.shape[3] != 1
    else:
        turned = (n, h, w, c), (n, w, c, h)
        mistaken = any(all(k in (1, size) for k, size in zip(each, x.shape)) for each in turned)
    if not mistaken or not is_static(shape):
        return None
    full = x.builder.constant(np.broadcast_to(constant.array, shape), constant.dtype)
    return x.builder.op(op_type, *((full, x) if constant is a else (x, full)))


@workaround("Reshape", "onnx2tf 2.6")
def slice_at_another_rank(x: Value, shape: Value, **attributes: Any) -> Value | None:
    """It joins sibling Slices, and cuts the wrong axis if their Reshapes move axes of size 1."""
    sliced = x.dtype in FLOATS and x.operands("Slice")  # slices of indices are not reshaped alike
    if not sliced or not is_static(sliced[0].shape) or Counter(shape.entries) != Counter(x.shape):
        return None
    source, (start, stop, axis) = sliced[0], (each.entries[0] for each in sliced[1:])
    outer, inner = math.prod(source.shape[:axis]), math.prod(source.shape[axis + 1 :])
    flat = source.reshape(outer, source.shape[axis] * inner, *[1] * (len(x.shape) == 2))
    return flat.slice(1, start * inner, stop * inner).reshape(*shape.entries)


# NPUs


@workaround("SizeToNumber", "RKNN-Toolkit2 2.5, QNN 2.51, ncnn, Core ML, NNAPI")
def no_sizes_from_inputs(size: Value, to: int) -> None:
    """Their compilers take no size from a tensor."""
    raise Refusal("its sizes are known only at run time; export with static shapes")


@workaround("Transpose", "RKNN-Toolkit2 2.5, QNN 2.51, ncnn")
def transpose_four_axes(x: Value, perm: tuple[int, ...]) -> Value | None:
    """They transpose tensors of at most four axes."""
    return ranks.transposed(x, perm) if len(perm) > 4 else None


@workaround("Reshape", "RKNN-Toolkit2 2.5", optional=True)
def split_axes_before_transpose(x: Value, shape: Value, **attributes: Any) -> Value | None:
    """A Transpose stays on its NPU only at rank 4, so a Reshape to that rank comes first."""
    if x.producer is None or x.producer.op != "Transpose" or not is_static(shape.entries):
        return None
    return ranks.transposed_into(x, shape.entries) if len(shape.entries) == 4 else None


@workaround("Reshape", "QNN 2.51")
def keep_reshape_out_of_matmul(x: Value, shape: Value, **attributes: Any) -> Value | None:
    """It computes one entry of a product that is reshaped to (1, 1, 1, H, 1), or crashes.

    A Max that changes nothing stops that.
    """
    is_column = shape.entries == (1, 1, 1, multiply(x.shape), 1)
    return x.at_least(x).reshape(*shape.entries) if is_column and x.operands("MatMul") else None


@workaround("MatMul", "ncnn 1.0.20261020")
def matmul_of_equal_ranks(left: Value, right: Value) -> Value | None:
    """Its pnnx takes a constant row for a vector, so that the product loses an axis."""
    missing = len(right.shape) - len(left.shape)
    return left.reshape(*[1] * missing, *left.shape) @ right if missing > 0 else None


@workaround("GridSample MatMul Mul", "ncnn 1.0.20261020")
def no_constant_batch(a: Value, b: Value, op_type: str, **attributes: Any) -> Value | None:
    """It takes a constant's batch axis for channels, so a zero from the other operand is added.

    A Reshape then gives the sum a batch axis that it knows.
    """
    pair = [a, b]
    for place, (x, other) in enumerate(((a, b), (b, a))):
        if len(x.shape) > 3 and x.shape[0] != 1 and _is_constant(x) and not _is_constant(other):
            zero = other.reshape(1, multiply(other.shape)).slice(1, 0, 1) * 0
            pair[place] = (x.reshape(1, multiply(x.shape)) + zero).reshape(*x.shape)
            return a.builder.op(op_type, *pair, **attributes)
    return None


@workaround("MatMul", "RKNN-Toolkit2 2.5, ncnn 1.0.20261020")
def outer_product_as_mul(left: Value, right: Value) -> Value | None:
    """RKNN loses a Mul or an Add that follows a MatMul over one entry, and ncnn may crash."""
    return left * right if left.shape[-1] == 1 else None


@workaround("Mul", "RKNN-Toolkit2 2.5", optional=True)
def keep_mul_out_of_matmul(x: Value, factor: Value) -> Value | None:
    """It folds a constant factor into a MatMul's constant operand, even one that varies by row.

    A Max that changes nothing stops that. A square operand gets one even if it is not known to be
    constant, because the shapes then fit, and the wrong result comes with no error.
    """
    operands = (x.operands("Reshape") or [x])[0].operands("MatMul")
    if not operands or not factor.shape:
        return None
    rows, inner = operands[0].shape[-2:]
    if rows == 1 or (rows != inner and not any(map(_is_constant, operands))):
        return None
    return x.at_least(x) * factor


def _is_constant(x: Value) -> bool:
    sources = reachable([x], lambda y: y.builder.inputs_of(y.producer) if y.producer else [])
    inputs = (y.producer for y in sources if y.producer and y.producer.op == "Input")
    return all(node.attrs["tensor"].is_constant for node in inputs)


@workaround("Gather", "RKNN-Toolkit2 2.5", whole_scope=True)
def distinct_gather_tables(table: Value, index: Value, axis: int) -> Value | None:
    """It takes two Gathers on one table for the same, whatever their indices.

    So no two tables keep one shape: they get axes of size 1, up to QNN's four, and then more rows.
    Those axes come first where the sizes are static, since RKNN itself appends some.
    """
    b, rank = table.builder, len(table.shape)
    if index.array is not None:
        return None
    kind = tuple(size if isinstance(size, int) else None for size in table.shape)
    rivals = _GATHERS.setdefault(b, {}).setdefault(kind, {})
    if not (place := rivals.setdefault((table.tensor.name, index.tensor.name), len(rivals))):
        return None
    rows, ones = divmod(place, max(min(b.max_rank or 4, 4) + 1 - rank, 1))
    if rows:
        shape = [rows if each == axis else table.size(each) for each in range(rank)]
        table = b.concat([table, b.zeros(shape, table.dtype)], axis)
    if not ones:
        return table.gather(index, axis)
    shape = [*table.shape[:axis], *index.shape, *table.shape[axis + 1 :]]
    if is_static([*shape, *table.shape]):
        # With a -1 this Reshape stays apart from the last, which ONNX Runtime merges slowly.
        taller = table.reshape(*[1] * ones, -1, *table.shape[1:])
        return taller.gather(index.reshape(multiply(index.shape)), axis + ones).reshape(*shape)
    taller = table.reshape(*[0] * rank, *[1] * ones)  # a 0 copies a size
    return taller.gather(index, axis).reshape(*[0] * len(shape))
