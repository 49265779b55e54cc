"""GridSample, and the custom nodes that mean the same."""

from gsrewrite.operators.grid_sample import description, dialects, lowering, probe, reference
from gsrewrite.operators.record import Operator

OPERATOR = Operator(
    description.GridSample,
    dialects.NAMES,
    lowering.lower,
    reference.evaluate,
    probe.draw,
    optional={"GridSamplePlugin"},
)
