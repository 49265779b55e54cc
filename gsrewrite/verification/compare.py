"""Compare two values within a tolerance, a piece at a time, since they may be large."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsrewrite.model.tensors import Array

_BLANK = "no finite value to compare"
_PIECE = 2**20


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
    def blank(self) -> bool:
        """Whether both hold the same, but nothing finite."""
        return self.fault == _BLANK

    @property
    def differs(self) -> bool:
        return bool(self.fault) and not self.blank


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
    largest, count, beyond, misplaced = 0.0, 0, 0, False
    for given, wanted in zip(pieces(actual), pieces(expected)):
        got, want = given.astype(np.float64), wanted.astype(np.float64)
        finite = np.isfinite(got) & np.isfinite(want)
        misplaced |= not np.array_equal(got[~finite], want[~finite], equal_nan=True)
        errors = np.abs(got[finite] - want[finite])
        if given.dtype.kind == wanted.dtype.kind in "iu":  # float64 does not tell all int64 apart
            errors = np.maximum(errors, given != wanted)
        beyond += int(np.sum(errors > bounds.atol + bounds.rtol * np.abs(want[finite])))
        largest, count = max(largest, float(errors.max(initial=0))), count + errors.size
    if misplaced:
        fault = "NaN or infinite values in other places"
    elif beyond:
        fault = f"{beyond} of {expected.size} values are beyond the tolerance"
    else:
        fault = _BLANK if expected.size and not count else ""
    return Difference(fault, largest if count else None, bounds, count)


def worst(differences: Iterable[Difference]) -> Difference:
    def badness(each: Difference) -> tuple[bool, bool, bool, float]:
        return each.differs, each.blank, each.count > 0, each.error or 0

    return max(differences, key=badness, default=Difference())


def differing(found: Mapping[str, Difference]) -> list[str]:
    return [name for name, each in found.items() if each.differs]
