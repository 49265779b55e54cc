"""Put new nodes where old ones stood."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from gsrewrite.model import walk
from gsrewrite.model.functions import DEFAULT_OPSET, standard_opset
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.scopes import Inferred, Scope


@dataclass(frozen=True)
class Edit:
    """Replace the node at `index` of a scope with these nodes, which may be none."""

    scope: Scope
    index: int
    nodes: Sequence[NodeProto]
    sweeps: Collection[str] = ()  # inputs of the old node, which go if they are unread constants
    initializers: Sequence[TensorProto] = ()  # that the new nodes read


def splice(model: ModelProto, inferred: Inferred, edits: Iterable[Edit]) -> None:
    """Apply the edits, and add the variants of functions that they were made for."""
    by_scope: dict[Scope, dict[int, Sequence[NodeProto]]] = defaultdict(dict)
    released: dict[Scope, set[str]] = defaultdict(set)
    for edit in edits:
        by_scope[edit.scope][edit.index] = edit.nodes
        released[edit.scope].update(edit.sweeps)
        if isinstance(edit.scope.body, GraphProto):
            edit.scope.body.initializer.extend(edit.initializers)
    copies = [variant.function for variant in inferred.variants]
    before = [_domains(owner) for owner in (model, *model.functions, *copies)]
    for variant in inferred.variants:
        for call in variant.calls:
            call.op_type = variant.function.name

    for scope in filter(by_scope.__contains__, inferred.scopes):
        body, changes = scope.body, by_scope[scope]
        nodes = [new for index, old in enumerate(body.node) for new in changes.get(index, [old])]
        gone = {name for index in changes for name in body.node[index].output}
        gone -= {name for new in changes.values() for node in new for name in node.output}
        del body.node[:]
        body.node.extend(nodes)
        if released[scope]:
            gone |= _sweep(body, released[scope])
        for index in reversed([i for i, info in enumerate(body.value_info) if info.name in gone]):
            del body.value_info[index]

    model.functions.extend(copies)
    owners: list[ModelProto | FunctionProto] = [model, *model.functions]
    for owner, had in zip(owners, before):
        has, imports = _domains(owner), owner.opset_import
        for index in reversed([i for i, e in enumerate(imports) if e.domain in had - has - {""}]):
            del imports[index]
        for domain in sorted(has - had - {entry.domain for entry in imports} - {""}):
            imports.add(domain=domain, version=1)
        if "" in has and by_scope and all(domain_of(entry.domain) for entry in imports):
            imports.add(domain="", version=standard_opset(model.opset_import, DEFAULT_OPSET))


def _sweep(body: walk.Body, names: set[str]) -> set[str]:
    """Remove those of the named constants that nothing needs, and return their names."""
    unread = names - {name for node in body.node for name in walk.reads(node)}
    unread -= {*walk.names(body.input), *walk.output_names(body)}
    gone = set()
    if isinstance(body, GraphProto):
        for note in body.quantization_annotation:
            unread -= {note.tensor_name, *(e.value for e in note.quant_parameter_tensor_names)}
        stored = [index for index, tensor in enumerate(body.initializer) if tensor.name in unread]
        gone = {body.initializer.pop(index).name for index in reversed(stored)}
    constants = [
        index
        for index, node in enumerate(body.node)
        if node.op_type == "Constant" and not unread.isdisjoint(node.output)
    ]
    return gone | {body.node.pop(index).output[0] for index in reversed(constants)}


def _domains(owner: ModelProto | FunctionProto) -> set[str]:
    return {domain_of(node.domain) for node in walk.nodes(owner)}
