"""TensorFlow's Resampler."""

from gsrewrite.operators.record import Operator
from gsrewrite.operators.resampler import description, dialects, lowering, probe, reference

OPERATOR = Operator(
    description.Resampler,
    dialects.NAMES,
    lowering.lower,
    reference.evaluate,
    probe.draw,
    optional=dialects.NAMES.keys(),
)
