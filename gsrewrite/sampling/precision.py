"""The types in which indices, coordinates and sums are computed."""

import math

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.emit.builder import Builder, Size, Value
from gsrewrite.emit.profile import Profile
from gsrewrite.errors import Refusal
from gsrewrite.model.tensors import FLOAT32, FLOAT64, INT32, INT64, INTEGERS, LONGS, SHORTS, Tensor

NEEDS_FLOAT64 = {FLOAT64, INT32} | SHORTS | LONGS


def index_type(target: Profile, *sizes: Size) -> int:
    """int32, unless a table of these sizes may pass 2^31 entries and the target can address it."""
    known = [size for size in sizes if isinstance(size, int)]
    entries = math.prod(known)
    if entries > 2**target.index_bits:
        raise Refusal(
            f"its input has {entries:,} entries to index, and target {target.name} is exact only "
            f"up to 2^{target.index_bits}; export with a smaller batch or image"
        )
    may_pass = len(known) < len(sizes) or entries >= 2**31
    return INT64 if may_pass and target.index_bits > 31 else INT32


def real_type(b: Builder, *tensors: Tensor) -> int:
    """At least float32: in float16, a position on an axis of 1280 is off by up to 1.3 pixels."""
    wide = any(tensor.dtype in NEEDS_FLOAT64 for tensor in tensors)
    return FLOAT64 if wide and b.has("Floor", FLOAT64) else FLOAT32


def copy_type(b: Builder, image: Tensor) -> int:
    """A type that holds each pixel exactly and that Where takes on every runtime."""
    if image.dtype in LONGS:
        return INT64
    return INT32 if image.dtype in SHORTS | {INT32} else real_type(b, image)


def restore(total: Value, dtype: int) -> Value:
    """Cast a weighted sum to the image's type. Integers are truncated, and saturate."""
    if dtype in INTEGERS and total.dtype not in INTEGERS:
        real = np.finfo(tensor_dtype_to_np_dtype(total.dtype))
        whole = np.iinfo(tensor_dtype_to_np_dtype(dtype))
        top = real.dtype.type(whole.max)
        top = top if int(top) <= whole.max else np.nextafter(top, real.dtype.type(0))
        # Weights that sum to just under 1 must not turn a flat 255 into 254.
        total = (total * float(1 + 8 * real.eps)).at_least(whole.min).at_most(float(top))
    return total.cast(dtype)
