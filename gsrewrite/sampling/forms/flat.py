"""Gather single elements from X as it lies in memory."""

from collections.abc import Sequence

from gsrewrite.emit import quirks
from gsrewrite.emit.builder import Builder, Value, multiply, stride
from gsrewrite.sampling import Lowered, Workload
from gsrewrite.sampling.forms.gathering import Layout, Shape, Table, gather, starts
from gsrewrite.sampling.taps import Axis, Mode

cost = 3


def applies(b: Builder, work: Workload, taps: int) -> bool:
    return True


def build(image: Value, work: Workload, axes: Sequence[Axis], mode: Mode, dtype: int) -> Lowered:
    return gather(Layout("flat Gather", _table), image, work, axes, mode, dtype)


def _table(image: Value, shape: Shape, merged: bool) -> Table:
    b, (batch, channels, *sizes) = image.builder, shape
    if batch == 1 and channels != 1:  # one index serves every channel
        table = image.reshape(channels, multiply(sizes))
        return Table(lambda i, out: table.gather(i, axis=1).reshape(*out), *starts(b, 1, *sizes))
    table, (dtype, first) = quirks.as_table(image, multiply(shape)), starts(b, *shape)
    offsets: Value | int = 0
    if channels != 1:
        offsets = b.arange(channels, dtype, stride(dtype, *sizes)).reshape(1, channels, 1)
    return Table(lambda index, out: table.gather(index + offsets).reshape(*out), dtype, first)
