"""Positions for a runtime that may compute float32 nodes in float16.

Numbers near 0 are the finest, so pixels are numbered from the middle of each axis. And a product
as large as the position would lose more than the coordinate ever held. So the coordinate is scaled
by the nearest power of 2, which is exact, and the excess is added to the fraction alone.
"""

from collections.abc import Sequence

import numpy as np

from gsrewrite.emit.graph import Value
from gsrewrite.model.tensors import Array
from gsrewrite.sampling.formula import Position, reach
from gsrewrite.sampling.spec import Axes

EXACT = 2048  # float16 holds every whole number up to here


def locate(coordinates: Value, axes: Axes, steps: Sequence[int]) -> Position:
    """A variant of `floor_and_fraction`, whose `whole` may lie a few pixels beyond `reach`."""
    shift = axes.shift
    axes = axes.numbered_from(-(shift.floor() if isinstance(shift, Value) else np.round(shift)))
    low, high = reach(axes, steps)
    if isinstance(axes.scale, Value) or isinstance(low, Value) or not _excess(axes.scale).any():
        position = (coordinates * axes.scale + axes.shift).clamp(low, high)
        return Position(axes, position.floor(), position - position.floor())

    excess = _excess(axes.scale)
    low, high = (
        _rounded((end - axes.shift) / (1 + excess), way) for end, way in ((low, -1), (high, 1))
    )
    coarse = (coordinates * (axes.scale / (1 + excess))).clamp(low, high)
    rest = coarse - coarse.floor() + axes.shift + coarse * excess
    return Position(axes, coarse.floor() + rest.floor(), rest - rest.floor())


def _excess(scale: float | Array) -> Array:
    """By what share the scale exceeds the nearest power of 2."""
    mantissa = abs(np.frexp(scale)[0])
    excess = np.where(mantissa > 0.75, mantissa - 1, np.maximum(2 * mantissa - 1, 0))
    return np.where(abs(excess) > 2**-22, excess, 0)  # what is less is float32's own rounding


def _rounded(bound: Array, way: int) -> Array:
    """A little further out, at a number that float16 holds unless it is past its range."""
    with np.errstate(over="ignore"):
        half = (bound + way * (1 + abs(bound) / 1024)).astype(np.float16).astype(float)
    return np.where(np.isfinite(half), half, bound + way)
