"""The package's NumPy references. No other test code knows where they live."""

from gsrewrite.operators.affine_grid import affine_grid
from gsrewrite.operators.attention import deformable_attention
from gsrewrite.operators.correlation import correlation_lookup
from gsrewrite.operators.deform_conv.reference import deform_conv
from gsrewrite.operators.interpolation import grid_sample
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
