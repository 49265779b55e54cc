"""RoiAlign, and its multi-level and rotated relatives."""

from gsrewrite.operators.base import Operator
from gsrewrite.operators.roi_align import description, lowering, parse, reference

OPERATOR = Operator(
    description.RoiAlign,
    parse.NAMES,
    lowering.lower,
    reference.evaluate,
    reference.draw,
    native_first=True,
)
