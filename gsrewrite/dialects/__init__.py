"""A node, as some exporter wrote it -> one description, or a refusal with its reason."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from onnx import NodeProto

from gsrewrite.dialects import affine, attention, convolution, correlation, grid
from gsrewrite.dialects.contract import Reading, UnknownRank, shaped
from gsrewrite.errors import Refusal
from gsrewrite.limits import OLDEST_OPSET
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import FLOAT32, UNKNOWN

Dialect = Callable[[Node], Reading]

_bevformer = partial(grid.plugin, bevformer=True)
_modulated = partial(convolution.plugin, modulated=True)

# TensorRT finds plugins by name, so exporters put them in any domain. Only the name is matched
# here, and each dialect then checks inputs, ranks and attributes.
_NODES: dict[str, Dialect] = {
    "GridSample": grid.standard,
    "grid_sampler": grid.plugin,
    "GridSampler": grid.plugin,
    "GridSample3D": partial(grid.plugin, rank=5),
    **dict.fromkeys(["GridSamplerTRT", "GridSamplerTRT2"], _bevformer),
    **dict.fromkeys(["GridSampler2DTRT", "GridSampler2DTRT2"], partial(_bevformer, rank=4)),
    **dict.fromkeys(["GridSampler3DTRT", "GridSampler3DTRT2"], partial(_bevformer, rank=5)),
    "AffineGrid": affine.standard,
    "CorrSampler": correlation.corr_sampler,
    "MMCVMultiScaleDeformableAttention": partial(attention.plugin, merge_heads=True),
    "MultiScaleDeformableAttentionPlugin": partial(attention.plugin, merge_heads=True),
    "MultiscaleDeformableAttnPlugin_TRT": partial(attention.plugin, merge_heads=False),
    "DeformConv": convolution.standard,
    "MMCVDeformConv2d": partial(convolution.plugin, modulated=False),
    "MMCVModulatedDeformConv2d": _modulated,
    "ModulatedDeformConv2d": _modulated,
    **dict.fromkeys(["ModulatedDeformableConv2dTRT", "ModulatedDeformableConv2dTRT2"], _modulated),
    "deform_conv2d": convolution.torchvision,
}

# PyTorch's own operators, passed through by name or wrapped in an ATen node.
_ATEN: dict[str, Dialect] = {
    "grid_sampler": grid.aten,
    "grid_sampler_2d": partial(grid.aten, rank=4),
    "grid_sampler_3d": partial(grid.aten, rank=5),
    "affine_grid_generator": affine.aten,
    "deform_conv2d": convolution.torchvision,
}
_WRAPPERS = {"ATen", "TRT_PluginV2"}


def may_be_sampler(node: NodeProto) -> bool:
    """A quick test by name, before anything is known about the model."""
    return node.op_type in _NODES or node.op_type in _ATEN or node.op_type in _WRAPPERS


def find_dialect(node: Node) -> Dialect | None:
    if node.op_type == "ATen":
        return _ATEN.get(str(node.attribute("operator")))
    if node.op_type == "TRT_PluginV2":
        return grid.serialized if node.attribute("name") == "GridSampler" else None
    if node.domain in ("org.pytorch.aten", "aten") or (not node.domain and len(node.inputs) > 2):
        return _ATEN.get(node.op_type) or _NODES.get(node.op_type)
    return _NODES.get(node.op_type)


def read(dialect: Dialect, node: Node, assume_rank: int | None) -> Reading:
    if node.opset < OLDEST_OPSET:
        raise Refusal(f"the model's opset is {node.opset}; export it at {OLDEST_OPSET} or later")
    if len(node.outputs) != 1 or not node.outputs[0].name:
        raise Refusal("it should have one output")
    first, notes = node.input(0), []
    if first is not None and first.dtype == UNKNOWN:
        if node.outputs[0].dtype == UNKNOWN:
            notes.append(f"the type of '{first.name}' cannot be found, and was taken as float32")
        first = replace(first, dtype=node.outputs[0].dtype or FLOAT32)
        node = replace(node, inputs=(first, *node.inputs[1:]))
    try:
        reading = dialect(node)
    except UnknownRank:
        if assume_rank is None or first is None:
            raise Refusal(
                "the rank of its input cannot be found; pass --assume-rank 4 for images, or "
                "--assume-rank 5 for volumes"
            ) from None
        first = shaped("X", first, *[None] * assume_rank)
        reading = dialect(replace(node, inputs=(first, *node.inputs[1:])))
        notes.append(f"its rank was taken as {assume_rank}")
    return replace(reading, notes=(*notes, *reading.notes))
