"""Read an image at pixel positions and sum with weights: the core of every lowering."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gsrewrite.description import Mode
from gsrewrite.emit.builder import Size, Value, add, multiply, stride
from gsrewrite.sampling.choice import Plan, Workload, choose
from gsrewrite.sampling.forms import FORMS, Shape
from gsrewrite.sampling.taps import MARGIN, TAPS, Axis, Tap, Taps, tap_count

Lowered = tuple[Value, str]  # the result, and the method in words


def sample(image: Value, work: Workload, axes: Sequence[Axis], mode: Mode, dtype: int) -> Lowered:
    """Sample image (N, C, *sizes) at coordinates (N, 1, P), giving (N, C, P) of type `dtype`."""
    b, batch, channels, points = image.builder, work.batch, work.channels, work.points
    paddable = axes[0].padding == "zeros" and b.has("Pad", dtype)
    plan = choose(b.target, work, tap_count(axes, mode), paddable)
    if plan.margin:
        image = image.cast(dtype).pad([0, 0] + [MARGIN] * len(axes))
        axes = [replace(axis, margin=MARGIN) for axis in axes]
    table = FORMS[plan.form](image, (batch, channels, *(a.length for a in axes)), plan.merged)

    def cut(per_point: Value) -> list[Value]:
        run = per_point.reshape(1, 1, batch * points) if plan.merged else per_point
        return run.split(2, plan.tiles)

    starts: Sequence[Value | int] = [table.starts] * len(plan.tiles)
    if plan.merged and isinstance(table.starts, Value):
        starts = cut(table.starts.expand(batch, 1, points))

    sums, coverages = [], []
    for count, start, *tile in zip(plan.tiles, starts, *(cut(axis.coordinate) for axis in axes)):
        tile_axes = [replace(axis, coordinate=c) for axis, c in zip(axes, tile)]
        reads = corners(tile_axes, mode, table.index_type, start)
        shape = (1 if plan.merged else batch, channels, count)
        found = ((table.read(tap.index, shape).cast(dtype), tap) for tap in reads.taps)
        sums.append(add(_weigh(pixel, tap, shape, plan) for pixel, tap in found))
        coverages += [] if reads.coverage is None else [reads.coverage]

    total = b.concat(sums, 2)
    if plan.form == "rows":
        # As for the grid, a change of rank keeps the Transpose off the mask, for WebGPU's sake.
        total = total.reshape(batch, 1, points, channels).transpose(0, 3, 1, 2)
        total = total.reshape(batch, channels, points)
    elif plan.merged:
        total = total.reshape(batch, 1, points)
    if coverages:  # a weight of 0 would turn an infinite edge pixel into NaN
        coverage = b.concat(coverages, 2)
        coverage = coverage.reshape(batch, 1, points) if plan.merged else coverage
        if not b.target.broadcasts_where and channels != 1:
            coverage = coverage.expand(batch, channels, points)
        total = total.only(coverage > 0)
    return total, str(plan)


def corners(
    axes: Sequence[Axis], mode: Mode, index_type: int, starts: Value | int, step: Size = 1
) -> Taps:
    """Take every combination of the axes' taps. Pixel p of an image is at starts + p·step."""
    per_axis = [TAPS[mode](axis, index_type) for axis in axes]
    lengths = [axis.length for axis in axes]
    strides = [stride(index_type, step, *lengths[a + 1 :]) for a in range(len(axes))]
    taps = []
    for corner in itertools.product(*(axis.taps for axis in per_axis)):
        index = add([starts, *(tap.index * each for tap, each in zip(corner, strides))])
        taps.append(Tap(index, multiply(tap.weight for tap in corner)))
    coverages = [axis.coverage for axis in per_axis if axis.coverage is not None]
    return Taps(taps, multiply(coverages) if coverages else None)


def _weigh(pixel: Value, tap: Tap, shape: Shape, plan: Plan) -> Value:
    if not isinstance(tap.weight, Value):
        return pixel
    weight, (images, channels, points) = tap.weight.cast(pixel.dtype), shape
    if plan.form == "rows":
        weight = weight.reshape(images, 1, points, 1)
    if plan.repeats_weights:
        weight = weight @ pixel.builder.constant(np.ones((1, channels)), pixel.dtype)
    return pixel * weight
