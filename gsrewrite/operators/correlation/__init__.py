"""RAFT-Stereo's correlation lookup."""

from gsrewrite.operators.correlation import description, dialects, lowering, probe, reference
from gsrewrite.operators.record import Operator

OPERATOR = Operator(
    description.Correlation, dialects.NAMES, lowering.lower, reference.evaluate, probe.draw
)
