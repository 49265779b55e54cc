"""Which outputs of a file may differ from the module's, although the file is right."""

from collections.abc import Callable
from typing import Any

from onnx import ModelProto, NodeProto, TensorProto

from gsrewrite.model import walk

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
# A tie, or an error in the last bit, changes their result by any amount.
_JUMPS = {
    *("TopK", "ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "NonZero", "Unique"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
    *("Round", "Floor", "Ceil", "Sign", "Mod", "QuantizeLinear", "DynamicQuantizeLinear"),
}


def random(model: ModelProto) -> list[bool]:
    return _behind(model, lambda node, _: node.op_type.startswith(_RANDOM))


def jumping(model: ModelProto) -> list[bool]:
    return _behind(model, lambda node, reads_data: reads_data and _jumps(node))


def _jumps(node: NodeProto) -> bool:
    attributes: dict[str, Any] = {each.name: each.s or each.i for each in node.attribute}
    return (
        node.op_type in _JUMPS
        or attributes.get("mode") == b"nearest"
        or attributes.get("interpolation_mode") == 1
        or attributes.get("to", TensorProto.FLOAT) not in (TensorProto.FLOAT, TensorProto.DOUBLE)
        or (node.op_type == "MaxPool" and len(node.output) > 1)
    )


def _behind(model: ModelProto, is_source: Callable[[NodeProto, bool], bool]) -> list[bool]:
    """For each output, whether it depends on such a node."""
    data, marked = {each.name for each in model.graph.input}, set[str]()
    local = [node for function in model.functions for node in walk.nodes(function)]
    called = {function.name for function in model.functions}
    for node in model.graph.node:
        inner = [each for _, graph in walk.subgraphs(node) for each in walk.nodes(graph)]
        inner += local if node.op_type in called else []
        reads = walk.reads(node)
        reads_data = node.op_type not in ("Shape", "Size") and not data.isdisjoint(reads)
        if reads_data:
            data.update(node.output)
        if not marked.isdisjoint(reads) or any(is_source(n, reads_data) for n in [node, *inner]):
            marked.update(node.output)
    return [each.name in marked for each in model.graph.output]
