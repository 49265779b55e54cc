from dataclasses import dataclass

from gsrewrite.model.tensors import Dim, Tensor, product, quotient, unknown_size
from gsrewrite.operators.record import Description


@dataclass(frozen=True)
class Level:
    """One GridSample of an exported attention block."""

    grid: Tensor  # (N·M, Q, P, 2)
    shape: Tensor  # holds the image's shape, (N·M, D, H, W)


@dataclass(frozen=True)
class AttentionBlock(Description):
    """value (N, S, M, D) cut into consecutive levels, weights (N·M, 1, Q, ΣP) -> (N·M, D, Q)."""

    value: Tensor  # or (N, S, M·D)
    levels: tuple[Level, ...]
    weights: Tensor
    depth: int

    @property
    def heads(self) -> Dim:
        return quotient(product(self.value.dims[2:]), self.depth) or unknown_size()

    @property
    def result(self) -> Tensor:
        images = product([self.value.dims[0], self.heads])
        return Tensor("", self.value.dtype, (images, self.depth, self.weights.dims[2]))

    def __str__(self) -> str:
        return f"deformable attention block, {len(self.levels)} levels"
