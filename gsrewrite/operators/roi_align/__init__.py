"""RoiAlign, and its multi-level and rotated relatives."""

from gsrewrite.operators.record import Operator
from gsrewrite.operators.roi_align import description, dialects, lowering, probe, reference

OPERATOR = Operator(
    description.RoiAlign,
    dialects.NAMES,
    lowering.lower,
    reference.evaluate,
    probe.draw,
    optional=dialects.NAMES.keys(),
    native_first=True,
)
