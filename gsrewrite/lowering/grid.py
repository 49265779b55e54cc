"""GridSample: normalised coordinates become pixel positions."""

from gsrewrite.description import GridSample
from gsrewrite.emit.builder import Builder, Size, Value, cast, multiply
from gsrewrite.sampling import Lowered, sample
from gsrewrite.sampling.choice import Workload
from gsrewrite.sampling.precision import copy_type, real_type, restore
from gsrewrite.sampling.taps import Axis


def lower_grid_sample(b: Builder, op: GridSample) -> Lowered:
    batch, channels = b.size((op.image, 0), (op.grid, 0)), b.size((op.image, 1))
    sizes = tuple(b.size((op.image, 2 + a)) for a in range(op.rank))
    shape = [b.size((op.grid, a)) for a in op.point_axes]
    points = multiply(shape)

    grid = b.coordinates(op.grid).cast(real_type(b, op.image, op.grid)) / op.grid_span
    if op.grid_axis == 1:
        grid = grid.reshape(batch, op.rank, 1, points)
    else:  # arithmetic over a last axis of 2 or 3 is slow
        grid = grid.reshape(1, 1, batch * points, op.rank).transpose(0, 3, 1, 2)
    # The change of rank stops ONNX Runtime from moving that Transpose to where WebGPU lacks it.
    xyz = [part.reshape(batch, 1, points) for part in grid.split(1, [1] * op.rank)]
    axes = [_axis(op, size, coordinate) for size, coordinate in zip(sizes, reversed(xyz))]

    dtype = copy_type(b, op.image) if op.mode == "nearest" else real_type(b, op.image)
    work = Workload(batch, channels, sizes, points)
    total, method = sample(b.pixels(op.image), work, axes, op.mode, dtype)
    return restore(total, op.image.dtype).reshape(batch, channels, *shape), method


def standard_node(b: Builder, op: GridSample) -> Lowered:
    """The same sampler as the standard's own node, for a target that runs it."""
    grid = b.coordinates(op.grid) / op.grid_span
    if op.grid_axis == 1:
        grid = grid.transpose(0, *op.point_axes, 1)
    options = {"mode": op.mode_name(b.opset), "padding_mode": op.padding}
    attributes = options | {"align_corners": int(op.aligned)}
    (result,) = b.append("GridSample", [b.pixels(op.image), grid], op.image.dtype, 1, attributes)
    return result, "standard GridSample"


def _axis(op: GridSample, size: Size, g: Value) -> Axis:
    """-1 and 1 are the centres of the edge pixels if aligned, else their outer edges."""
    middle = cast(size - 1, g.dtype) * 0.5
    scale = middle if op.aligned else cast(size, g.dtype) * 0.5
    if op.mode == "nearest":  # rounding decides ties, so keep PyTorch's order of operations
        return Axis(size, g + 1, scale, 0 if op.aligned else -0.5, op.padding, op.aligned)
    return Axis(size, g, scale, middle, op.padding, op.aligned)
