"""BEVFormer's rotation of the previous bird's-eye view."""

from gsrewrite.operators.record import Operator
from gsrewrite.operators.rotate import description, dialects, lowering, probe, reference

OPERATOR = Operator(
    description.Rotate,
    dialects.NAMES,
    lowering.lower,
    reference.evaluate,
    probe.draw,
    near_ties=reference.near_ties,
    optional=dialects.NAMES.keys(),
)
