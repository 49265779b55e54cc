"""What runtimes get wrong, by name, and the way around each. A target lists those that it has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from typing import TYPE_CHECKING

from gsrewrite.model.tensors import FLOAT32, INT32, INT64

if TYPE_CHECKING:
    from gsrewrite.emit.value import Operand, Size, Value


class Quirk(Enum):
    DEMOTES = "it may compute float32 nodes in float16"
    REQUANTIZES = "ONNX Runtime quantizes a dequantized tensor again, and may lose its sign"
    FLOOR_WRAPS = "ONNX Runtime 1.6 makes the Floor of 2^31 and more negative"
    FOLLOWS_SIZES = "tract follows a dynamic size as a symbol, for minutes, or rejects it"
    DOUBTS_SHAPES = "tract and onnx2tf lose track of a shape that is put together at run time"
    MISREADS_ROW = "OpenCV has no tensors of rank 1, and misreads a single row in reused memory"
    MULTIPLIES_WHERE = "onnx2tf turns a Where that broadcasts into a product, which keeps NaN"
    LOSES_BATCH = "onnx2tf loses a dynamic axis that an Add broadcasts against"
    OVERWRITES_UPLOADS = "onnxruntime-web copies a size to the GPU over a buffer still in use"
    CONFUSES_WHERE = "onnxruntime-web has one shader for Wheres of equal ranks, broadcast or not"
    FIXES_SIZES = "an NPU's compiler takes no size from an input"
    FOUR_AXES = "ncnn and NPUs transpose tensors of at most four axes"
    MERGES_GATHERS = "RKNN takes two Gathers on one table for the same, whatever their indices"


def kept_in_float(x: Value) -> Value:
    """A node that changes nothing, and reads x once, so that what wrote x keeps its int8 kernel."""
    if not x.builder.suffers(Quirk.REQUANTIZES):
        return x
    return x.cast(FLOAT32).at_least(-math.inf).cast(x.dtype)


def restated(x: Value, shape: Sequence[object]) -> Value:
    """Say again which sizes are fixed. A wrong one then fails, though a -1 follows."""
    sizes = [size if isinstance(size, int) else 0 for size in shape]  # 0 copies an open one
    if not (x.builder.suffers(Quirk.DOUBTS_SHAPES) and any(sizes) and not all(sizes)):
        return x
    return x.apply("Reshape", x.builder.vector(sizes))


def as_number(size: Value, dtype: int) -> Value:
    """A dynamic size as a float. An Abs makes it opaque."""
    number = _on_device(size).cast(dtype)
    return abs(number) if size.builder.suffers(Quirk.FOLLOWS_SIZES) else number


def as_factor(size: Value, dtype: int) -> Value:
    """A dynamic size, to compute indices with. The way through int32 makes it opaque."""
    size = _on_device(size)
    return (size.cast(INT32) if size.builder.suffers(Quirk.FOLLOWS_SIZES) else size).cast(dtype)


def _on_device(size: Value) -> Value:
    """A Range of one number is written by a kernel, and so needs no copy."""
    b = size.builder
    if size.dtype != INT64 or not (b.suffers(Quirk.OVERWRITES_UPLOADS) and size.has("Range")):
        return size
    start, stop = (each.gather(b.constant(0, INT64)).cast(INT32) for each in (size, size + 1))
    numbers = b.op("Range", start, stop, 1)  # which tract takes to be of any length
    return numbers.gather(b.constant([0], INT32)) if b.suffers(Quirk.FOLLOWS_SIZES) else numbers


def columns(x: Value, count: int, wanted: Sequence[int], deep: bool) -> list[Value]:
    """Some parts of axis 1, of integers.

    Unlike a Split, a Gather stays on the device, and is not pushed up a `deep` dynamic graph.
    """
    b = x.builder
    if deep and b.suffers(Quirk.FOLLOWS_SIZES):
        return [x.gather(b.constant([[place]], INT32), axis=1) for place in wanted]
    if len(wanted) < count and b.suffers(Quirk.OVERWRITES_UPLOADS):
        return [x.gather(b.constant([place], INT32), axis=1) for place in wanted]
    parts = x.split(1, [1] * count)
    return [parts[place] for place in wanted]


def floorable(position: Value, bound: Operand) -> Value:
    """A position whose Floor is right, given that none beyond `bound` matters."""
    wraps = position.builder.suffers(Quirk.FLOOR_WRAPS) and not position.has("Round")
    return position.at_most(bound) if wraps else position


def select(condition: Value, *branches: Value) -> Value:
    """A Where. One whose inputs differ in rank cannot be taken for one that does not broadcast."""
    b, dtype = condition.builder, branches[0].dtype
    if b.suffers(Quirk.CONFUSES_WHERE):
        short = [x.array is not None and x.array.shape[:1] in ((), (1,)) for x in branches]
        if not any(short):
            zero = b.constant(0, dtype)
            return select(condition, branches[0], zero) + select(condition, zero, branches[1])
        branches = tuple(
            x.reshape(*x.array.shape[1:]) if is_short and x.array is not None else x
            for x, is_short in zip(branches, short)
        )
    return b.node("Where", [condition, *branches], dtype)[0]


def else_branch(condition: Value, otherwise: Operand, dtype: int) -> Value:
    """One as large as the condition keeps a Where from broadcasting. It holds no NaN itself."""
    b = condition.builder
    if not b.suffers(Quirk.MULTIPLIES_WHERE):
        return b.values([otherwise], dtype)[0]
    if otherwise == 0:
        return condition.cast(dtype)
    return select(condition, *b.values([0, otherwise], dtype))


def zero_unless(x: Value, coverage: Value, shape: list[Size]) -> Value:
    """x where the coverage is above 0. `shape` has the axis that the coverage lacks, and 1s."""
    b = x.builder
    if not b.suffers(Quirk.MULTIPLIES_WHERE) or all(size == 1 for size in shape):
        return x.where(coverage > 0)
    # An Expand of the coverage would be stored as a tensor of ones, as large as x.
    count = next(size for size in shape if size != 1)
    if isinstance(count, int):
        return x.where(coverage > b.constant([0] * count, coverage.dtype).reshape(*shape))
    return x.where(coverage > (b.arange(count, coverage.dtype) * 0).reshape(*shape))


def outer_sum(column: Value, row: Value, rows: Size, columns: Size) -> Value:
    dynamic = row.builder.suffers(Quirk.LOSES_BATCH) and not isinstance(rows, int)
    return (column.expand(rows, columns) if dynamic else column) + row


def gather_rows(table: Value, length: Size, width: Size, index: Value, *shape: Size) -> Value:
    """Rows of a table (length, width), in this shape. Tables that may be one are made to differ."""
    b, copies, extra_axes = table.builder, 0, 0
    if b.suffers(Quirk.MERGES_GATHERS):
        key = tuple(size if isinstance(size, int) else None for size in (length, width))
        copies, extra_axes = divmod(b.gathers[key], 3)
        b.gathers[key] += 1
    if copies:  # the ranks are used up, so make it longer
        longer = b.constant(0, table.dtype).expand(copies, width)
        table, length = b.concat([table.reshape(length, width), longer], 0), length + copies
    column = width != 1 or b.suffers(Quirk.MISREADS_ROW)
    table = table.reshape(length, *[width] * column, *[1] * extra_axes)
    index = index.reshape(-1) if extra_axes else index  # Qualcomm's Gather ends at rank 4
    return table.gather(index).reshape(*shape)
