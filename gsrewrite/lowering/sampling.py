"""Read an image at pixel positions and sum with weights: the core of every lowering."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from gsrewrite.builder import Size, Value, add, cast, multiply
from gsrewrite.description import Mode
from gsrewrite.lowering.forms import FORMS, Table
from gsrewrite.lowering.strategy import Workload, choose
from gsrewrite.lowering.taps import MARGIN, TAPS, Axis, Tap, Taps, tap_count

Lowered = tuple[Value, str]  # the result, and the method in words


def sample(image: Value, work: Workload, axes: Sequence[Axis], mode: Mode, dtype: int) -> Lowered:
    """Sample image (N, C, *sizes) at coordinates (N, 1, P), giving (N, C, P) of type `dtype`."""
    b = image.builder
    paddable = axes[0].padding == "zeros" and b.has("Pad", dtype)
    plan = choose(b.target, work, tap_count(axes, mode), paddable)
    if plan.margin:
        image = image.cast(dtype).pad([0, 0] + [MARGIN] * len(axes))
        axes = [replace(axis, margin=MARGIN) for axis in axes]
    pixels = multiply(axis.length for axis in axes)
    table = FORMS[plan.form](image, work.batch, work.channels, pixels)

    results = []
    pieces = zip(*(axis.coordinate.split(2, plan.tiles) for axis in axes))
    for points, coordinates in zip(plan.tiles, pieces):
        tile = [replace(axis, coordinate=c) for axis, c in zip(axes, coordinates)]
        reads = corners(tile, mode, table.index_type, table.starts)
        results.append(_weigh(table, reads, replace(work, points=points), dtype))
    return b.concat(results, 2), str(plan)


def corners(
    axes: Sequence[Axis], mode: Mode, index_type: int, starts: Value | int, step: Size = 1
) -> Taps:
    """Take every combination of the axes' taps. Pixel p of an image is at starts + p·step."""
    per_axis = [TAPS[mode](axis, index_type) for axis in axes]
    strides = [
        cast(multiply([step, *(axis.length for axis in axes[a + 1 :])]), index_type)
        for a in range(len(axes))
    ]
    taps = []
    for corner in itertools.product(*(axis.taps for axis in per_axis)):
        index = add([starts, *(tap.index * stride for tap, stride in zip(corner, strides))])
        taps.append(Tap(index, multiply(tap.weight for tap in corner)))
    coverages = [axis.coverage for axis in per_axis if axis.coverage is not None]
    return Taps(taps, multiply(coverages) if coverages else None)


def _weigh(table: Table, reads: Taps, work: Workload, dtype: int) -> Value:
    batch, channels, points = work.batch, work.channels, work.points

    def spread(per_point: Value) -> Value:
        return per_point.reshape(batch, 1, points, 1) if table.channels_last else per_point

    def term(tap: Tap) -> Value:
        pixel = table.read(tap.index, points).cast(dtype)
        return pixel * spread(tap.weight.cast(dtype)) if isinstance(tap.weight, Value) else pixel

    total = add(term(tap) for tap in reads.taps)
    if reads.coverage is not None:  # a weight of 0 would turn an infinite edge pixel into NaN
        coverage = spread(reads.coverage)
        if not total.builder.target.broadcasts_where and channels != 1:
            coverage = coverage.expand(batch, channels, points)
        total = total.only(coverage > 0)
    if table.channels_last:
        total = total.reshape(batch, points, channels).transpose(0, 2, 1)
    return total
