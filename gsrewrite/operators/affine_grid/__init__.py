"""AffineGrid, and PyTorch's affine_grid_generator."""

from gsrewrite.operators.affine_grid import description, dialects, lowering, probe, reference
from gsrewrite.operators.record import Operator

OPERATOR = Operator(
    description.AffineGrid, dialects.NAMES, lowering.lower, reference.evaluate, probe.draw
)
