"""The forms of gather: how an image is laid out as a table, and how pixels are read from it."""

from collections.abc import Callable
from dataclasses import dataclass

from gsrewrite.builder import Size, Value
from gsrewrite.lowering.precision import index_type
from gsrewrite.targets import Form


@dataclass(frozen=True)
class Table:
    """Indices and weights are (N, 1, P). A read is (N, C, P), or (N, 1, P, C) if channels_last."""

    read: Callable[[Value, Size], Value]  # takes the index and P
    index_type: int
    starts: Value | int = 0  # (N, 1, 1): where each image begins, to be added to every index
    channels_last: bool = False


def flat(image: Value, batch: Size, channels: Size, pixels: Size) -> Table:
    """Gather single elements from X as it lies in memory."""
    b = image.builder
    if batch == 1 or channels == 1:  # one index serves every channel
        dtype, starts = _starts(image, batch, pixels)
        table, offsets = image.reshape(channels, batch * pixels), None
    else:
        dtype, starts = _starts(image, batch, channels * pixels)
        table = image.reshape(1, batch * channels * pixels)  # OpenCV has no tensors of rank 1
        offsets = b.arange(channels, dtype, pixels).reshape(1, channels, 1)

    def read(index: Value, points: Size) -> Value:
        found = table.gather(index if offsets is None else index + offsets, axis=1)
        return found.reshape(batch, channels, points)

    return Table(read, dtype, starts)


def planes(image: Value, batch: Size, channels: Size, pixels: Size) -> Table:
    """GatherElements along each channel's plane. X is not moved, but each index is repeated."""
    b = image.builder
    if channels == 1:  # one long plane: ONNX Runtime pays for each
        table = image.reshape(batch * pixels)

        def read(index: Value, points: Size) -> Value:
            found = b.op("GatherElements", table, index.reshape(batch * points), axis=0)
            return found.reshape(batch, 1, points)

        return Table(read, *_starts(image, batch, pixels))
    table = image.reshape(batch, channels, pixels)
    return Table(
        lambda index, p: b.op("GatherElements", table, index.expand(batch, channels, p), axis=2),
        index_type(b.target, pixels),
    )


def rows(image: Value, batch: Size, channels: Size, pixels: Size) -> Table:
    """Gather whole rows from a channels-last copy of X."""
    table = image.reshape(batch, channels, pixels).transpose(0, 2, 1)
    table = table.reshape(batch * pixels, channels)
    return Table(lambda index, _: table.gather(index), *_starts(image, batch, pixels), True)


FORMS: dict[Form, Callable[[Value, Size, Size, Size], Table]] = {
    "flat": flat,
    "planes": planes,
    "rows": rows,
}


def _starts(image: Value, batch: Size, step: Size) -> tuple[int, Value | int]:
    """The index type of a table of images `step` apart, and where each one begins."""
    b = image.builder
    dtype = index_type(b.target, batch, step)
    return dtype, 0 if batch == 1 else b.arange(batch, dtype, step).reshape(batch, 1, 1)
