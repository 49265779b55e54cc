"""The package's NumPy references. No other test code knows where they live."""

from gsrewrite.verification.reference import (
    affine_grid,
    correlation_lookup,
    deform_conv,
    deformable_attention,
    grid_sample,
)

__all__ = [
    "affine_grid",
    "correlation_lookup",
    "deform_conv",
    "deformable_attention",
    "grid_sample",
]
