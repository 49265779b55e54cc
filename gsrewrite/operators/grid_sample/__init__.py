"""GridSample, and the custom nodes that mean the same."""

from gsrewrite.operators.grid_sample import description, dialects, lowering, probe, reference
from gsrewrite.operators.record import Operator

OPERATOR = Operator(
    description.GridSample,
    dialects.NAMES,
    lowering.lower,
    reference.evaluate,
    probe.draw,
    near_ties=reference.near_ties,
    optional={"GridSamplePlugin"},
)
