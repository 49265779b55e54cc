"""Compare two arrays within a tolerance."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsrewrite.model.tensors import BFLOAT16, FLOAT16

ROUNDING: dict[int, float] = {FLOAT16: 2e-3, BFLOAT16: 2e-2}  # relative, of one result
_BLANK = "no finite value to compare"


@dataclass(frozen=True)
class Difference:
    error: float | None  # the largest, over the entries that are finite in both
    atol: float
    rtol: float
    count: int  # of the numbers that were compared
    fault: str = ""  # empty if they agree

    @property
    def blank(self) -> bool:
        """Whether both hold the same, but nothing finite."""
        return self.fault == _BLANK


def difference(actual: Any, expected: Any, atol: float, rtol: float) -> Difference:
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return Difference(None, atol, rtol, 0, f"shape {actual.shape}, not {expected.shape}")
    if expected.dtype.kind in "OSU":
        same = np.array_equal(actual, expected)
        return Difference(None, 0, 0, expected.size, "" if same else "other values")
    got, want = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(want)
    errors = np.abs(got[finite] - want[finite])
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        fault = "NaN or infinite values in other places"
    elif beyond := int(np.sum(errors > atol + rtol * np.abs(want[finite]))):
        fault = f"{beyond} of {want.size} values are beyond the tolerance"
    else:
        fault = _BLANK if want.size and not errors.size else ""
    return Difference(float(errors.max()) if errors.size else None, atol, rtol, errors.size, fault)


def worst(differences: Iterable[Difference]) -> Difference:
    def badness(each: Difference) -> tuple[bool, bool, float]:
        return bool(each.fault), each.count > 0, each.error or 0

    return max(differences, key=badness, default=Difference(None, 0, 0, 0))
