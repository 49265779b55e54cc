"""What the new nodes must keep to on a target, and what is fast there."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

Operators = Mapping[tuple[str, int], int]  # (operator, operand type) -> first opset


@dataclass(frozen=True)
class Tuning:
    """The order in which forms are tried. Each of them computes the same."""

    rows_from: int = 16  # from this many channels on, gather rows of a channels-last copy
    rows_reads: float = 1 / 3  # and only if at least so many reads fall on the average pixel
    weigh_rows_from: int = 16  # from this many channels on, weigh the rows as they lie
    matmul_from: int | None = None  # from this many elements per point on, weigh them by MatMul
    pack_up_to: int = 0  # with at most this many channels, gather a point's corners as one row
    by_corner_from: int | None = None  # from this many channels on, each corner has its own Gather
    cache: int = 0  # elements of X from which on small images are read one at a time
    margin: bool = False  # whether a copy of X with zeros around it beats a mask
    fuses_from: int | None = None  # from this head size on, an attention block is one operation
    pyramids: bool = False  # whether fewer nodes are worth a copy of a pyramid's levels
    tile: int = 2**23  # elements that are gathered at once: a bound on memory, or a CPU's cache
    most_tiles: int = 8  # of one sampler, unless they share their indices


@dataclass(frozen=True)
class Profile:
    name: str  # for messages
    operators: Operators
    workarounds: frozenset[str]  # names in emit/workarounds.py
    tuning: Tuning = field(default_factory=Tuning)
    spare: Operators = field(default_factory=dict)  # it has these too; they serve as substitutes
    last_opsets: Mapping[str, int] = field(default_factory=dict)  # of operators that it then breaks
    max_rank: int | None = None  # of any new tensor
    static_shapes: bool = False  # it takes no dynamic size
    index_bits: int = 31  # a table has at most 2**index_bits entries
    preferred_index_bits: int | None = None  # larger tables are cut up where that is possible
    fold_limit: int = 0  # constants of up to this many entries are computed ahead
    finite_inputs: bool = False  # it is documented to take no NaN or Inf, in pixels or coordinates
    may_run_float16: bool = False  # it may compute float32 nodes in float16
    prefers_gather_free: bool = False
    reflect_by_clip: bool = False  # its device may have no Floor
    rank4_reshapes_only: bool = False  # a Reshape must be 4-D and keep the last axis
    on_cpu: frozenset[str] = frozenset()  # operators that it allows, but does not run on its device

    @property
    def max_elements(self) -> int:
        """Kernels that take int32 indices also count a tensor's elements in int32."""
        return 1 << max(self.index_bits, 31)

    def with_operators(self, more: Operators) -> "Profile":
        return replace(self, operators={**more, **self.operators})

    def allows(self, op_type: str, dtype: int, opset: int) -> bool:
        if opset > self.last_opsets.get(op_type, opset):
            return False
        return opset >= self.operators.get((op_type, dtype), opset + 1)
