import math
from dataclasses import dataclass

from gsrewrite.model.tensors import BFLOAT16, FLOAT16, Tensor, either, type_name
from gsrewrite.operators.record import Description, Use
from gsrewrite.sampling import Mode, Padding

_STEPS: dict[int, float] = {FLOAT16: 2**-11, BFLOAT16: 2**-8}  # between two numbers just below 1
_FINE = 1 / 16  # of a pixel: a smaller step is not worth a warning


@dataclass(frozen=True)
class GridSample(Description):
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
    def result(self) -> Tensor:
        x, grid = self.image.dims, self.grid.dims
        return Tensor(
            "", self.image.dtype, (either(x[0], grid[0]), x[1], *(grid[a] for a in self.point_axes))
        )

    @property
    def use(self) -> Use:
        dynamic = not all(isinstance(size, int) for size in (*self.image.dims, *self.grid.dims))
        kind = self.mode, self.padding, self.aligned
        return Use(
            "GridSample", {self.image.dtype, self.grid.dtype}, self.rank + 2, *kind, dynamic=dynamic
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        """A coarse grid moves every point, with or without a rewrite."""
        sizes = [self.image.static(2 + axis) for axis in range(self.rank)]
        longest = max(filter(None, sizes), default=0) - self.aligned
        if self.grid.step is not None:
            step, kind, way_out = (
                self.grid.step / self.grid_span,
                "quantized",
                "exclude the grid from quantization",
            )
        elif (step := _STEPS.get(self.grid.dtype, 0)) and (
            None in sizes or step * longest / 2 > _FINE
        ):
            kind, way_out = type_name(self.grid.dtype), "compute the grid in float32"
        else:
            return ()
        if math.isnan(step):
            amount = "a step that is set at run time"
        elif None in sizes:
            amount = f"a step of {step * 500:.3g} pixels per 1000 pixels of image"
        else:
            amount = f"a step of {step * longest / 2:.3g} pixels"
        return (f"its grid is {kind}, with {amount}; {way_out}",)

    @property
    def rounds(self) -> bool:
        return self.mode == "nearest"

    def __str__(self) -> str:
        return f"{self.rank + 2}-D {self.mode}/{self.padding}" + " aligned" * self.aligned
