"""Compare two values within a tolerance. docs/verification.md gives the same bounds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gsrewrite.model.tensors import BFLOAT16, FLOAT16, Array
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.runtimes.runner import Values
from gsrewrite.verification.extract import Model
from gsrewrite.verification.request import Request

_NOTHING_FINITE = "no finite value to compare"
_PIECE = 2**20  # values that are compared at once, so that the copies stay small
ROUNDING: dict[int, float] = {FLOAT16: 2e-3, BFLOAT16: 2e-2}  # relative, of one result
_SIXTEEN_BITS = 1e-2  # relative, of a model's output
_SIXTEEN_BITS_AT_A_TIE = 5e-2  # a Softmax turns the rounding of its logits into several percent


@dataclass(frozen=True)
class Bounds:
    """A value passes within atol + rtol * abs(expected)."""

    atol: float = 0
    rtol: float = 0


@dataclass(frozen=True)
class Difference:
    fault: str = ""  # empty if they agree
    error: float | None = None  # the largest, over the entries that are finite in both
    bounds: Bounds = Bounds()
    count: int = 0  # of the values that were compared

    @property
    def nothing_finite(self) -> bool:
        """Whether both hold the same, but nothing finite."""
        return self.fault == _NOTHING_FINITE

    @property
    def differs(self) -> bool:
        return bool(self.fault) and not self.nothing_finite


def pieces(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    for start in range(0, flat.size, _PIECE):
        yield flat[start : start + _PIECE]


def compare(actual: Any, expected: Any, bounds: Callable[[Array], Bounds]) -> Difference:
    """Tensors, or sequences, maps or optionals of them. `bounds` is asked for each tensor."""
    if expected is None or actual is None:
        return Difference("" if actual is expected else "only one of them has a value")
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return Difference(f"not a sequence of {len(expected)}")
        return worst(compare(*pair, bounds) for pair in zip(actual, expected))
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or actual.keys() != expected.keys():
            return Difference("not a map with the same keys")
        actual, expected = [actual[key] for key in expected], list(expected.values())
    return difference(np.asarray(actual), np.asarray(expected), bounds(np.asarray(expected)))


def difference(actual: Array, expected: Array, bounds: Bounds) -> Difference:
    if actual.shape != expected.shape:
        return Difference(f"shape {actual.shape}, not {expected.shape}", None, bounds)
    if expected.dtype.kind in "OSU":
        fault = "" if np.array_equal(actual, expected) else "other values"
        return Difference(fault, count=expected.size)
    largest = 0.0
    count = 0
    beyond = 0
    misplaced = False
    for given, wanted in zip(pieces(actual), pieces(expected)):
        got, want = given.astype(np.float64), wanted.astype(np.float64)
        finite = np.isfinite(got) & np.isfinite(want)
        misplaced |= not np.array_equal(got[~finite], want[~finite], equal_nan=True)
        errors = np.abs(got[finite] - want[finite])
        if given.dtype.kind == wanted.dtype.kind in "iu":  # float64 does not tell all int64 apart
            errors = np.maximum(errors, given != wanted)
        beyond += int(np.sum(errors > bounds.atol + bounds.rtol * np.abs(want[finite])))
        largest = max(largest, float(errors.max(initial=0)))
        count = count + errors.size
    if misplaced:
        fault = "NaN or infinite values in other places"
    elif beyond:
        fault = f"{beyond} of {expected.size} values are beyond the tolerance"
    else:
        fault = _NOTHING_FINITE if expected.size and not count else ""
    return Difference(fault, largest if count else None, bounds, count)


def worst(differences: Iterable[Difference]) -> Difference:
    def badness(each: Difference) -> tuple[bool, bool, bool, float]:
        return each.differs, each.nothing_finite, each.count > 0, each.error or 0

    return max(differences, key=badness, default=Difference())


def differing(found: Mapping[str, Difference]) -> list[str]:
    return [name for name, each in found.items() if each.differs]


@dataclass(frozen=True)
class Tolerance:
    """The user's bounds, and what the defaults depend on."""

    atol: float | None = None
    rtol: float | None = None
    precision: float = 1e-3  # relative, of the coarsest sampler
    longest: int = 1  # of the axes that are sampled
    half: bool = False  # whether 16-bit rounding can differ between the models

    def in_half(self) -> "Tolerance":
        return replace(self, precision=max(self.precision, _half_positions(self.longest)))

    def with_skipped_roundings(self) -> "Tolerance":
        """One runtime rounds a 16-bit tensor where another keeps it in float32."""
        return replace(self, precision=max(self.precision, _SIXTEEN_BITS), half=True)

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
        precision = max(self.precision, _SIXTEEN_BITS_AT_A_TIE if self.half else 0)
        bounds = replace(self, precision=precision).inner(expected)
        values = _ordinary(expected)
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
    rounding = 0.0
    longest = 1
    for sampler in (site.parsed.description for site in original.found.sites if site.parsed):
        if isinstance(sampler, GridSample):
            if sampler.mode == "nearest":  # it only copies
                continue
            longest = max(longest, _longest_axis(sampler, samples))
        rounding = max(rounding, ROUNDING.get(sampler.result.dtype, 0))
    least = _SIXTEEN_BITS if BFLOAT16 in types else 1e-3  # such an output is read as float32
    # Positions are float32, so their error grows with the axis.
    precision = max(least, 5 * rounding, min(1e-6 * longest, 0.02))
    return Tolerance(request.atol, request.rtol, precision, longest, half=rounding > 0)


def for_region(expected: Array, dtype: int, longest: int, half: bool) -> Bounds:
    """For a replacement alone, whose result has this type, along axes of up to `longest` pixels."""
    sizes = (np.abs(piece[np.isfinite(piece)]).max(initial=1) for piece in pieces(expected))
    positions = _half_positions(longest) if half else 1e-4 + 2e-6 * longest
    rtol = ROUNDING.get(dtype, ROUNDING[FLOAT16] if half else 0)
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
    step = expected.size // 2**20 | 1
    found = [np.zeros(0)]
    for piece in pieces(expected):
        values = piece.astype(np.float64)
        found.append(values[(values != 0) & (np.abs(values) < 1e30)][::step].copy())
    return np.concatenate(found)


def _typical(expected: Array) -> float:
    """The size of the larger values. A few huge ones must not loosen a tolerance."""
    sizes = np.abs(_ordinary(expected))
    return float(np.quantile(sizes, 0.9, method="lower")) if sizes.size else 1e-3
