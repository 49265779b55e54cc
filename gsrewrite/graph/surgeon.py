"""Carry a rewrite over to a graphsurgeon graph, whose other nodes and tensors stay the same objects."""

from collections.abc import Hashable

import onnx_graphsurgeon as gs
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, helper
from onnx_graphsurgeon.importers.onnx_importer import OnnxImporter

from gsrewrite.errors import InputError
from gsrewrite.graph import walk
from gsrewrite.graph.functions import key_of, standard_opset
from gsrewrite.operation import domain_of


def export(graph: gs.Graph) -> ModelProto:
    try:
        model: ModelProto = gs.export_onnx(graph, do_type_check=False)
    except Exception as error:  # of many kinds
        raise InputError(f"graphsurgeon cannot export this graph: {error}") from error
    if all(domain_of(entry.domain) for entry in model.opset_import):
        model.opset_import.add(domain="", version=graph.opset)
    needed = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = min(model.ir_version, max(needed, 10))  # its default outruns the runtimes
    return model


def adopt(graph: gs.Graph, before: ModelProto, after: ModelProto) -> None:
    """Make the graph, which was exported as `before`, say what `after` says."""
    _adopt(graph, before.graph, after.graph, {})
    _imports(graph, after)
    known = {(domain_of(f.domain), f.name): f for f in graph.functions}
    old = {key_of(function): function for function in before.functions}
    for function in after.functions:
        key = key_of(function)
        if key not in old:
            graph.functions.append(OnnxImporter.import_function(function))
        elif function != old[key]:
            _adopt(known[key[:2]], old[key], function, {})
            _imports(known[key[:2]], function)


def _imports(graph: gs.Graph, owner: ModelProto | FunctionProto) -> None:
    graph.opset = standard_opset(owner.opset_import, graph.opset)
    if graph.import_domains is not None:
        graph.import_domains = list(owner.opset_import)


def _adopt(
    graph: gs.Graph, before: walk.Body, after: walk.Body, outer: dict[str, gs.Tensor]
) -> None:
    own = [
        *graph.inputs,
        *graph.outputs,
        *(t for n in graph.nodes for t in [*n.inputs, *n.outputs]),
    ]
    tensors = outer | {tensor.name: tensor for tensor in own}
    unmatched = {_identity(proto): (node, proto) for node, proto in zip(graph.nodes, before.node)}
    nodes = []
    for proto in after.node:
        if (pair := unmatched.pop(_identity(proto), None)) is None:
            nodes.append(_new_node(proto, tensors))
            continue
        nodes.append(pair[0])
        for (name, old), (_, new) in zip(walk.subgraphs(pair[1]), walk.subgraphs(proto)):
            if old != new:
                _adopt(pair[0].attrs[name], old, new, tensors)
    for node, _ in unmatched.values():
        node.inputs.clear()
        node.outputs.clear()
    graph.nodes = nodes
    if isinstance(after, GraphProto) and isinstance(before, GraphProto):
        declared = {info.name: info for info in [*before.value_info, *before.output]}
        for info in [*after.value_info, *after.output]:
            if info != declared.get(info.name) and isinstance(tensors.get(info.name), gs.Variable):
                dims = info.type.tensor_type.shape.dim
                sizes = [
                    d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in dims
                ]
                tensors[info.name].shape = sizes


def _identity(node: NodeProto) -> Hashable:
    """Equal for a node before and after, unless the node itself was changed."""
    attributes = tuple(
        a.name if a.HasField("g") or a.HasField("t") else str(a) for a in node.attribute
    )
    return node.op_type, node.domain, tuple(node.input), tuple(node.output), attributes


def _new_node(proto: NodeProto, tensors: dict[str, gs.Tensor]) -> gs.Node:
    def tensor(name: str) -> gs.Tensor:
        return tensors.setdefault(name, gs.Variable(name)) if name else gs.Variable.empty()

    alone = NodeProto(op_type=proto.op_type, name=proto.name, attribute=proto.attribute)
    (node,) = gs.import_onnx(helper.make_model(helper.make_graph([alone], "node", [], []))).nodes
    node.domain = proto.domain or None
    node.inputs, node.outputs = list(map(tensor, proto.input)), list(map(tensor, proto.output))
    return node
