"""GatherElements along each channel's plane. X is not moved, but each index is repeated."""

from collections.abc import Sequence

from gsrewrite.emit.builder import Builder, Value, multiply
from gsrewrite.model.tensors import FLOAT32
from gsrewrite.sampling import Lowered, Workload
from gsrewrite.sampling.forms.gathering import Layout, Shape, Table, gather, starts
from gsrewrite.sampling.taps import Axis, Mode

cost = 2


def applies(b: Builder, work: Workload, taps: int) -> bool:
    return b.has("GatherElements", FLOAT32)


def build(image: Value, work: Workload, axes: Sequence[Axis], mode: Mode, dtype: int) -> Lowered:
    return gather(Layout("GatherElements", _table), image, work, axes, mode, dtype)


def _table(image: Value, shape: Shape, merged: bool) -> Table:
    b, (batch, channels, *sizes) = image.builder, shape
    layout = (1, 1, multiply(shape)) if merged else (batch, channels, multiply(sizes))
    table = image.reshape(*layout)

    def read(index: Value, out: Shape) -> Value:
        return b.op("GatherElements", table, index if channels == 1 else index.expand(*out), axis=2)

    return Table(read, *starts(b, batch if merged else 1, *sizes))
