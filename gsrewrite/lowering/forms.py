"""The forms of gather: how an image is laid out as a table, and how pixels are read from it."""

from collections.abc import Callable
from dataclasses import dataclass

from gsrewrite.builder import Size, Value
from gsrewrite.lowering.precision import index_type
from gsrewrite.targets import Form

Shape = tuple[Size, Size, Size]  # (N, C, pixels) of an image, or (N, C, P) of a read


@dataclass(frozen=True)
class Table:
    """Indices are (N, 1, P). A read is (N, C, P), or (N, 1, P, C) from rows."""

    read: Callable[[Value, Shape], Value]
    index_type: int
    starts: Value | int = 0  # (N, 1, 1): where each image begins, to be added to every index


def flat(image: Value, shape: Shape, merged: bool) -> Table:
    """Gather single elements from X as it lies in memory."""
    b, (batch, channels, pixels) = image.builder, shape
    dtype, starts = _starts(image, batch, pixels if batch == 1 else channels * pixels)
    if batch == 1 and channels != 1:  # one index serves every channel
        table = image.reshape(channels, pixels)
        return Table(lambda index, out: table.gather(index, axis=1).reshape(*out), dtype)
    # A column, since OpenCV has no tensors of rank 1 and misreads a single row in reused memory.
    table = image.reshape(batch * channels * pixels, 1)
    offsets = 0 if channels == 1 else b.arange(channels, dtype, pixels).reshape(1, channels, 1)
    return Table(lambda index, out: table.gather(index + offsets).reshape(*out), dtype, starts)


def planes(image: Value, shape: Shape, merged: bool) -> Table:
    """GatherElements along each channel's plane. X is not moved, but each index is repeated."""
    b, (batch, channels, pixels) = image.builder, shape
    table = image.reshape(1, 1, batch * pixels) if merged else image.reshape(*shape)

    def read(index: Value, out: Shape) -> Value:
        return b.op("GatherElements", table, index if channels == 1 else index.expand(*out), axis=2)

    return Table(read, *_starts(image, batch if merged else 1, pixels))


def rows(image: Value, shape: Shape, merged: bool) -> Table:
    """Gather whole rows from a channels-last copy of X."""
    batch, channels, pixels = shape
    table = image.reshape(*shape).transpose(0, 2, 1).reshape(batch * pixels, channels)
    return Table(lambda index, _: table.gather(index), *_starts(image, batch, pixels))


FORMS: dict[Form, Callable[[Value, Shape, bool], Table]] = {
    "flat": flat,
    "planes": planes,
    "rows": rows,
}


def _starts(image: Value, batch: Size, step: Size) -> tuple[int, Value | int]:
    """The index type of a table of images `step` apart, and where each one begins."""
    b = image.builder
    dtype = index_type(b.target, batch, step)
    return dtype, 0 if batch == 1 else b.arange(batch, dtype, step).reshape(batch, 1, 1)
