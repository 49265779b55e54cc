"""The types in which coordinates and sums are computed."""

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.emit.graph import Builder, Value
from gsrewrite.model.tensors import (
    BYTES,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    INTEGERS,
    LONGS,
    SHORTS,
    Tensor,
    bits,
)

_NEEDS_FLOAT64 = {FLOAT64, INT32} | SHORTS | LONGS


def real_type(b: Builder, *tensors: Tensor) -> int:
    """At least float32: in float16, a position on an axis of 1280 is off by up to 1.3 pixels."""
    return b.widest if any(tensor.dtype in _NEEDS_FLOAT64 for tensor in tensors) else FLOAT32


def copy_type(b: Builder, image: Tensor) -> int:
    """A type that holds each pixel exactly and that Where takes on every runtime."""
    if image.dtype in LONGS:
        return INT64
    return INT32 if image.dtype in SHORTS | {INT32} else real_type(b, image)


def resolves(dtype: int, real: int) -> bool:
    """Whether a weighted sum of these integers is off by much less than 1 in that float type."""
    return dtype in BYTES | SHORTS or (real == FLOAT64 and bits(dtype) <= 32)


def restore(total: Value, dtype: int, nearest: Value | None = None) -> Value:
    """Cast a weighted sum to the image's type. Integers are truncated, and saturate.

    Weights sum to 1 only nearly, which must not turn a flat 255 into 254. Where the float type
    `resolves` the integers, a nudge does that. Elsewhere, a sum that rounding cannot tell from the
    `nearest` pixel is that pixel.
    """
    if dtype not in INTEGERS or total.dtype in INTEGERS:
        return total.cast(dtype)
    real = np.finfo(tensor_dtype_to_np_dtype(total.dtype))
    whole, slack = np.iinfo(tensor_dtype_to_np_dtype(dtype)), float(16 * real.eps)
    top = real.dtype.type(whole.max)
    top = top if int(top) <= whole.max else np.nextafter(top, real.dtype.type(0))
    nudged = total if nearest else total + total * slack  # an optimizer takes 1 + slack for 1
    result = nudged.at_least(whole.min).at_most(float(top))
    if nearest is None:
        return result.cast(dtype)
    differs = abs(total - nearest.cast(total.dtype)) - abs(total) * slack
    return (nearest + (result.cast(nearest.dtype) - nearest).where(differs)).cast(dtype)
