"""Deformable convolution."""

from gsrewrite.operators.base import Operator
from gsrewrite.operators.deform_conv import description, lowering, parse, reference

OPERATOR = Operator(
    description.DeformConv,
    parse.NAMES,
    lowering.lower,
    reference.evaluate,
    reference.draw,
)
