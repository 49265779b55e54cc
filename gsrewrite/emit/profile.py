"""What the builder and the sampling know of a target. They never see which runtime it is."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gsrewrite.emit.quirks import Quirk

Operators = Mapping[tuple[str, int], int]  # (operator, operand type) -> first opset


@dataclass(frozen=True)
class Tuning:
    """What is fast. No entry changes whether a model loads, or what it computes."""

    rows_from: int = 16  # from this many channels on, gather channels-last rows
    fuses_from: int | None = None  # from this head size on, an attention block is one operation
    tile: int = 2**23  # elements that are gathered at once: a bound on memory, or a CPU's cache
    cache: int = 0  # elements that a CPU holds, where its tiles are too large for that
    most_tiles: int = 8  # of one sampler
    matmul_from: int | None = None  # from this many elements per point on, weigh rows by MatMul
    repeats_up_to: int = 0  # over rows of up to this many channels, broadcasting is slow
    sums_by: Literal["ReduceSum", "MatMul", "halves", "only halves"] = "ReduceSum"
    margin: bool = False  # whether a zero border around a copy of X beats masking
    ramps_up_to: int = 0  # points × pixels for which the gather-free form is the best
    shuns_reshapes: bool = False  # its device has only those of rank 4 that keep the last axis


class NativeKind(NamedTuple):
    rank: int  # of the image
    mode: str
    padding: str
    prepared: bool = False  # it is right only if no point is a tie, or needs reflecting


# The target's own float32 GridSample nodes that a replacement may use, and the name of each.
NativeSamplers = Mapping[NativeKind, str]


@dataclass(frozen=True)
class Profile:
    name: str  # for messages
    operators: Operators
    quirks: Set[Quirk]
    index_bits: int = 31  # a table has at most 2**index_bits entries
    tuning: Tuning = field(default_factory=Tuning)
    on_cpu: frozenset[str] = frozenset()  # operators that it allows, but does not run on its device
    max_rank: int | None = None  # of any new tensor
    static_shapes: bool = False  # it takes no dynamic size
    finite_inputs: bool = False  # it is documented to take no NaN or Inf, in pixels or coordinates
    spare: Operators = field(default_factory=dict)  # it has these too; they serve as substitutes
    last_opsets: Mapping[str, int] = field(default_factory=dict)  # of operators that it then breaks

    @property
    def max_elements(self) -> int:
        """Kernels that take int32 indices also count a tensor's elements in int32."""
        return 1 << max(self.index_bits, 31)

    def allows(self, op_type: str, dtype: int, opset: int) -> bool:
        if opset > self.last_opsets.get(op_type, opset):
            return False
        return opset >= self.operators.get((op_type, dtype), opset + 1)
