"""GridSample, and the custom nodes that mean the same."""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from onnx.helper import make_attribute, tensor_dtype_to_np_dtype

from gsrewrite import limits
from gsrewrite.emit.graph import Builder, Size, Value, multiply
from gsrewrite.emit.layout import Labelled, label
from gsrewrite.errors import Misfit, Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INTEGERS,
    NUMBERS,
    Array,
    Feeds,
    Tensor,
    either,
    type_name,
)
from gsrewrite.operators.base import Description, NodeTraits, Operator, ParsedNode, Parser
from gsrewrite.operators.interpolation import grid_sample
from gsrewrite.operators.parsing import (
    UnknownRank,
    floating,
    ignored,
    inputs,
    not_empty,
    only_attributes,
    option,
    scalar,
    shaped,
    whole,
)
from gsrewrite.operators.probing import SIZES, Probe, shape_or, size_or
from gsrewrite.sampling.dtypes import copy_type, real_type, resolves, restore
from gsrewrite.sampling.forms.native import grid_sample_node
from gsrewrite.sampling.spec import Axis, Level, Mode, Padding, Sample, Sampling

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
        return f"bi{self.mode}" if opset < 20 and self.mode != "nearest" else self.mode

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
    def traits(self) -> NodeTraits:
        dynamic = not all(isinstance(size, int) for size in (*self.image.dims, *self.grid.dims))
        kind = self.mode, self.padding, self.aligned
        return NodeTraits(
            "GridSample", {self.image.dtype, self.grid.dtype}, self.rank + 2, *kind, dynamic=dynamic
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        """A coarse grid moves every point, with or without a rewrite."""
        sizes = [self.image.static(2 + axis) for axis in range(self.rank)]
        longest = max(filter(None, sizes), default=0) - self.aligned
        step = _STEPS.get(self.grid.dtype, 0)
        if self.grid.quantization_scale is not None:
            step = self.grid.quantization_scale / self.grid_span
            kind, way_out = "quantized", "exclude the grid from quantization"
        elif step and (None in sizes or step * longest / 2 > _FINE):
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
        kind = f"{self.rank + 2}-D {self.mode}/{self.padding}"
        return f"{kind} aligned" if self.aligned else kind


T = TypeVar("T")

# The numbers are PyTorch's codes. TensorRT's own enum has another order.
_MODES: dict[Any, Mode] = {
    **dict.fromkeys(["linear", "bilinear", 0], "linear"),
    **dict.fromkeys(["nearest", 1], "nearest"),
    **dict.fromkeys(["cubic", "bicubic", 2], "cubic"),
}
_PADDINGS: dict[Any, Padding] = {
    **dict.fromkeys(["zeros", 0], "zeros"),
    **dict.fromkeys(["border", 1], "border"),
    **dict.fromkeys(["reflection", 2], "reflection"),
}
_SPELLINGS = (
    ("mode", "interpolation_mode", "interpolationmode"),
    ("padding_mode", "paddingmode"),
    ("align_corners", "aligncorners"),
)
_STATE = struct.Struct("<40xiiB4x")  # five sizes, mode, padding, align_corners, type


def standard(node: Node) -> ParsedNode:
    """GridSample. Exporters also write it with the other opset's mode names, and 5-D at 16."""
    x, grid = inputs(node, "X grid")
    sampler = _sampler(node, x, grid, _options(node))
    opset = 16 if node.domain else node.opset  # com.microsoft's node is the standard's forerunner
    as_specified = (
        sampler.first_opset <= opset
        and node.attribute("mode", sampler.mode_name(opset)) == sampler.mode_name(opset)
        and (not node.domain or sampler.image.dtype == FLOAT32)
        and isinstance(node.attribute("padding_mode", ""), str)
        and node.attributes.keys() <= {names[0] for names in _SPELLINGS}
    )
    return ParsedNode(sampler, standard=as_specified)


def plugin(node: Node, rank: int | None = None, bevformer: bool = False) -> ParsedNode:
    x, grid = inputs(node, "X grid")
    sampler = _sampler(node, x, grid, _options(node), rank, bevformer)
    notes = []
    if sampler.mode == "nearest":
        notes.append("ties round to even, as in PyTorch; TensorRT plugins round them away from 0")
    if sampler.mode == "cubic":
        notes.append("cubic mode follows PyTorch; some TensorRT plugins run it as linear")
    spelled_out = any(isinstance(option, str) for option in _options(node))
    if spelled_out and (sampler.mode, sampler.padding) != ("linear", "zeros"):
        notes.append("its attributes are followed as written; the plugin misreads such strings")
    return ParsedNode(sampler, tuple(notes))


def aten(node: Node, rank: int | None = None) -> ParsedNode:
    names = "X grid mode padding align_corners"
    x, grid, *options = inputs(node, names)
    sampler = _sampler(node, x, grid, list(map(scalar, names.split()[2:], options)), rank)
    return ParsedNode(sampler, ignored(node, "operator overload_name"))


def serialized(node: Node) -> ParsedNode:
    """GridSampler as a TRT_PluginV2 node, which holds the plugin's own state."""
    state = node.attributes["data"].s if "data" in node.attributes else b""
    if len(state) != _STATE.size:
        raise Misfit(f"its data should have {_STATE.size} bytes, not {len(state)}")
    options = zip(_SPELLINGS, _STATE.unpack(state))
    return plugin(replace(node, attributes={n[0]: make_attribute(n[0], v) for n, v in options}), 4)


def _options(node: Node) -> list[Any]:
    spellings = [" ".join(names) for names in _SPELLINGS]
    only_attributes(node, " ".join(spellings))
    return [option(node, names, 0) for names in spellings]


def _sampler(
    node: Node,
    x: Tensor,
    grid: Tensor,
    options: list[Any],
    rank: int | None = None,
    bevformer: bool = False,
) -> GridSample:
    ranks = (rank, x.rank, grid.rank, node.outputs[0].rank)
    if (rank := next((known for known in ranks if known is not None), None)) is None:
        raise UnknownRank
    if not 3 <= rank <= limits.SPATIAL_AXES + 2:
        raise Refusal(f"its X should have from 3 to {limits.SPATIAL_AXES + 2} axes, not {rank}")
    if x.dtype not in NUMBERS:
        raise Refusal(f"its X is of type {type_name(x.dtype)}; only real numbers are sampled")
    x = not_empty("X", shaped("X", x, *[None] * rank), slice(2, None))
    points = [None] * (rank - 2)
    layout = (rank - 2, *points) if bevformer else (*points, rank - 2)
    return GridSample(
        x,
        shaped("grid", floating("grid", grid), x.static(0), *layout),
        _choose("mode", options[0], _MODES),
        _choose("padding_mode", options[1], _PADDINGS),
        bool(whole("align_corners", options[2], 0, 1)),
        grid_axis=1 if bevformer else -1,
        grid_span=10 if bevformer else 1,
    )


def _choose(name: str, value: Any, table: dict[Any, T]) -> T:
    if not isinstance(value, str | int) or value not in table:
        known = ", ".join(map(str, dict.fromkeys(table.values())))
        raise Refusal(f"its {name} is {repr(value)[:40]}, which is none of {known} (or 0, 1, 2)")
    return table[value]


_bevformer = partial(plugin, bevformer=True)
NAMES: dict[str, Parser] = {
    "GridSample": standard,
    "grid_sampler": plugin,
    "GridSampler": plugin,
    "GridSample3D": partial(plugin, rank=5),
    **dict.fromkeys(["GridSamplerTRT", "GridSamplerTRT2"], _bevformer),
    **dict.fromkeys(["GridSampler2DTRT", "GridSampler2DTRT2"], partial(_bevformer, rank=4)),
    **dict.fromkeys(["GridSampler3DTRT", "GridSampler3DTRT2"], partial(_bevformer, rank=5)),
    "GridSamplePlugin": partial(_bevformer, rank=5),
    "plugin::GridSampler": serialized,
    "aten::grid_sampler": aten,
    "aten::grid_sampler_2d": partial(aten, rank=4),
    "aten::grid_sampler_3d": partial(aten, rank=5),
}


def lower(b: Builder, sampler: GridSample, sample: Sample) -> Value:
    batch = b.size((sampler.image, 0), (sampler.grid, 0))
    points = [b.size((sampler.grid, axis)) for axis in sampler.point_axes]
    grid = b.coordinates(sampler.grid).cast(real_type(b, sampler.image, sampler.grid))
    layout = {"n": batch, "p": multiply(points), "r": sampler.rank}
    order = "nrp" if sampler.grid_axis == 1 else "npr"
    at = Labelled(grid / sampler.grid_span, {letter: layout[letter] for letter in order})
    return sample_grid(sampler, at, points, sample)


def sample_grid(
    sampler: GridSample,
    grid: Labelled,
    points: Sequence[Size],
    sample: Sample,
    maps: Sequence[tuple[float, float]] = (),
) -> Value:
    """Sample its image at this grid. `maps` has the (scale, shift) that each coordinate lacks."""
    b, x, mode = grid.value.builder, sampler.image, sampler.mode
    sizes = [b.size((x, axis)) for axis in range(len(x.dims) - 1, 1, -1)]
    image = label(b.pixels(x), n=grid["n"], c=b.size((x, 1)), s=multiply(sizes))
    maps = maps or [(1, 0)] * len(sizes)
    level = Level(tuple(Axis(size, *each) for size, each in zip(sizes, maps)))

    def samples(mode: Mode) -> Value:
        dtype = copy_type(b, x) if mode == "nearest" else real_type(b, x)
        s = Sampling(image, (level,), grid, dtype, mode, sampler.padding, columns=points[-1])
        result = sample(replace(s, normalized=True, aligned=sampler.aligned))
        return result.arrange("n", "c", "p").reshape(image["n"], image["c"], *points)

    coarse = x.dtype in INTEGERS and mode != "nearest" and not resolves(x.dtype, real_type(b, x))
    return restore(samples(mode), x.dtype, samples("nearest") if coarse else None)


def standard_node(b: Builder, sampler: GridSample) -> Value:
    """The same sampler as the standard's own node, for a target that runs it."""
    grid = b.coordinates(sampler.grid) / sampler.grid_span
    if sampler.grid_axis == 1:
        grid = grid.transpose(0, *sampler.point_axes, 1)
    image = b.pixels(sampler.image)
    return grid_sample_node(image, grid, sampler.mode, sampler.padding, sampler.aligned)


def evaluate(sampler: GridSample, feeds: Feeds) -> Array:
    x = feeds[sampler.image.name]
    grid = np.moveaxis(feeds[sampler.grid.name], sampler.grid_axis, -1)
    narrow = sampler.mode == "nearest" and np.float64 not in (x.dtype, grid.dtype)
    precision: Any = np.float32 if narrow else np.float64
    grid = grid.astype(precision) / precision(sampler.grid_span)
    return grid_sample(x, grid, sampler.mode, sampler.padding, sampler.aligned, precision)


def near_ties(sampler: GridSample, feeds: Feeds, half: bool) -> Iterator[Array]:
    """With the grid moved by a rounding error each way. An exact tie has a right answer."""
    grid = feeds[sampler.grid.name]
    grid = np.moveaxis(grid, sampler.grid_axis, -1).astype(np.result_type(grid, np.float32))
    steps = (2e-3 if half else 1e-6) * np.maximum(np.abs(grid), sampler.grid_span)
    for axis, size in enumerate(() if half else feeds[sampler.image.name].shape[:1:-1]):
        scale = (size - sampler.aligned) / 2 / sampler.grid_span
        position = grid[..., axis].astype(np.float64) * scale + (size - 1) / 2
        steps[..., axis] *= position % 1 != 0.5
    for signs in itertools.product((-1, 1), repeat=sampler.rank):
        moved = np.moveaxis(grid + steps * np.array(signs, grid.dtype), -1, sampler.grid_axis)
        yield evaluate(sampler, {**feeds, sampler.grid.name: moved})


def draw(probe: Probe, sampler: GridSample) -> None:
    batch = size_or(2, (sampler.image, 0), (sampler.grid, 0))
    shape = shape_or(sampler.image, [batch, 3, *SIZES[: sampler.rank]])
    points = [size_or(4 + axis, (sampler.grid, axis)) for axis in sampler.point_axes]
    probe.values(sampler.image, shape)
    grid = (2 * probe.points(shape[2:], [batch, *points]) - 1) * sampler.grid_span
    if sampler.mode == "nearest":  # a tie may fall either way, so move those to the first pixel
        stored = grid.astype(tensor_dtype_to_np_dtype(sampler.grid.dtype or FLOAT32)).astype(float)
        sizes = np.array(shape[:1:-1])
        position = stored / sampler.grid_span * (sizes - sampler.aligned) / 2 + (sizes - 1) / 2
        tie = np.abs(position % 1 - 0.5) < np.minimum(1e-6 * (sizes + 100), 0.25)
        grid = np.where(tie, sampler.grid_span * (-1 if sampler.aligned else -1 + 1 / sizes), grid)
    probe.put(sampler.grid, np.moveaxis(grid, -1, sampler.grid_axis))


OPERATOR = Operator(GridSample, NAMES, lower, evaluate, draw, near_ties=near_ties)
