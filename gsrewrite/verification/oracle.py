"""What a description should give for some inputs, by the NumPy reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gsrewrite import description as d
from gsrewrite.model.tensors import Array
from gsrewrite.verification import reference


def evaluate(op: d.Description, feeds: Mapping[str, Array]) -> Array:
    """Return the result in float64. `feeds` holds the description's tensors by name."""
    match op:
        case d.GridSample():
            x, grid = feeds[op.image.name], np.moveaxis(feeds[op.grid.name], op.grid_axis, -1)
            narrow = op.mode == "nearest" and np.float64 not in (x.dtype, grid.dtype)
            precision: Any = np.float32 if narrow else np.float64
            grid = grid.astype(precision) / precision(op.grid_span)
            return reference.grid_sample(x, grid, op.mode, op.padding, op.aligned, precision)
        case d.AffineGrid():
            return reference.affine_grid(
                feeds[op.theta.name], feeds[op.size.name].tolist(), op.aligned
            )
        case d.Correlation():
            return reference.correlation_lookup(
                feeds[op.volume.name], feeds[op.coords.name], op.radius
            )
        case d.Attention():
            tensors = op.value, op.shapes, op.starts, op.locations, op.weights
            result = reference.deformable_attention(*(feeds[t.name] for t in tensors))
            batch, queries, heads, depth = result.shape
            return result.reshape(batch, queries, heads * depth) if op.merge_heads else result
        case d.AttentionBlock():
            return _block(op, feeds)
        case d.DeformConv():
            x, filters, offset = (feeds[t.name] for t in (op.image, op.filters, op.offset))
            bias, mask = (feeds[t.name] if t else None for t in (op.bias, op.mask))
            return reference.deform_conv(
                x,
                filters,
                offset,
                bias,
                mask,
                strides=op.strides,
                pads=op.pads,
                dilations=op.dilations,
                groups=op.groups,
                offset_groups=op.offset_groups,
            )


def as_type(result: Array, dtype: np.dtype) -> Array:
    """Cast as the standard does: integers are truncated, here after shedding rounding errors."""
    if dtype.kind in "iu":
        result = np.clip(result.round(9), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return result.astype(dtype)


def _block(op: d.AttentionBlock, feeds: Mapping[str, Array]) -> Array:
    rest, samples = feeds[op.value.name].transpose(0, 2, 3, 1), []
    for level in op.levels:
        shape = feeds[level.shape.name]
        pixels, rest = np.split(rest, [shape[2] * shape[3]], axis=3)
        grid = feeds[level.grid.name]
        samples.append(reference.grid_sample(pixels.reshape(shape), grid, "linear", "zeros", False))
    return np.asarray((np.concatenate(samples, -1) * feeds[op.weights.name]).sum(-1))
