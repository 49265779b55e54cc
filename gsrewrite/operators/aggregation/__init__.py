"""Sparse4D's aggregation of features from several cameras."""

from gsrewrite.operators.aggregation import description, dialects, lowering, probe, reference
from gsrewrite.operators.record import Operator

OPERATOR = Operator(
    description.Aggregation,
    dialects.NAMES,
    lowering.lower,
    reference.evaluate,
    probe.draw,
    optional=dialects.NAMES.keys(),
    is_attention=True,
)
