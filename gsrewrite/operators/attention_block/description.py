from dataclasses import dataclass

from gsrewrite.model.tensors import Tensor, product
from gsrewrite.operators.record import Description


@dataclass(frozen=True)
class Level:
    """One GridSample of an exported attention block."""

    grid: Tensor  # (N·M, Q, P, 2)
    shape: Tensor  # holds the image's shape, (N·M, D, H, W)


@dataclass(frozen=True)
class AttentionBlock(Description):
    """value (N, S, M, D) cut into consecutive levels, weights (N·M, 1, Q, ΣP) -> (N·M, D, Q)."""

    value: Tensor
    levels: tuple[Level, ...]
    weights: Tensor

    @property
    def result(self) -> Tensor:
        batch, _, heads, depth = self.value.dims
        return Tensor("", self.value.dtype, (product([batch, heads]), depth, self.weights.dims[2]))

    def __str__(self) -> str:
        return f"deformable attention block, {len(self.levels)} levels"
