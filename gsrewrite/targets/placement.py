"""Shapes that an NPU's compiler may mishandle. A target lists these checks by name.

Each takes an operator and the shapes of its first input and output. It returns what the compiler
may do, or "" if no fault is known.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

Shape = tuple[Any, ...]
Check = Literal["axis_over_8192", "unaligned_reshape", "rank_over_5"]


def _axis_over_8192(op_type: str, source: Shape, result: Shape) -> str:
    if op_type != "Reshape" and max(result, default=0) > 8192:
        return "overflow a register for an axis over 8192"
    return ""


def _unaligned_reshape(op_type: str, source: Shape, result: Shape) -> str:
    if op_type != "Reshape":
        return ""
    if len(source) == len(result) == 4 and (
        source[3] == result[3] or (source[:2] == result[:2] and source[1] % 8 == 0)
    ):
        return ""
    if any(math.prod(shape[-2:]) % 8 for shape in (source, result)):
        return "run a Reshape on the CPU or overflow a register, for a plane not divisible by 8"
    return ""


def _rank_over_5(op_type: str, source: Shape, result: Shape) -> str:
    if max(len(source), len(result)) > 5:
        return f"run a {op_type} of more than 5 axes on the CPU"
    return ""


CHECKS: dict[Check, Callable[[str, Shape, Shape], str]] = {
    "axis_over_8192": _axis_over_8192,
    "unaligned_reshape": _unaligned_reshape,
    "rank_over_5": _rank_over_5,
}
