"""Lower the opset of everything that the rewrite leaves."""

from collections.abc import Callable, Iterable

import onnx
from onnx import ModelProto

from gsrewrite.errors import InputError, Refusal, RewriteError, printable
from gsrewrite.graph import walk
from gsrewrite.graph.downgrade import downgrade
from gsrewrite.graph.functions import standard_opset
from gsrewrite.graph.scope import Scope
from gsrewrite.graph.splice import Edit
from gsrewrite.limits import OLDEST_OPSET
from gsrewrite.operation import domain_of


def check_request(model: ModelProto, opset: int) -> None:
    current = standard_opset(model.opset_import, opset)
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= current:
        raise InputError(
            f"--opset only lowers the opset: choose one from {OLDEST_OPSET} to the model's "
            f"{current}, not {opset}"
        )


def downgrades(
    scopes: Iterable[Scope], done: Iterable[Edit], opset: int, unique: Callable[[str], str]
) -> list[Edit]:
    """The edits for every node that `done` leaves, or an error that names those that block."""
    skip, edits, blockers = {(edit.scope, edit.index) for edit in done}, [], []
    for scope in scopes:
        for index, node in enumerate(scope.body.node):
            if (scope, index) in skip or domain_of(node.domain):
                continue
            try:
                if (nodes := downgrade(node, scope.operation(node), opset, unique)) is not None:
                    edits.append(Edit(scope, index, nodes))
            except (Refusal, LookupError, TypeError, ValueError) as reason:  # the last: malformed
                blockers.append(printable(f"'{walk.label(node)}': {reason}"))
    if blockers:
        raise RewriteError(
            f"these nodes cannot be written at opset {opset}; choose a higher --opset, or export "
            "at a lower one with gsrewrite.pytorch.export:\n  " + "\n  ".join(blockers)
        )
    return edits


def declare(model: ModelProto, opset: int) -> None:
    """Set the opset, and lower the IR version too, since old runtimes test that first."""
    entries = [e for owner in (model, *model.functions) for e in owner.opset_import]
    standard = [entry for entry in entries if not domain_of(entry.domain)]
    if all(entry.version <= opset for entry in standard):
        return
    for entry in standard:
        entry.version = min(entry.version, opset)
    needs = [onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])]
    for function in model.functions:
        needs.append(10 if function.overload else 9 if function.attribute_proto else 8)
    model.ir_version = min(model.ir_version, max(needs))
