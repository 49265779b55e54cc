from dataclasses import dataclass

from gsrewrite.model.tensors import Tensor
from gsrewrite.operators.record import Description
from gsrewrite.sampling import Mode


@dataclass(frozen=True)
class Rotate(Description):
    """image (C, H, W), turned by an angle in degrees about a centre (x, y) in pixels."""

    image: Tensor
    angle: Tensor
    centre: Tensor
    mode: Mode

    @property
    def result(self) -> Tensor:
        return Tensor("", self.image.dtype, self.image.shape)

    @property
    def rounds(self) -> bool:
        return self.mode == "nearest"

    def __str__(self) -> str:
        return f"{self.mode} rotation"
