"""Multi-scale deformable attention as one plugin node."""

from gsrewrite.operators.attention import description, dialects, lowering, probe, reference
from gsrewrite.operators.record import Operator

OPERATOR = Operator(
    description.Attention,
    dialects.NAMES,
    lowering.lower,
    reference.evaluate,
    probe.draw,
    is_attention=True,
    optional={"MSDAPlugin"},
)
