"""InternImage's DCNv3, and DCNv4: deformable attention around each pixel."""

from gsrewrite.operators.dcn_v3 import description, dialects, lowering, probe, reference
from gsrewrite.operators.record import Operator

OPERATOR = Operator(
    description.DcnV3,
    dialects.NAMES,
    lowering.lower,
    reference.evaluate,
    probe.draw,
    optional=dialects.NAMES.keys(),
)
