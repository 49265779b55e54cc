"""Deformable convolution."""

from gsrewrite.operators.deform_conv import description, lowering, parse, reference
from gsrewrite.operators.record import Operator

OPERATOR = Operator(
    description.DeformConv,
    parse.NAMES,
    lowering.lower,
    reference.evaluate,
    reference.draw,
)
