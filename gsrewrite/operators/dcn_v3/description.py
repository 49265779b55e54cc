from dataclasses import dataclass

from gsrewrite.model.tensors import Tensor, either
from gsrewrite.operators.record import Description


@dataclass(frozen=True)
class DcnV3(Description):
    """image (N, H, W, G·D), offsets (N, Ho, Wo, G·K·2), mask (N, Ho, Wo, G·K) -> (N, Ho, Wo, G·D).

    Without a mask, each group's K weights follow its offsets, and spare channels follow them all.
    Every pair here is (x, y).
    """

    image: Tensor
    offsets: Tensor
    mask: Tensor | None
    groups: int
    depth: int
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    dilations: tuple[int, ...]
    scale: float  # of the offsets, and of the window about its centre
    hollow: bool  # the middle tap is left out

    @property
    def taps(self) -> list[tuple[int, int]]:
        """Each tap's column and row in the kernel."""
        width, height = self.kernel
        every = ((column, row) for column in range(width) for row in range(height))
        return [tap for tap in every if not (self.hollow and tap == (width // 2, height // 2))]

    @property
    def result(self) -> Tensor:
        batch = either(self.image.dims[0], self.offsets.dims[0])
        return Tensor(
            "", self.image.dtype, (batch, *self.offsets.dims[1:3], self.groups * self.depth)
        )

    def __str__(self) -> str:
        return f"DCNv{3 if self.mask else 4} {self.kernel[1]}x{self.kernel[0]}"
