"""A GridSample together with the arithmetic that builds its grid. Only a pattern finds one."""

from gsrewrite.operators.record import Operator
from gsrewrite.operators.warp import description, lowering, probe, reference

OPERATOR = Operator(
    description.Warp,
    {},
    lowering.lower,
    reference.evaluate,
    probe.draw,
    near_ties=reference.near_ties,
)
