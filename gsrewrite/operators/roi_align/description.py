from dataclasses import dataclass
from typing import Literal

from gsrewrite.model.tensors import Tensor
from gsrewrite.operators.base import Description, NodeTraits


@dataclass(frozen=True)
class RoiAlign(Description):
    """maps (N, C, H, W), boxes (R, 4 to 6) -> (R, C, *bins).

    A box is (x1, y1, x2, y2), or (x, y, width, height, angle) if rotated. Without `indices`, the
    index of its image comes first. A sample more than a pixel outside is 0; the others are clamped.
    """

    maps: tuple[Tensor, ...]
    boxes: Tensor
    indices: Tensor | None
    bins: tuple[int, int]  # rows, columns
    scales: tuple[float, ...]  # of each map
    samples: int  # along each side of a bin; 0: as many as that side is long, rounded up
    pooling: Literal["mean", "largest sample", "largest corner"]
    aligned: bool  # boxes are moved by half a pixel
    turns: int = 0  # 1 if rotated, or -1 if clockwise
    finest: float = 0  # a box of this size times 2^k is read from map k
    enlarges: float = 0  # each side by this factor, if above 0

    @property
    def shortest(self) -> float | None:
        """The least side of a box, in the map's pixels."""
        return None if self.aligned else 1

    @property
    def result(self) -> Tensor:
        first = self.maps[0]
        return Tensor(
            "", first.dtype or self.boxes.dtype, (self.boxes.dims[0], first.dims[1], *self.bins)
        )

    @property
    def traits(self) -> NodeTraits:
        mode = "avg" if self.pooling == "mean" else "max"
        dynamic = not all(isinstance(size, int) for size in (*self.maps[0].dims, *self.boxes.dims))
        return NodeTraits(
            "RoiAlign", {self.result.dtype}, 4, mode, aligned=self.aligned, dynamic=dynamic
        )

    @property
    def first_opset(self) -> int:
        return 16 if self.aligned else 10

    @property
    def is_separable(self) -> bool:
        """Whether it takes the mean of upright bins, with as many samples as they are long."""
        return not self.samples and self.pooling == "mean" and not self.turns

    @property
    def method(self) -> str:
        return (
            "two MatMuls" if self.is_separable else "" if self.samples else "a Loop over the boxes"
        )

    def __str__(self) -> str:
        kind = "rotated " if self.turns else ""
        kind += "multi-level " if len(self.maps) > 1 else ""
        return f"{kind}RoiAlign {self.bins[0]}x{self.bins[1]}, {self.pooling}"
