"""Downgrade a whole model: edit its nodes, declare the opset, and check the result."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from gsrewrite.errors import InputError, Refusal, RewriteError, printable
from gsrewrite.limits import FOLDED_ENTRIES
from gsrewrite.model import walk
from gsrewrite.model.editing.splice import Edit
from gsrewrite.model.functions import standard_opset
from gsrewrite.model.inference import Reader
from gsrewrite.model.nodes import Node, domain_of
from gsrewrite.model.opset.nodes import as_inferred, at_opset
from gsrewrite.model.scopes import Scope

_LOWEST = 11  # what changed up to here is not listed
# The domain of a node that blocks, in a function that never runs.
_PARKED = "gsrewrite.not_downgraded"
_NOWHERE = "#weights"  # the checker looks for no file whose name starts so
_MALFORMED = LookupError, TypeError, ValueError  # what a node that breaks its schema raises


def check_request(model: ModelProto, opset: int) -> None:
    current, newest = standard_opset(model.opset_import, opset), onnx.defs.onnx_opset_version()
    if not isinstance(opset, int) or not _LOWEST <= opset <= current:
        raise InputError(
            f"--opset only downgrades, to {_LOWEST} at least: the model's is {current}, "
            f"so it cannot be {opset!r}"
        )
    if current > newest:
        raise InputError(
            f"the installed onnx knows opsets up to {newest}, so it cannot tell what changed in "
            f"{current}: pip install --upgrade onnx"
        )


def downgrades(
    scopes: Iterable[Scope], done: Iterable[Edit], opset: int, unique: Callable[[str], str]
) -> list[Edit]:
    """The edits for every node that `done` leaves, or an error that names those that block."""
    skip, edits, blockers = {(edit.scope, edit.index) for edit in done}, [], []
    for scope in scopes:
        for index, proto in enumerate(scope.body.node):
            if (scope, index) in skip or domain_of(proto.domain):
                continue
            node = as_inferred(scope, proto)
            try:
                if (nodes := at_opset(proto, node, opset, unique)) is not None:
                    edits.append(Edit(scope, index, nodes, set(proto.input)))
            except (Refusal, *_MALFORMED) as reason:
                if scope.called:
                    blockers.append((proto, node, reason))
                else:
                    edits.append(Edit(scope, index, [_parked(proto)]))
    if blockers:
        lowest = max(_lowest(proto, node, opset, unique) for proto, node, _ in blockers)
        lines = [printable(f"'{walk.label(proto)}': {reason}") for proto, _, reason in blockers]
        raise RewriteError(
            f"these nodes cannot be written at opset {opset}; choose --opset {lowest} or above, or "
            "export at a lower one with gsrewrite.pytorch.export:\n  " + "\n  ".join(lines)
        )
    return edits


def _parked(proto: NodeProto) -> NodeProto:
    """The node, in a domain where no opset makes it invalid."""
    parked = copy.deepcopy(proto)
    inner = [node for _, graph in walk.subgraphs(parked) for node in walk.nodes(graph)]
    for node in (parked, *inner):
        node.domain = domain_of(node.domain) or _PARKED
    return parked


def _lowest(proto: NodeProto, node: Node, above: int, unique: Callable[[str], str]) -> int:
    for opset in range(above + 1, node.opset):
        with suppress(Refusal, *_MALFORMED):
            at_opset(proto, node, opset, unique)
            return opset
    return node.opset


@contextmanager
def downgrading(model: ModelProto, opset: int | None, read: Reader) -> Iterator[None]:
    """Wrap the editing of a model. It then has the opset, if any, and is as valid as before."""
    if opset is None:
        yield
        return
    before = _without_weights(model, read)
    yield
    _declare(model, opset)
    _require_as_valid(before, _without_weights(model, read), opset)


def _declare(model: ModelProto, opset: int) -> None:
    """Set the opset, and the IR version with it, since old runtimes test that first."""
    for function in model.functions:
        domains = {node.domain for node in walk.nodes(function)}
        if _PARKED in domains - {entry.domain for entry in function.opset_import}:
            function.opset_import.add(domain=_PARKED, version=1)
    entries = [e for owner in (model, *model.functions) for e in owner.opset_import]
    standard = [entry for entry in entries if not domain_of(entry.domain)]
    if all(entry.version <= opset for entry in standard):
        return
    for entry in standard:
        entry.version = min(entry.version, opset)
    needs = [onnx.helper.find_min_ir_version_for(entries, ignore_unknown=True)]
    for function in model.functions:
        needs.append(10 if function.overload else 9 if function.attribute_proto else 8)
    model.ir_version = min(model.ir_version, max(needs))


def _without_weights(model: ModelProto, read: Reader) -> ModelProto:
    """A copy to check: every node has a name, and only small tensors have their values."""
    light = copy.deepcopy(model)
    for node in walk.nodes(light):
        node.name = walk.label(node)
    for tensor in _stored(light):
        external = tensor.data_location == TensorProto.EXTERNAL
        small = math.prod(tensor.dims) <= FOLDED_ENTRIES
        if small and external and (content := read(tensor)) is not None:
            tensor.CopyFrom(numpy_helper.from_array(content, tensor.name))
        elif external or not small:
            empty = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
            empty.data_location = TensorProto.EXTERNAL
            empty.external_data.add(key="location", value=_NOWHERE)
            tensor.CopyFrom(empty)
    return copy.deepcopy(light)  # protobuf frees the weights only with the whole message


def _require_as_valid(before: ModelProto, after: ModelProto, opset: int) -> None:
    """A model that passed onnx's checker must pass it at the older opset too."""
    for full in (False, True):
        if fault := _fault(after, full):
            if _fault(before, full):
                return
            raise RewriteError(
                f"at opset {opset} the model fails onnx's checker; choose a higher --opset, or "
                f"export at a lower one with gsrewrite.pytorch.export:\n  {fault[:600]}"
            )


def _fault(model: ModelProto, full: bool) -> str:
    try:
        onnx.checker.check_model(model, full_check=full)
    except Exception as error:  # of many kinds
        return " ".join(str(error).split()) or type(error).__name__
    return ""


def _stored(model: ModelProto) -> Iterator[TensorProto]:
    for body in walk.bodies(model):
        yield from body.initializer if isinstance(body, GraphProto) else ()
        yield from (a.t for node in body.node for a in node.attribute if a.HasField("t"))
