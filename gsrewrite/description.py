"""What a sampler computes, whichever exporter wrote it. Dialects write these; lowerings read them.

Each tensor named here has a known rank. `result` is the type and shape of the one output.
"""

from dataclasses import dataclass
from typing import Literal

from gsrewrite.model.tensors import Dim, Symbolic, Tensor, product, unknown_size

Mode = Literal["linear", "nearest", "cubic"]
Padding = Literal["zeros", "border", "reflection"]
Result = tuple[int, tuple[Dim, ...]]


def _either(*same: Dim) -> Dim:
    """The best known of several sizes that are equal at run time."""
    return min(same, key=lambda size: isinstance(size, Symbolic))


@dataclass(frozen=True)
class GridSample:
    """image (N, C, *sizes), grid (N, *points, rank) -> (N, C, *points)."""

    image: Tensor
    grid: Tensor
    mode: Mode
    padding: Padding
    aligned: bool
    grid_axis: int = -1  # where the grid keeps (x, y, z): last, or 1
    grid_span: float = 1  # the grid value at the image's edge

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.image.dims) - 2

    @property
    def first_opset(self) -> int:
        """From this opset on, the standard node can say the same."""
        return 16 if self.rank == 2 else 20

    def mode_name(self, opset: int) -> str:
        return "bi" * (opset < 20 and self.mode != "nearest") + self.mode

    @property
    def point_axes(self) -> range:
        return range(2, self.rank + 2) if self.grid_axis == 1 else range(1, self.rank + 1)

    @property
    def result(self) -> Result:
        x, grid = self.image.dims, self.grid.dims
        return self.image.dtype, (_either(x[0], grid[0]), x[1], *(grid[a] for a in self.point_axes))

    def __str__(self) -> str:
        return f"{self.rank + 2}-D {self.mode}/{self.padding}" + " aligned" * self.aligned


@dataclass(frozen=True)
class AffineGrid:
    """theta (N, rank, rank + 1), size = (N, C, *sizes) -> (N, *sizes, rank)."""

    theta: Tensor
    size: Tensor
    rank: int
    aligned: bool

    @property
    def result(self) -> Result:
        known = (
            [None] * (self.rank + 2) if self.size.content is None else self.size.content.tolist()
        )
        batch, _, *sizes = (unknown_size() if size is None else size for size in known)
        return self.theta.dtype, (_either(self.theta.dims[0], batch), *sizes, self.rank)

    def __str__(self) -> str:
        return f"{self.rank}-D affine grid" + " aligned" * self.aligned


@dataclass(frozen=True)
class Correlation:
    """volume (B, H, W, W2), coords (B, 1 or more, H, W) in pixels -> (B, 2 radius + 1, H, W)."""

    volume: Tensor
    coords: Tensor
    radius: int

    @property
    def result(self) -> Result:
        batch, height, width, _ = self.volume.dims
        return self.volume.dtype, (batch, 2 * self.radius + 1, height, width)

    def __str__(self) -> str:
        return f"correlation lookup, radius {self.radius}"


@dataclass(frozen=True)
class Attention:
    """value (N, S, M, D), locations (N, Q, M, L, P, 2), weights (N, Q, M, L, P) -> (N, Q, M, D)."""

    value: Tensor
    shapes: Tensor  # (L, 2): each level's height and width
    starts: Tensor  # (L): each level's first row of value
    locations: Tensor
    weights: Tensor
    levels: int
    merge_heads: bool  # the result is (N, Q, M·D)

    @property
    def result(self) -> Result:
        (batch, _, heads, depth), at = self.value.dims, self.locations.dims
        heads = _either(heads, at[2])
        tail = (product([heads, depth]),) if self.merge_heads else (heads, depth)
        return self.value.dtype, (_either(batch, at[0]), at[1], *tail)

    def __str__(self) -> str:
        return "deformable attention"


@dataclass(frozen=True)
class Level:
    """One GridSample of an exported attention block."""

    grid: Tensor  # (N·M, Q, P, 2)
    shape: Tensor  # holds the image's shape, (N·M, D, H, W)


@dataclass(frozen=True)
class AttentionBlock:
    """value (N, S, M, D) cut into consecutive levels, weights (N·M, 1, Q, ΣP) -> (N·M, D, Q)."""

    value: Tensor
    levels: tuple[Level, ...]
    weights: Tensor

    @property
    def result(self) -> Result:
        batch, _, heads, depth = self.value.dims
        return self.value.dtype, (product([batch, heads]), depth, self.weights.dims[2])

    def __str__(self) -> str:
        return f"deformable attention block, {len(self.levels)} levels"


@dataclass(frozen=True)
class DeformConv:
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

    @property
    def result(self) -> Result:
        batch = _either(self.image.dims[0], self.offset.dims[0])
        return self.image.dtype, (batch, self.filters.dims[0], *self.offset.dims[2:])

    def __str__(self) -> str:
        return "deformable convolution " + "x".join(map(str, self.kernel))


Description = GridSample | AffineGrid | Correlation | Attention | AttentionBlock | DeformConv
