"""The package's NumPy references. No other test code knows where they live."""

from gsrewrite.verification.reference import (
    affine_grid,
    correlation_lookup,
    deform_conv,
    deformable_attention,
    grid_sample,
)
from tests.support.models import GRID, X

__all__ = [
    "affine_grid",
    "correlation_lookup",
    "deform_conv",
    "deformable_attention",
    "grid_sample",
    "linear",
]


def linear(x=X, grid=GRID):
    return grid_sample(x, grid, "linear", "zeros", False)
