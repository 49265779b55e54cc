from dataclasses import dataclass

from gsrewrite.model.tensors import Tensor, either
from gsrewrite.operators.record import Description


@dataclass(frozen=True)
class BevAttention(Description):
    """value (N, S, M, D) -> (N, Q, M, D), with levels that lie end to end.

    Point p of a level is at anchor p mod A, moved by an offset in that level's pixels.
    """

    value: Tensor
    shapes: Tensor  # (L, 2): each level's height and width
    anchors: Tensor  # (N, Q, ..., 2·A) in [0, 1]
    offsets: Tensor  # (N, Q, M, L, P, 2), in any shape
    logits: Tensor  # (N, Q, M, L·P), in any shape
    levels: int
    points: int
    anchor_count: int

    @property
    def result(self) -> Tensor:
        (batch, _, heads, depth), at = self.value.dims, self.anchors.dims
        return Tensor("", self.value.dtype, (either(batch, at[0]), at[1], heads, depth))

    def __str__(self) -> str:
        return "anchored deformable attention"
