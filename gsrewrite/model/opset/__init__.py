"""Lower the opset of everything that the rewrite leaves."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import onnx
from onnx import ModelProto, NodeProto

from gsrewrite.errors import InputError, Refusal, RewriteError, printable
from gsrewrite.limits import OLDEST_OPSET
from gsrewrite.model import walk
from gsrewrite.model.editing.splice import Edit
from gsrewrite.model.functions import standard_opset
from gsrewrite.model.nodes import Node, domain_of
from gsrewrite.model.opset import downgrade
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Tensor

_MALFORMED = LookupError, TypeError, ValueError  # what a node that breaks its schema raises


def check_request(model: ModelProto, opset: int) -> None:
    current, newest = standard_opset(model.opset_import, opset), onnx.defs.onnx_opset_version()
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= current:
        raise InputError(
            f"--opset only lowers the opset, to {OLDEST_OPSET} at least: the model's is {current}, "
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
            results = tuple(scope.tensors.get(name) or Tensor(name) for name in proto.output)
            node = scope.node(proto)
            # One that is still a reference has no single value, since the calls disagree.
            known = {name: a for name, a in node.attributes.items() if not a.ref_attr_name}
            node = replace(node, outputs=results, attributes=known)
            try:
                if (nodes := downgrade.at_opset(proto, node, opset, unique)) is not None:
                    edits.append(Edit(scope, index, nodes))
            except (Refusal, *_MALFORMED) as reason:
                blockers.append((proto, node, reason))
    if blockers:
        lowest = max(_lowest(proto, node, opset) for proto, node, _ in blockers)
        lines = [printable(f"'{walk.label(proto)}': {reason}") for proto, _, reason in blockers]
        raise RewriteError(
            f"these nodes cannot be written at opset {opset}; choose --opset {lowest} or above, or "
            "export at a lower one with gsrewrite.pytorch.export:\n  " + "\n  ".join(lines)
        )
    return edits


def _lowest(proto: NodeProto, node: Node, above: int) -> int:
    for opset in range(above + 1, node.opset):
        with suppress(Refusal, *_MALFORMED):
            downgrade.at_opset(proto, node, opset, str)
            return opset
    return node.opset


def declare(model: ModelProto, opset: int) -> None:
    """Set the opset, and lower the IR version too, since old runtimes test that first."""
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
