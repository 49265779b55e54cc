"""Normalised coordinates become pixel positions."""

from collections.abc import Sequence
from dataclasses import replace

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import Labelled, label
from gsrewrite.emit.value import Size, multiply
from gsrewrite.model.tensors import INTEGERS, Tensor
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.sampling import Axis, Level, Lowered, Mode, Padding, Sampling
from gsrewrite.sampling.forms import sample
from gsrewrite.sampling.precision import copy_type, real_type, resolves, restore


def lower(b: Builder, sampler: GridSample) -> Lowered:
    batch = b.size((sampler.image, 0), (sampler.grid, 0))
    points = [b.size((sampler.grid, axis)) for axis in sampler.point_axes]
    grid = b.coordinates(sampler.grid).cast(real_type(b, sampler.image, sampler.grid))
    layout = {"n": batch, "p": multiply(points), "r": sampler.rank}
    order = "nrp" if sampler.grid_axis == 1 else "npr"
    at = Labelled(grid / sampler.grid_span, {letter: layout[letter] for letter in order})
    return sample_grid(sampler.image, at, points, sampler.mode, sampler.padding, sampler.aligned)


def sample_grid(
    x: Tensor,
    grid: Labelled,
    points: Sequence[Size],
    mode: Mode,
    padding: Padding,
    aligned: bool,
    maps: Sequence[tuple[float, float]] = (),
) -> Lowered:
    """Sample x (N, C, *sizes). `maps` has the (scale, shift) that each axis's grid lacks."""
    b, dtype = grid.value.builder, grid.value.dtype
    sizes = [b.size((x, axis)) for axis in range(len(x.dims) - 1, 1, -1)]
    image = label(b.pixels(x), n=grid["n"], c=b.size((x, 1)), s=multiply(sizes))
    axes = [
        Axis.of_grid(size, aligned, dtype, *scaled)
        for size, scaled in zip(sizes, maps or [(1, 0)] * len(sizes))
    ]
    s = Sampling(image, (Level(tuple(axes)),), grid, real_type(b, x), mode, padding, aligned)
    s = replace(s, columns=points[-1])
    if mode == "nearest":  # rounding decides ties, so keep PyTorch's order of operations
        axes = [replace(axis, shift=0 if aligned else -0.5, lead=1) for axis in axes]
        s = replace(s, levels=(Level(tuple(axes)),), dtype=copy_type(b, x))

    shape, nearest = (image["n"], image["c"], *points), None
    samples = sample(s)
    total = samples.result.arrange("n", "c", "p").reshape(*shape)
    if x.dtype in INTEGERS and mode != "nearest" and not resolves(x.dtype, s.dtype):
        copies = sample(replace(s, mode="nearest", dtype=copy_type(b, x))).result
        nearest = copies.arrange("n", "c", "p").reshape(*shape)
    return Lowered(restore(total, x.dtype, nearest), samples.method)


def standard_node(b: Builder, sampler: GridSample) -> Lowered:
    """The same sampler as the standard's own node, for a target that runs it."""
    grid = b.coordinates(sampler.grid) / sampler.grid_span
    if sampler.grid_axis == 1:
        grid = grid.transpose(0, *sampler.point_axes, 1)
    options = {"mode": sampler.mode_name(b.opset), "padding_mode": sampler.padding}
    inputs = [b.pixels(sampler.image), grid]
    (result,) = b.unchecked(
        "GridSample", inputs, sampler.image.dtype, 1, **options, align_corners=int(sampler.aligned)
    )
    return Lowered(result, "standard GridSample")
