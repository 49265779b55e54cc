"""Deformable convolution."""

from gsrewrite.operators.deform_conv import description, dialects, lowering, probe, reference
from gsrewrite.operators.record import Operator

OPERATOR = Operator(
    description.DeformConv,
    dialects.NAMES,
    lowering.lower,
    reference.evaluate,
    probe.draw,
    optional=dialects.OPTIONAL.keys(),
)
