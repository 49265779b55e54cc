from dataclasses import dataclass

from gsrewrite.model.tensors import Tensor, either, unknown_size
from gsrewrite.operators.record import Description, Use


@dataclass(frozen=True)
class AffineGrid(Description):
    """theta (N, rank, rank + 1), size = (N, C, *sizes) -> (N, *sizes, rank)."""

    theta: Tensor
    size: Tensor
    rank: int
    aligned: bool

    @property
    def result(self) -> Tensor:
        known = (
            [None] * (self.rank + 2) if self.size.content is None else self.size.content.tolist()
        )
        batch, _, *sizes = (unknown_size() if size is None else size for size in known)
        return Tensor("", self.theta.dtype, (either(self.theta.dims[0], batch), *sizes, self.rank))

    @property
    def use(self) -> Use:
        lone = any((self.result.static(1 + axis) or 1) == 1 for axis in range(self.rank))
        types, rank = {self.theta.dtype}, self.rank + 2
        return Use("AffineGrid", types, rank, aligned=self.aligned, lone_pixel=lone)

    def __str__(self) -> str:
        return f"{self.rank}-D affine grid" + " aligned" * self.aligned
