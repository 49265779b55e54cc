"""BEVFormer's attention, which takes offsets and logits in place of locations and weights."""

from gsrewrite.operators.bev_attention import description, dialects, lowering, probe, reference
from gsrewrite.operators.record import Operator

OPERATOR = Operator(
    description.BevAttention,
    dialects.NAMES,
    lowering.lower,
    reference.evaluate,
    probe.draw,
    optional=dialects.NAMES.keys(),
    is_attention=True,
)
