from dataclasses import dataclass

from gsrewrite.model.tensors import Tensor, either, product
from gsrewrite.operators.record import Description


@dataclass(frozen=True)
class Attention(Description):
    """value (N, S, M, D), locations (N, Q, M, L, P, 2), weights (N, Q, M, L, P) -> (N, Q, M, D)."""

    value: Tensor
    shapes: Tensor  # (L, 2): each level's height and width
    starts: Tensor  # (L): each level's first row of value
    locations: Tensor
    weights: Tensor
    levels: int
    merge_heads: bool  # the result is (N, Q, M·D)

    @property
    def result(self) -> Tensor:
        (batch, _, heads, depth), at = self.value.dims, self.locations.dims
        heads = either(heads, at[2])
        tail = (product([heads, depth]),) if self.merge_heads else (heads, depth)
        return Tensor("", self.value.dtype, (either(batch, at[0]), at[1], *tail))

    def __str__(self) -> str:
        return "deformable attention"
