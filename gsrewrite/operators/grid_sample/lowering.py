"""GridSample: normalised coordinates become pixel positions."""

from gsrewrite.emit import quirks
from gsrewrite.emit.builder import Builder, Size, Value, cast, multiply
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.sampling import Lowered, Workload
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import copy_type, real_type, restore
from gsrewrite.sampling.taps import Axis


def lower(b: Builder, sampler: GridSample) -> Lowered:
    batch, channels = b.size((sampler.image, 0), (sampler.grid, 0)), b.size((sampler.image, 1))
    sizes = tuple(b.size((sampler.image, 2 + a)) for a in range(sampler.rank))
    shape = [b.size((sampler.grid, a)) for a in sampler.point_axes]
    points = multiply(shape)

    grid = (
        b.coordinates(sampler.grid).cast(real_type(b, sampler.image, sampler.grid))
        / sampler.grid_span
    )
    if sampler.grid_axis == 1:
        grid = grid.reshape(batch, sampler.rank, 1, points)
    else:  # arithmetic over a last axis of 2 or 3 is slow
        grid = quirks.swapped(grid, 1, batch * points, sampler.rank)
    xyz = [part.reshape(batch, 1, points) for part in grid.split(1, [1] * sampler.rank)]
    axes = [_axis(sampler, size, coordinate) for size, coordinate in zip(sizes, reversed(xyz))]

    dtype = (
        copy_type(b, sampler.image) if sampler.mode == "nearest" else real_type(b, sampler.image)
    )
    work = Workload(batch, channels, sizes, points)
    total, method = sample(b.pixels(sampler.image), work, axes, sampler.mode, dtype)
    return Lowered(restore(total, sampler.image.dtype).reshape(batch, channels, *shape), method)


def standard_node(b: Builder, sampler: GridSample) -> Lowered:
    """The same sampler as the standard's own node, for a target that runs it."""
    grid = b.coordinates(sampler.grid) / sampler.grid_span
    if sampler.grid_axis == 1:
        grid = grid.transpose(0, *sampler.point_axes, 1)
    options = {"mode": sampler.mode_name(b.opset), "padding_mode": sampler.padding}
    attributes = options | {"align_corners": int(sampler.aligned)}
    (result,) = b.append(
        "GridSample", [b.pixels(sampler.image), grid], sampler.image.dtype, 1, attributes
    )
    return Lowered(result, "standard GridSample")


def _axis(sampler: GridSample, size: Size, g: Value) -> Axis:
    """-1 and 1 are the centres of the edge pixels if aligned, else their outer edges."""
    middle = cast(size - 1, g.dtype) * 0.5
    scale = middle if sampler.aligned else cast(size, g.dtype) * 0.5
    if sampler.mode == "nearest":  # rounding decides ties, so keep PyTorch's order of operations
        return Axis(
            size, g + 1, scale, 0 if sampler.aligned else -0.5, sampler.padding, sampler.aligned
        )
    return Axis(size, g, scale, middle, sampler.padding, sampler.aligned)
