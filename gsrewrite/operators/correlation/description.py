from dataclasses import dataclass

from gsrewrite.model.tensors import Tensor
from gsrewrite.operators.record import Description


@dataclass(frozen=True)
class Correlation(Description):
    """volume (B, H, W, W2), coords (B, 1 or more, H, W) in pixels -> (B, 2 radius + 1, H, W)."""

    volume: Tensor
    coords: Tensor
    radius: int

    @property
    def result(self) -> Tensor:
        batch, height, width, _ = self.volume.dims
        return Tensor("", self.volume.dtype, (batch, 2 * self.radius + 1, height, width))

    def __str__(self) -> str:
        return f"correlation lookup, radius {self.radius}"
