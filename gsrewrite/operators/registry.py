"""The table of operators, and the way from a node to its description to its replacement."""

from dataclasses import replace
from typing import Any

from onnx import NodeProto

from gsrewrite.errors import Misfit, Refusal
from gsrewrite.limits import OLDEST_OPSET
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import FLOAT32, UNKNOWN
from gsrewrite.operators import (
    affine_grid,
    aggregation,
    attention,
    bev_attention,
    correlation,
    dcn_v3,
    deform_conv,
    grid_sample,
    resampler,
    roi_align,
    rotate,
)
from gsrewrite.operators.base import Description, Operator, ParsedNode, Parser
from gsrewrite.operators.parsing import UnknownRank, shaped

OPERATORS: tuple[Operator[Any], ...] = (
    grid_sample.OPERATOR,
    affine_grid.OPERATOR,
    correlation.OPERATOR,
    attention.OPERATOR,
    deform_conv.OPERATOR,
    dcn_v3.OPERATOR,
    roi_align.OPERATOR,
    bev_attention.OPERATOR,
    rotate.OPERATOR,
    aggregation.OPERATOR,
    resampler.OPERATOR,
)

# TensorRT finds plugins by name, so exporters put them in any domain. Only the name is matched
# here, and each parser then checks inputs, ranks and attributes.
_PARSERS = {name: read for each in OPERATORS for name, read in each.parsers.items()}
# Nodes that hold the real name in an attribute.
_WRAPPERS = {
    "ATen": ("aten", "operator"),
    "TRT_PluginV2": ("plugin", "name"),
    "Plugin": ("info", "name"),
}


def operator_of(description: Description) -> Operator[Any]:
    return next(each for each in OPERATORS if each.description is type(description))


def may_be_sampler(proto: NodeProto) -> bool:
    """A quick test by name, before anything is known about the model."""
    name = proto.op_type
    return name in _PARSERS or name in _WRAPPERS or f"aten::{name}" in _PARSERS


def find_parser(node: Node) -> Parser | None:
    return _PARSERS.get(_name(node))


def _name(node: Node) -> str:
    if node.op_type in _WRAPPERS:
        family, attribute = _WRAPPERS[node.op_type]
        return f"{family}::{node.attribute(attribute)}"
    with_options = not node.domain and len(node.inputs) > 2
    from_aten = node.domain in ("org.pytorch.aten", "aten") or with_options
    aten = f"aten::{node.op_type}"
    return aten if from_aten and aten in _PARSERS else node.op_type


def read(parser: Parser, node: Node, assume_rank: int | None) -> ParsedNode:
    if node.opset < OLDEST_OPSET:
        raise Refusal(f"the model's opset is {node.opset}; export it at {OLDEST_OPSET} or later")
    if len(node.outputs) != 1 or not node.outputs[0].name:
        raise Misfit("it should have one output")
    first, notes, guessed = node.input(0), [], False
    if first is not None and first.dtype == UNKNOWN:
        if guessed := node.outputs[0].dtype == UNKNOWN:
            notes.append(f"the type of '{first.name}' cannot be found, and was taken as float32")
        first = replace(first, dtype=node.outputs[0].dtype or FLOAT32)
        node = replace(node, inputs=(first, *node.inputs[1:]))
    try:
        parsed = parser(node)
    except UnknownRank:
        if assume_rank is None or first is None:
            raise Refusal(
                "the rank of its input cannot be found; pass --assume-rank 4 for images, or "
                "--assume-rank 5 for volumes"
            ) from None
        first = shaped("X", first, *[None] * assume_rank)
        parsed = parser(replace(node, inputs=(first, *node.inputs[1:])))
        notes.append(f"its rank was taken as {assume_rank}")
    return replace(parsed, notes=(*notes, *parsed.notes), guessed=guessed)
