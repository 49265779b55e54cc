"""Deformable attention as PyTorch exports it. Only a pattern finds one."""

from gsrewrite.operators.attention_block import description, lowering, probe, reference
from gsrewrite.operators.record import Operator

OPERATOR = Operator(
    description.AttentionBlock,
    {},
    lowering.lower,
    reference.evaluate,
    probe.draw,
    is_attention=True,
)
