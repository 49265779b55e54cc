"""How far rounding may move a value. docs/ci.md gives the same figures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gsrewrite.model.tensors import BFLOAT16, FLOAT16, Array
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.verification.compare import Bounds, pieces
from gsrewrite.verification.models import Model
from gsrewrite.verification.request import Request, Values

_ROUNDING: dict[int, float] = {FLOAT16: 2e-3, BFLOAT16: 2e-2}  # relative, of one result
_SIXTEEN_BITS = 1e-2  # relative, of a model's output


@dataclass(frozen=True)
class Tolerance:
    """The user's bounds, and what the defaults depend on."""

    atol: float | None
    rtol: float | None
    precision: float  # relative, of the coarsest sampler
    longest: int  # of the axes that are sampled

    def in_half(self) -> "Tolerance":
        return replace(self, precision=max(self.precision, _half_positions(self.longest)))

    def output(self, expected: Array) -> Bounds:
        usual = self._usual(expected)
        return Bounds(
            usual.atol if self.atol is None else self.atol,
            usual.rtol if self.rtol is None else self.rtol,
        )

    def inner(self, expected: Array) -> Bounds:
        """For a tensor inside the model. --atol is in the outputs' units, so it only tightens."""
        usual = self._usual(expected)
        atol = usual.atol if self.atol is None else min(self.atol, usual.atol)
        return Bounds(atol, self.rtol if usual.rtol and self.rtol is not None else usual.rtol)

    def at_a_tie(self, expected: Array) -> Bounds:
        """Values that all lie close together must be closer still to count as tied."""
        bounds, values = self.inner(expected), _ordinary(expected)
        spread = float(np.ptp(values)) / _typical(expected) if values.size else 1
        share = min(max(spread, 0.1), 1)
        return Bounds(bounds.atol * share, bounds.rtol * share)

    def _usual(self, expected: Array) -> Bounds:
        if expected.dtype.kind not in "fV":  # NumPy does not know bfloat16 as a float
            return Bounds()
        rtol = max(self.precision, _SIXTEEN_BITS if expected.dtype.itemsize <= 2 else 0)
        return Bounds(rtol * _typical(expected), rtol)


def for_outputs(original: Model, samples: Sequence[Values], request: Request) -> Tolerance:
    types = {output.type.tensor_type.elem_type for output in original.graph.output}
    precision, longest = _SIXTEEN_BITS if BFLOAT16 in types else 1e-3, 1  # it is read as float32
    for sampler in (site.reading.description for site in original.found.sites if site.reading):
        if isinstance(sampler, GridSample):
            if sampler.mode == "nearest":  # it only copies
                continue
            longest = max(longest, _longest_axis(sampler, samples))
        precision = max(precision, 5 * _ROUNDING.get(sampler.result.dtype, 0))
    # Positions are float32, so their error grows with the axis.
    precision = max(precision, min(1e-6 * longest, 0.02))
    return Tolerance(request.atol, request.rtol, precision, longest)


def for_sampler(expected: Array, dtype: int, longest: int, half: bool) -> Bounds:
    """For a replacement alone, whose result has this type, along axes of up to `longest` pixels."""
    sizes = (np.abs(piece[np.isfinite(piece)]).max(initial=1) for piece in pieces(expected))
    positions = _half_positions(longest) if half else 1e-4 + 2e-6 * longest
    rtol = _ROUNDING.get(dtype, _ROUNDING[FLOAT16] * half)
    return Bounds((positions + rtol) * float(max(sizes, default=1)), rtol)


def _half_positions(longest: int) -> float:
    """Past the cap, a result is of no use, however little float16 can do about it."""
    return min(_SIXTEEN_BITS + 1e-3 * longest, 0.1)


def _longest_axis(sampler: GridSample, samples: Sequence[Values]) -> int:
    """Where the model leaves it open, the inputs of the image's rank stand in."""
    sizes = [size for size in sampler.image.dims[2:] if isinstance(size, int)]
    if len(sizes) < sampler.rank:
        shapes = (getattr(x, "shape", ()) for feeds in samples for x in feeds.values())
        sizes += [n for shape in shapes if len(shape) == sampler.image.rank for n in shape[2:]]
    return max(sizes, default=1)


def _ordinary(expected: Array) -> Array:
    """A sample of the values, without zeros and without the huge ones of masks."""
    step, found = expected.size // 2**20 | 1, [np.zeros(0)]
    for piece in pieces(expected):
        values = piece.astype(np.float64)
        found.append(values[(values != 0) & (np.abs(values) < 1e30)][::step].copy())
    return np.concatenate(found)


def _typical(expected: Array) -> float:
    """The size of the larger values. A few huge ones must not loosen a tolerance."""
    sizes = np.abs(_ordinary(expected))
    return float(np.quantile(sizes, 0.9, method="lower")) if sizes.size else 1e-3
