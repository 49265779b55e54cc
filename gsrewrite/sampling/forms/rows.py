"""Gather whole rows from a channels-last copy of X."""

from collections.abc import Sequence

import numpy as np

from gsrewrite.emit import quirks
from gsrewrite.emit.builder import Builder, Value, multiply
from gsrewrite.sampling import Lowered, Workload
from gsrewrite.sampling.forms.gathering import Layout, Shape, Table, gather, starts
from gsrewrite.sampling.taps import Axis, Mode
from gsrewrite.sampling.tiles import known

cost = 1


def applies(b: Builder, work: Workload, taps: int) -> bool:
    """A copy of X pays only if it is small beside what is read from it."""
    least, pixels, points = b.profile.tuning.rows_from, known(*work.sizes), known(work.points)
    few_reads = 0 < 3 * taps * points < pixels
    return least is not None and known(work.channels) >= least and not few_reads


def build(image: Value, work: Workload, axes: Sequence[Axis], mode: Mode, dtype: int) -> Lowered:
    return gather(
        Layout("row Gather", _table, _spread, _join, True), image, work, axes, mode, dtype
    )


def _table(image: Value, shape: Shape, merged: bool) -> Table:
    batch, channels, *sizes = shape
    pixels = multiply(sizes)
    table = image.reshape(batch, channels, pixels).transpose(0, 2, 1)
    table = table.reshape(batch * pixels, channels)
    return Table(lambda index, _: table.gather(index), *starts(image.builder, batch, *sizes))


def weighted_sum(table: Value, index: Value, weight: Value) -> Value:
    """Rows (P, taps) of a table (rows, C), times weights (P, 1, taps)."""
    return weight @ table.gather(index).cast(weight.dtype)


def _spread(weight: Value, shape: Shape) -> Value:
    b, (images, channels, points) = weight.builder, shape
    weight = weight.reshape(images, 1, points, 1)
    short = known(channels) <= b.profile.tuning.repeats_up_to
    return weight @ b.constant(np.ones((1, known(channels))), weight.dtype) if short else weight


def _join(total: Value, shape: Shape) -> Value:
    batch, channels, points = shape
    return quirks.swapped(total, batch, points, channels).reshape(*shape)
