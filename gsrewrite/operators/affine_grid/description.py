from dataclasses import dataclass, replace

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
        image, *pixels = ((self.result.static(axis) or 1) == 1 for axis in range(1 + self.rank))
        use = Use("AffineGrid", {self.theta.dtype}, self.rank + 2, aligned=self.aligned)
        return replace(use, lone_pixel=any(pixels), lone_image=image)

    def __str__(self) -> str:
        return f"{self.rank}-D affine grid" + " aligned" * self.aligned
