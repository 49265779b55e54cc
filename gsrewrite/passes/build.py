"""Plan and build the new nodes of one scope. Nothing here changes the model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gsrewrite.description import Description, GridSample
from gsrewrite.emit.builder import Builder
from gsrewrite.errors import Refusal
from gsrewrite.lowering import lower
from gsrewrite.lowering.grid import standard_node
from gsrewrite.model import walk
from gsrewrite.model.editing.splice import Edit
from gsrewrite.model.editing.validate import validate
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Tensor
from gsrewrite.passes.find import Site
from gsrewrite.patterns.attention import find_fusions
from gsrewrite.targets import Target, verdicts


@dataclass(frozen=True)
class Step:
    """One description to lower, in place of the node at `index`."""

    index: int
    action: str  # replaced, fused or converted
    description: Description
    samplers: tuple[int, ...]


@dataclass(frozen=True)
class Outcome:
    """What became of a sampler, in the fields of its report."""

    action: str
    details: Mapping[str, Any] = field(default_factory=dict)


def plan(
    scope: Scope, sites: Sequence[Site], target: Target, opset: int, keep_native: bool
) -> tuple[list[Step], set[int]]:
    """Return the steps in execution order, and the nodes that they make dead."""
    steps = {}
    for site in sites:
        action = (keep_native and verdicts.keeping(target, site, opset)) or "replaced"
        if site.reading and action != "kept":
            steps[site.index] = Step(site.index, action, site.reading.description, (site.index,))
    plain = {index: step.description for index, step in steps.items() if step.action == "replaced"}
    fusions, dead = (
        find_fusions(scope, plain, target.fuses_from) if target.fuses_from else ([], set())
    )
    for fusion in fusions:
        steps[fusion.root] = Step(fusion.root, "fused", fusion.block, fusion.samplers)
        for index in fusion.samplers:
            steps.pop(index, None)
    return [steps[index] for index in scope.order if index in steps], dead - steps.keys()


def build(
    scope: Scope, steps: Iterable[Step], target: Target, opset: int, unique: Callable[[str], str]
) -> tuple[list[Edit], dict[int, Outcome], list[str]]:
    """Return the edits, each sampler's outcome by index, and the tensors that new nodes read."""
    b, built = Builder(target, opset, unique), []
    outcomes: dict[int, Outcome] = {}
    for step in steps:
        node, op = scope.body.node[step.index], step.description
        b.prefix = walk.label(node)
        try:
            if step.action == "converted" and isinstance(op, GridSample):
                value, method = standard_node(b, op)
            else:
                value, method = lower(b, op)
        except Refusal as refusal:
            outcomes |= dict.fromkeys(step.samplers, Outcome("refused", {"reason": str(refusal)}))
            continue
        b.output(value, node.output[0])
        built.append((step, method, Tensor(node.output[0], *op.result), b.take()))
    if outcomes or not built:
        return [], outcomes, []

    new_nodes = [node for *_, nodes in built for node in nodes]
    sizes = validate(new_nodes, b.inputs, [result for _, _, result, _ in built], opset)
    for step, method, _, nodes in built:
        each = [sizes.get(name) for node in nodes for name in node.output]
        largest = None if None in each else max(filter(None, each), default=0)
        details = {
            "method": method,
            "nodes": len(nodes),
            "largest_intermediate_bytes": largest,
            "block": walk.label(scope.body.node[step.index]) if step.action == "fused" else None,
        }
        outcomes |= dict.fromkeys(step.samplers, Outcome(step.action, details))
    edits = [Edit(scope, step.index, nodes) for step, _, _, nodes in built]
    return edits, outcomes, [tensor.name for tensor in b.inputs]
