from dataclasses import dataclass

from gsrewrite.model.tensors import Tensor, either
from gsrewrite.operators.record import Description


@dataclass(frozen=True)
class Aggregation(Description):
    """features (N, S, C), summed over points, cameras and levels -> (N, A, C).

    A location serves every level of its camera, and adds nothing unless it is inside (0, 1).
    """

    features: Tensor
    shapes: Tensor  # (cameras, L, 2): each level's height and width
    starts: Tensor  # (cameras, L)
    locations: Tensor  # (N, A, P, cameras, 2)
    weights: Tensor  # (N, A, P, cameras, L, G), each for C / G channels
    cameras: int
    levels: int
    groups: int

    @property
    def result(self) -> Tensor:
        (batch, _, channels), at = self.features.dims, self.locations.dims
        return Tensor("", self.features.dtype, (either(batch, at[0]), at[1], channels))

    def __str__(self) -> str:
        return f"deformable aggregation, {self.cameras} cameras"
