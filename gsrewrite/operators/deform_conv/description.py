from dataclasses import dataclass

from gsrewrite.model.tensors import Tensor, either
from gsrewrite.operators.base import Description, NodeTraits


@dataclass(frozen=True)
class DeformConv(Description):
    """image (N, C, *sizes), filters (O, C / groups, *kernel) -> (N, O, *points).

    With G offset groups and K kernel taps, offset is (N, G·K·rank, *points) and mask is
    (N, G·K, *points).
    """

    image: Tensor
    filters: Tensor
    offset: Tensor
    bias: Tensor | None
    mask: Tensor | None
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]  # before each axis; offset's shape implies those after
    dilations: tuple[int, ...]
    groups: int
    offset_groups: int
    joint: bool = False  # the mask's logits follow the offsets, in the same tensor

    @property
    def result(self) -> Tensor:
        batch = either(self.image.dims[0], self.offset.dims[0])
        return Tensor("", self.image.dtype, (batch, self.filters.dims[0], *self.offset.dims[2:]))

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits("DeformConv", {self.image.dtype}, len(self.kernel) + 2)

    def __str__(self) -> str:
        return "deformable convolution " + "x".join(map(str, self.kernel))
