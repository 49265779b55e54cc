"""Compare two arrays within a tolerance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gsrewrite.tensors import Array


@dataclass(frozen=True)
class Difference:
    error: float | None  # the largest, over the entries that are finite in both
    atol: float
    rtol: float
    count: int  # of the numbers that were compared
    fault: str = ""  # empty if they agree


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
    beyond = int(np.sum(errors > atol + rtol * np.abs(want[finite])))
    fault = f"{beyond} of {want.size} values are beyond the tolerance" if beyond else ""
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        fault = "NaN or infinite values in other places"
    return Difference(float(errors.max()) if errors.size else None, atol, rtol, errors.size, fault)


def typical(expected: Array) -> float:
    """The size of an output's larger values. A few huge ones must not loosen a tolerance."""
    sizes = np.abs(expected.astype(np.float64))
    sizes = sizes[(sizes > 0) & (sizes < 1e30)]
    return float(np.quantile(sizes, 0.9)) if sizes.size else 1e-3


def worst(differences: list[Difference]) -> Difference:
    return max(differences, key=lambda each: (bool(each.fault), each.count > 0, each.error or 0))
