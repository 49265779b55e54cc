"""A target, as the rest of the package sees it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from gsrewrite.emit.profile import Operators, Profile
from gsrewrite.model.tensors import type_name
from gsrewrite.targets.native import Product

Shape = tuple[Any, ...]
PlacementCheck = Literal["axis_over_8192", "unaligned_reshape", "rank_over_5"]


@dataclass(frozen=True)
class Target:
    profile: Profile  # what the new nodes must keep to
    covers: str
    evidence: str  # how it is known
    products: tuple[Product, ...]  # a version selects the first; without one, all must run a node
    runtime: str | None = None  # the adapter that can try a model on it
    prefers_native: bool = False  # as if --keep-native were always given
    newest_opset: int | None = None  # a model above it is lowered to it
    version: str | None = None  # as the user wrote it
    placement_checks: tuple[PlacementCheck, ...] = ()
    also_runs: Operators = field(default_factory=dict)  # beyond what the new nodes may use
    described: bool = False  # by the user, with a file or --without
    without: frozenset[str] = frozenset()  # what the user took away, as "Floor" or "Split:int32"
    flags: tuple[str, ...] = ()  # the words that select it on a command line

    @property
    def name(self) -> str:
        return self.profile.name

    def lacks(self, op_type: str, dtype: int) -> bool:
        """Whether the user took this operator away, for this type or for all."""
        return not self.without.isdisjoint({op_type, f"{op_type}:{type_name(dtype)}"})

    def doubts(self, op_type: str, source: Shape, result: Shape) -> str:
        """What an NPU's compiler may do wrong with a node of these shapes, or ""."""
        risks = (_CHECKS[name](op_type, source, result) for name in self.placement_checks)
        return next(filter(None, risks), "")


def _axis_over_8192(op_type: str, source: Shape, result: Shape) -> str:
    if op_type != "Reshape" and max(result, default=0) > 8192:
        return "overflow a register for an axis over 8192"
    return ""


def _unaligned_reshape(op_type: str, source: Shape, result: Shape) -> str:
    if op_type != "Reshape":
        return ""
    if len(source) == len(result) == 4:
        keeps_channels = source[:2] == result[:2] and source[1] % 8 == 0
        if keeps_channels or source[3] == result[3]:
            return ""
    if any(math.prod(shape[-2:]) % 8 for shape in (source, result)):
        return "run a Reshape on the CPU or overflow a register, for a plane not divisible by 8"
    return ""


def _rank_over_5(op_type: str, source: Shape, result: Shape) -> str:
    if max(len(source), len(result)) > 5:
        return f"run a {op_type} of more than 5 axes on the CPU"
    return ""


_CHECKS: dict[PlacementCheck, Callable[[str, Shape, Shape], str]] = {
    "axis_over_8192": _axis_over_8192,
    "unaligned_reshape": _unaligned_reshape,
    "rank_over_5": _rank_over_5,
}
