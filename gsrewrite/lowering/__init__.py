"""Description -> nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gsrewrite import description as d
from gsrewrite.emit.builder import Builder
from gsrewrite.lowering.affine import lower_affine_grid
from gsrewrite.lowering.attention import lower_attention, lower_attention_block
from gsrewrite.lowering.convolution import lower_deform_conv
from gsrewrite.lowering.correlation import lower_correlation
from gsrewrite.lowering.grid import lower_grid_sample
from gsrewrite.model.tensors import FLOAT32
from gsrewrite.sampling import Lowered

_LOWERINGS: dict[type, Callable[[Builder, Any], Lowered]] = {
    d.GridSample: lower_grid_sample,
    d.AffineGrid: lower_affine_grid,
    d.Correlation: lower_correlation,
    d.Attention: lower_attention,
    d.AttentionBlock: lower_attention_block,
    d.DeformConv: lower_deform_conv,
}


def lower(b: Builder, op: d.Description) -> Lowered:
    dtype, shape = op.result
    sizes = [size for size in shape if isinstance(size, int)]
    if 0 in sizes and len(sizes) == len(shape):
        return b.constant(np.zeros(sizes), FLOAT32).cast(dtype), "an empty constant"
    return _LOWERINGS[type(op)](b, op)
