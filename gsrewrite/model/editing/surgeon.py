"""Carry a rewrite over to a gs.Graph, whose other nodes and tensors stay the same objects."""

from collections.abc import Hashable

import onnx_graphsurgeon as gs
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, helper, numpy_helper
from onnx_graphsurgeon.importers.onnx_importer import OnnxImporter

from gsrewrite.errors import InputError
from gsrewrite.model import walk
from gsrewrite.model.functions import key_of, standard_opset
from gsrewrite.model.nodes import domain_of


def export(graph: gs.Graph) -> ModelProto:
    imports = graph.import_domains and list(graph.import_domains)
    try:
        model: ModelProto = gs.export_onnx(graph, do_type_check=False)
    except Exception as error:  # of many kinds
        raise InputError(f"graphsurgeon cannot export this graph: {error}") from error
    finally:
        graph.import_domains = imports  # exporting fills them in, and they then outrank `opset`
    if all(domain_of(entry.domain) for entry in model.opset_import):
        model.opset_import.add(domain="", version=graph.opset)
    needed = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = min(model.ir_version, max(needed, 10))  # its default outruns the runtimes
    return model


def adopt(graph: gs.Graph, before: ModelProto, after: ModelProto) -> None:
    """Make the graph, which was exported as `before`, say what `after` says."""
    _adopt(graph, before.graph, after.graph, {})
    _imports(graph, after)
    if after.ir_version < before.ir_version:
        graph.ir_version = after.ir_version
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
    used = (tensor for node in graph.nodes for tensor in [*node.inputs, *node.outputs])
    tensors = outer | {tensor.name: tensor for tensor in [*graph.inputs, *graph.outputs, *used]}
    for stored in after.initializer if isinstance(after, GraphProto) else ():
        if stored.name not in tensors:
            tensors[stored.name] = gs.Constant(stored.name, numpy_helper.to_array(stored))
    # A function has no initializers, so its gs.Constants were exported as leading nodes.
    extra = len(before.node) - len(graph.nodes)
    constants = set(map(_identity, before.node[:extra]))
    unmatched = {_identity(p): (node, p) for node, p in zip(graph.nodes, before.node[extra:])}
    nodes = []
    for proto in after.node:
        if (identity := _identity(proto)) in constants:
            continue
        if (pair := unmatched.pop(identity, None)) is None:
            nodes.append(_new_node(proto, tensors))
            continue
        node, old_proto = pair
        node.op, node.domain = proto.op_type, proto.domain or None
        nodes.append(node)
        for (name, old), (_, new) in zip(walk.subgraphs(old_proto), walk.subgraphs(proto)):
            if old != new:
                _adopt(node.attrs[name], old, new, tensors)
    for node, _ in unmatched.values():
        node.inputs.clear()
        node.outputs.clear()
    graph.nodes = nodes
    declared = {info.name: info for info in walk.declarations(before)}
    for info in walk.declarations(after):
        if info != declared.get(info.name) and isinstance(tensors.get(info.name), gs.Variable):
            tensors[info.name].shape = [
                dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None
                for dim in info.type.tensor_type.shape.dim
            ]


def _identity(node: NodeProto) -> Hashable:
    """Equal for a node before and after, if no more than its operator's name was changed."""
    attributes = tuple(
        a.name if a.HasField("g") or a.HasField("t") else str(a) for a in node.attribute
    )
    return tuple(node.input), tuple(node.output), attributes


def _new_node(proto: NodeProto, tensors: dict[str, gs.Tensor]) -> gs.Node:
    def tensor(name: str) -> gs.Tensor:
        return tensors.setdefault(name, gs.Variable(name)) if name else gs.Variable.empty()

    alone = NodeProto(op_type=proto.op_type, name=proto.name, attribute=proto.attribute)
    (node,) = gs.import_onnx(helper.make_model(helper.make_graph([alone], "node", [], []))).nodes
    node.domain = proto.domain or None
    node.inputs, node.outputs = list(map(tensor, proto.input)), list(map(tensor, proto.output))
    outer = set(walk.reads(proto))  # a new body has no bodies of its own
    for inner in (each for name, _ in walk.subgraphs(proto) for each in node.attrs[name].nodes):
        inner.inputs = [tensor(x.name) if x.name in outer else x for x in inner.inputs]
    return node
