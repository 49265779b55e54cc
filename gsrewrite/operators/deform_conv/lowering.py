"""Sample every tap of every window, then multiply by the filters."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gsrewrite.emit.graph import Builder, Size, Value, multiply, static_product
from gsrewrite.emit.layout import Labelled, label
from gsrewrite.operators.deform_conv.description import DeformConv
from gsrewrite.sampling.dtypes import real_type
from gsrewrite.sampling.spec import Axis, Level, Merge, Sample, Sampling

_ROWS_FROM = 12  # channels


def lower(b: Builder, conv: DeformConv, sample: Sample) -> Value:
    rank, taps = len(conv.kernel), math.prod(conv.kernel)
    dtype = real_type(b, conv.image, conv.offset)
    batch, outputs = b.size((conv.image, 0), (conv.offset, 0)), b.size((conv.filters, 0))
    depth = b.size((conv.filters, 1))  # input channels per convolution group
    shape = [b.size((conv.offset, 2 + axis)) for axis in range(rank)]
    level = Level(tuple(Axis(b.size((conv.image, axis))) for axis in range(rank + 1, 1, -1)))

    # Each offset group is an image of its own. With just one, and many channels, the taps of a
    # window lie side by side, as the rows of a matrix that the filters multiply.
    each = {"n": batch, "h": conv.offset_groups, "k": taps, "p": multiply(shape)}
    channels = depth * conv.groups // conv.offset_groups
    in_rows = conv.groups == conv.offset_groups == 1 and static_product(channels) >= _ROWS_FROM
    order = "pk" if in_rows else "kp"
    offsets, mask = b.coordinates(conv.offset).cast(dtype), None
    if conv.joint:
        offsets, logits = offsets.split(1, [conv.offset_groups * taps * count for count in (2, 1)])
        mask = Labelled(logits.apply("Sigmoid"), each).relabel(n="n", h="h", p=order)
    elif conv.mask is not None:
        mask = Labelled(b.pixels(conv.mask).cast(dtype), each).relabel(n="n", h="h", p=order)
    image = label(b.pixels(conv.image), n=batch, h=conv.offset_groups, c=channels, s=level.pixels)
    at = label(_positions(conv, offsets, batch * conv.offset_groups, shape), r=rank, **each)
    s = Sampling(image, (level,), at.relabel(r="r", n="n", h="h", p=order), dtype, weights=mask)

    filters = b.pixels(conv.filters).cast(dtype)
    if in_rows:
        matrix = label(filters, o=outputs, c=depth, k=taps).arrange("kc", "o")
        samples = sample(replace(s, merge=Merge(taps, outputs, lambda rows, _: rows @ matrix)))
        total = samples.arrange("n", "c", "p")
    else:
        columns = sample(s).arrange("n", "hc", "p")
        columns = columns.reshape(batch, conv.groups, depth * taps, each["p"])
        total = filters.reshape(1, conv.groups, outputs // conv.groups, depth * taps) @ columns
    total = total.reshape(batch, outputs, *shape)
    if conv.bias is not None:
        total = total + b.pixels(conv.bias).cast(dtype).reshape(1, outputs, *[1] * rank)
    return total.cast(conv.image.dtype)


def _positions(conv: DeformConv, offsets: Value, images: Size, shape: Sequence[Size]) -> Value:
    """The window's corner + the tap's place in it + its offset, as (axes·images, taps, *shape)."""
    rank, taps = len(conv.kernel), math.prod(conv.kernel)
    b, dtype = offsets.builder, offsets.dtype
    offsets = offsets.reshape(images, taps, rank, multiply(shape))
    places, positions = np.indices(conv.kernel).reshape(rank, 1, taps, *[1] * rank), []
    for axis, offset in enumerate(offsets.split(2, [1] * rank)):
        along = [size if other == axis else 1 for other, size in enumerate(shape)]
        corner = (b.arange(shape[axis], dtype) * conv.strides[axis]).reshape(1, 1, *along)
        place = b.constant(places[axis] * conv.dilations[axis] - conv.pads[axis], dtype)
        positions.append(offset.reshape(images, taps, *shape) + (corner + place))
    return b.concat(positions[::-1], 0)
