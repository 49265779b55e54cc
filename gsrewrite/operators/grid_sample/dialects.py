import struct
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from onnx.helper import make_attribute

from gsrewrite import limits
from gsrewrite.errors import Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import FLOAT32, NUMBERS, Tensor, type_name
from gsrewrite.operators.contract import (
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
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.operators.record import Dialect, Reading
from gsrewrite.sampling import Mode, Padding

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


def standard(node: Node) -> Reading:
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
    return Reading(sampler, standard=as_specified)


def plugin(node: Node, rank: int | None = None, bevformer: bool = False) -> Reading:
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
    return Reading(sampler, tuple(notes))


def aten(node: Node, rank: int | None = None) -> Reading:
    names = "X grid mode padding align_corners"
    x, grid, *options = inputs(node, names)
    sampler = _sampler(node, x, grid, list(map(scalar, names.split()[2:], options)), rank)
    return Reading(sampler, ignored(node, "operator overload_name"))


def serialized(node: Node) -> Reading:
    """GridSampler as a TRT_PluginV2 node, which holds the plugin's own state."""
    state = node.attributes["data"].s if "data" in node.attributes else b""
    if len(state) != _STATE.size:
        raise Refusal(f"its data should have {_STATE.size} bytes, not {len(state)}")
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
NAMES: dict[str, Dialect] = {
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
