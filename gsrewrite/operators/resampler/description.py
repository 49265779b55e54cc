from dataclasses import dataclass

from gsrewrite.model.tensors import Tensor, either
from gsrewrite.operators.record import Description


@dataclass(frozen=True)
class Resampler(Description):
    """image (N, H, W, C), read linearly at pixel positions (N, ..., 2) of (x, y) -> (N, ..., C)."""

    image: Tensor
    points: Tensor

    @property
    def result(self) -> Tensor:
        x, at = self.image.dims, self.points.dims
        return Tensor("", self.image.dtype, (either(x[0], at[0]), *at[1:-1], x[3]))

    def __str__(self) -> str:
        return "channels-last resampler"
