"""What runtimes get wrong, by name, and the way around each. A target lists those that it has."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING

from gsrewrite.model.tensors import FLOAT32, FLOATS, INT32

if TYPE_CHECKING:
    from gsrewrite.emit.builder import Size, Value


class Quirk(Enum):
    REQUANTIZES = "ONNX Runtime quantizes a dequantized tensor again, and may lose its sign"
    MOVES_TRANSPOSE = "ONNX Runtime pushes a Transpose on, until a Reshape to another rank"
    FLOOR_WRAPS = "ONNX Runtime 1.6 makes the Floor of 2^31 and more negative"
    FOLLOWS_SIZES = "tract follows a dynamic size as a symbol, for minutes, or rejects it"
    MISREADS_ROW = "OpenCV has no tensors of rank 1, and misreads a single row in reused memory"
    MULTIPLIES_WHERE = "onnx2tf turns a Where that broadcasts into a product"
    DROPS_TRANSPOSE = "onnx2tf takes a final Transpose for a change of layout"
    LOSES_BATCH = "onnx2tf loses a dynamic axis that an Add broadcasts against"


def kept_in_float(x: Value) -> Value:
    if not x.builder.suffers(Quirk.REQUANTIZES):
        return x
    return x.cast(FLOAT32).at_least(x.cast(FLOAT32)).cast(x.dtype)


def as_number(size: Value, dtype: int) -> Value:
    """A dynamic size, cast for arithmetic. An Abs makes a float opaque."""
    opaque = dtype in FLOATS and size.builder.suffers(Quirk.FOLLOWS_SIZES)
    return abs(size.cast(dtype)) if opaque else size.cast(dtype)


def as_factor(size: Value, dtype: int) -> Value:
    """A dynamic size, cast to multiply indices by. The way through int32 makes it opaque."""
    return (size.cast(INT32) if size.builder.suffers(Quirk.FOLLOWS_SIZES) else size).cast(dtype)


def floorable(position: Value, bound: Size) -> Value:
    """A position whose Floor is right, given that none beyond `bound` matters."""
    return position.at_most(bound) if position.builder.suffers(Quirk.FLOOR_WRAPS) else position


def as_table(x: Value, length: Size) -> Value:
    """All of x along the first axis."""
    column = x.builder.suffers(Quirk.MISREADS_ROW)
    return x.reshape(length, 1) if column else x.reshape(length)


def swapped(x: Value, images: Size, rows: Size, columns: Size) -> Value:
    """(images, rows, columns) with its last two axes swapped. Reshape the result to rank 3."""
    if x.builder.suffers(Quirk.MOVES_TRANSPOSE):
        return x.reshape(images, 1, rows, columns).transpose(0, 3, 1, 2)
    return x.reshape(images, rows, columns).transpose(0, 2, 1)


def channels_last(x: Value, images: Size, channels: Size, sizes: list[Size], points: Size) -> Value:
    """(images, channels, *sizes) as (images, *sizes, channels), for the model's next node."""
    if not x.builder.suffers(Quirk.DROPS_TRANSPOSE):
        return x.transpose(0, *range(2, len(sizes) + 2), 1)
    return x.reshape(images, channels, points).transpose(0, 2, 1).reshape(images, *sizes, channels)


def outer_sum(column: Value, row: Value, rows: Size, columns: Size) -> Value:
    return (
        column.expand(rows, columns) if row.builder.suffers(Quirk.LOSES_BATCH) else column
    ) + row
