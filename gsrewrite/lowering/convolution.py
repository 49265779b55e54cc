"""Deformable convolution: sample every tap of every window, then one matrix product."""

import math

import numpy as np

from gsrewrite.description import DeformConv
from gsrewrite.emit.builder import Builder, multiply
from gsrewrite.sampling import Lowered, sample
from gsrewrite.sampling.choice import Workload
from gsrewrite.sampling.precision import real_type
from gsrewrite.sampling.taps import Axis


def lower_deform_conv(b: Builder, op: DeformConv) -> Lowered:
    rank, taps, dtype = len(op.kernel), math.prod(op.kernel), real_type(b, op.image, op.offset)
    batch, outputs = b.size((op.image, 0), (op.offset, 0)), b.size((op.filters, 0))
    depth = b.size((op.filters, 1))  # input channels per convolution group
    sizes = tuple(b.size((op.image, 2 + a)) for a in range(rank))
    shape = [b.size((op.offset, 2 + a)) for a in range(rank)]
    points, ones = multiply(shape), [1] * rank

    # Each offset group is an image of its own, read at taps × points places.
    images, channels = batch * op.offset_groups, depth * op.groups // op.offset_groups
    work = Workload(images, channels, sizes, points * taps)
    offsets = b.coordinates(op.offset).cast(dtype).reshape(images, taps, rank, points)
    places, axes = np.indices(op.kernel).reshape(rank, 1, taps, *ones), []
    for a, offset in enumerate(offsets.split(2, ones)):
        window = b.arange(shape[a], dtype, op.strides[a])
        window = window.reshape(1, 1, *ones[:a], shape[a], *ones[a + 1 :])
        within = b.constant(places[a] * op.dilations[a] - op.pads[a], dtype)
        position = offset.reshape(images, taps, *shape) + within + window
        axes.append(Axis(sizes[a], position.reshape(images, 1, work.points)))

    image = b.pixels(op.image).reshape(images, channels, *sizes)
    columns, method = sample(image, work, axes, "linear", dtype)
    if op.mask is not None:
        columns = columns * b.pixels(op.mask).cast(dtype).reshape(images, 1, work.points)
    filters = b.pixels(op.filters).cast(dtype)
    filters = filters.reshape(1, op.groups, outputs // op.groups, depth * taps)
    total = filters @ columns.reshape(batch, op.groups, depth * taps, points)
    total = total.reshape(batch, outputs, *shape)
    if op.bias is not None:
        total = total + b.pixels(op.bias).cast(dtype).reshape(1, outputs, *ones)
    return total.cast(op.image.dtype), f"{method}, MatMul"
