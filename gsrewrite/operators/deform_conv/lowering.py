"""Deformable convolution: sample every tap of every window, then one matrix product."""

import math

import numpy as np

from gsrewrite.emit.builder import Builder, multiply, quotient
from gsrewrite.operators.deform_conv.description import DeformConv
from gsrewrite.sampling import Lowered, Workload
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import real_type
from gsrewrite.sampling.taps import Axis


def lower(b: Builder, conv: DeformConv) -> Lowered:
    rank, taps, dtype = (
        len(conv.kernel),
        math.prod(conv.kernel),
        real_type(b, conv.image, conv.offset),
    )
    batch, outputs = b.size((conv.image, 0), (conv.offset, 0)), b.size((conv.filters, 0))
    depth = b.size((conv.filters, 1))  # input channels per convolution group
    sizes = tuple(b.size((conv.image, 2 + a)) for a in range(rank))
    shape = [b.size((conv.offset, 2 + a)) for a in range(rank)]
    points, ones = multiply(shape), [1] * rank

    # Each offset group is an image of its own, read at taps × points places.
    images, channels = batch * conv.offset_groups, quotient(depth * conv.groups, conv.offset_groups)
    work = Workload(images, channels, sizes, points * taps)
    offsets = b.coordinates(conv.offset).cast(dtype).reshape(images, taps, rank, points)
    places, axes = np.indices(conv.kernel).reshape(rank, 1, taps, *ones), []
    for a, offset in enumerate(offsets.split(2, ones)):
        window = b.arange(shape[a], dtype, conv.strides[a])
        window = window.reshape(1, 1, *ones[:a], shape[a], *ones[a + 1 :])
        within = b.constant(places[a] * conv.dilations[a] - conv.pads[a], dtype)
        position = offset.reshape(images, taps, *shape) + within + window
        axes.append(Axis(sizes[a], position.reshape(images, 1, work.points)))

    image = b.pixels(conv.image).reshape(images, channels, *sizes)
    columns, method = sample(image, work, axes, "linear", dtype)
    if conv.mask is not None:
        columns = columns * b.pixels(conv.mask).cast(dtype).reshape(images, 1, work.points)
    filters = b.pixels(conv.filters).cast(dtype)
    filters = filters.reshape(1, conv.groups, quotient(outputs, conv.groups), depth * taps)
    total = filters @ columns.reshape(batch, conv.groups, depth * taps, points)
    total = total.reshape(batch, outputs, *shape)
    if conv.bias is not None:
        total = total + b.pixels(conv.bias).cast(dtype).reshape(1, outputs, *ones)
    return Lowered(total.cast(conv.image.dtype), f"{method}, MatMul")
