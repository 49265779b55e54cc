"""The forms of gather: how an image is laid out as a table, and how pixels are read from it."""

from collections.abc import Callable
from dataclasses import dataclass

from gsrewrite.emit.builder import Builder, Size, Value, multiply, stride
from gsrewrite.sampling.precision import index_type
from gsrewrite.targets import Form

Shape = tuple[Size, ...]  # (N, C, *sizes) of an image, or (N, C, P) of a read


@dataclass(frozen=True)
class Table:
    """Indices are (N, 1, P). A read is (N, C, P), or (N, 1, P, C) from rows."""

    read: Callable[[Value, Shape], Value]
    index_type: int
    starts: Value | int = 0  # (N, 1, 1): where each image begins, to be added to every index


def flat(image: Value, shape: Shape, merged: bool) -> Table:
    """Gather single elements from X as it lies in memory."""
    b, (batch, channels, *sizes) = image.builder, shape
    if batch == 1 and channels != 1:  # one index serves every channel
        table = image.reshape(channels, multiply(sizes))
        return Table(lambda i, out: table.gather(i, axis=1).reshape(*out), *_starts(b, 1, *sizes))
    # A column, since OpenCV has no tensors of rank 1 and misreads a single row in reused memory.
    table, (dtype, starts) = image.reshape(multiply(shape), 1), _starts(b, *shape)
    offsets: Value | int = 0
    if channels != 1:
        offsets = b.arange(channels, dtype, stride(dtype, *sizes)).reshape(1, channels, 1)
    return Table(lambda index, out: table.gather(index + offsets).reshape(*out), dtype, starts)


def planes(image: Value, shape: Shape, merged: bool) -> Table:
    """GatherElements along each channel's plane. X is not moved, but each index is repeated."""
    b, (batch, channels, *sizes) = image.builder, shape
    layout = (1, 1, multiply(shape)) if merged else (batch, channels, multiply(sizes))
    table = image.reshape(*layout)

    def read(index: Value, out: Shape) -> Value:
        return b.op("GatherElements", table, index if channels == 1 else index.expand(*out), axis=2)

    return Table(read, *_starts(b, batch if merged else 1, *sizes))


def rows(image: Value, shape: Shape, merged: bool) -> Table:
    """Gather whole rows from a channels-last copy of X."""
    batch, channels, *sizes = shape
    pixels = multiply(sizes)
    table = image.reshape(batch, channels, pixels).transpose(0, 2, 1)
    table = table.reshape(batch * pixels, channels)
    return Table(lambda index, _: table.gather(index), *_starts(image.builder, batch, *sizes))


FORMS: dict[Form, Callable[[Value, Shape, bool], Table]] = {
    "flat": flat,
    "planes": planes,
    "rows": rows,
}


def _starts(b: Builder, batch: Size, *sizes: Size) -> tuple[int, Value | int]:
    """The index type of a table of images of these sizes, and where each one begins."""
    dtype = index_type(b.target, batch, *sizes)
    if batch == 1:
        return dtype, 0
    return dtype, b.arange(batch, dtype, stride(dtype, *sizes)).reshape(batch, 1, 1)
