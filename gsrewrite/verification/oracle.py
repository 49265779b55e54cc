"""Hold a sampler's result to the NumPy reference, allowing for what rounding may decide."""

import numpy as np

from gsrewrite.model.tensors import INTEGERS, Array, Feeds
from gsrewrite.operators.interpolation import as_type
from gsrewrite.operators.probing import stored
from gsrewrite.operators.record import Description
from gsrewrite.patterns import operator_of
from gsrewrite.verification import tolerance
from gsrewrite.verification.compare import Bounds, Difference, difference

NAME = "NumPy reference"


def jumps(sampler: Description) -> bool:
    """Whether a rounding error can change its result by a whole step."""
    return sampler.rounds or sampler.result.dtype in INTEGERS


def judge(
    sampler: Description, feeds: Feeds, actual: Array, longest: int, half: bool
) -> Difference:
    exact, dtype = (
        operator_of(sampler).reference(sampler, feeds),
        stored(0, sampler.result.dtype).dtype,
    )
    bounds = tolerance.for_sampler(exact, sampler.result.dtype, longest, half)
    if dtype.kind in "iu" and actual.shape == exact.shape:
        # Integers are truncated, so only a value close to a whole number may fall either way.
        low, high = (as_type(exact + slack, dtype) for slack in (-bounds.atol, bounds.atol))
        expected = as_type(exact, dtype) if sampler.rounds else np.clip(actual, low, high)
        bounds = Bounds()
    else:
        expected = as_type(exact, dtype)
    del exact
    found = difference(actual, expected, bounds)
    if not (found.differs and sampler.rounds and actual.shape == expected.shape):
        return found
    for other in operator_of(sampler).near_ties(sampler, feeds, half):
        other = as_type(other, dtype)
        np.copyto(expected, other, where=np.isclose(actual, other, bounds.rtol, 0))
    return difference(actual, expected, bounds)
