"""Build the new nodes of one scope. Nothing here changes the model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.value import multiply
from gsrewrite.emit.writer import Writer
from gsrewrite.errors import Refusal
from gsrewrite.model import walk
from gsrewrite.model.editing.splice import Edit
from gsrewrite.model.editing.validate import validate
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import FLOAT32, Tensor, bits
from gsrewrite.operators import operator_of
from gsrewrite.operators.grid_sample import GridSample, standard_node
from gsrewrite.operators.record import Description
from gsrewrite.passes.plan import Step
from gsrewrite.patterns import LOWERINGS
from gsrewrite.sampling import Lowered
from gsrewrite.targets import Target


@dataclass(frozen=True)
class Outcome:
    """What became of a sampler, in the fields of its report."""

    action: str
    method: str = ""
    block: str | None = None
    nodes: int = 0
    largest_intermediate_bytes: int | None = None
    reason: str = ""
    note: str = ""


@dataclass(frozen=True)
class Built:
    edits: list[Edit] = field(default_factory=list)
    outcomes: dict[int, Outcome] = field(default_factory=dict)  # by the sampler's index


def build(
    scope: Scope,
    steps: Iterable[Step],
    b: Builder,
    target: Target,
    shares: Mapping[int, float],
    unique: Callable[[str], str],
) -> Built:
    writer, built, done = Writer(b.opset, unique), Built(), []
    for step in steps:
        match, root = step.match, scope.body.node[step.match.root]
        b.native, b.share = step.native, sum(shares[index] for index in match.samplers)
        try:
            lowered = _lower(b, step)
        except Refusal as refusal:
            outcome = Outcome("refused", reason=str(refusal))
            built.outcomes.update(dict.fromkeys(match.samplers, outcome))
            continue
        nodes = writer.write(lowered.value, root.output[0], walk.label(root))
        # A lone node's options go too, since a runtime may reject even an unread boolean.
        held = set() if match.bypassed else match.description.tensor_names
        built.edits.append(Edit(scope, match.root, nodes, set(root.input) - held))
        done.append((step, lowered.method, replace(match.description.result, name=root.output[0])))
    if not done or any(outcome.action == "refused" for outcome in built.outcomes.values()):
        return Built(outcomes=built.outcomes)

    new = [node for edit in built.edits for node in edit.nodes]
    fixed = validate(new, list(writer.inputs.values()), [result for *_, result in done], b.opset)
    for (step, method, _), edit in zip(done, built.edits):
        block = walk.label(scope.body.node[edit.index]) if step.action == "fused" else None
        note = _off_device(target, edit, fixed)
        outcome = Outcome(
            step.action, method, block, len(edit.nodes), _largest(edit, fixed), note=note
        )
        built.outcomes.update(dict.fromkeys(step.match.samplers, outcome))
    return built


def _lower(b: Builder, step: Step) -> Lowered:
    description = step.match.description
    if step.action == "converted" and isinstance(description, GridSample):
        return standard_node(b, description)
    return lower(b, description)


def lower(b: Builder, description: Description) -> Lowered:
    result = description.result
    sizes = [size for size in result.dims if isinstance(size, int)]
    if 0 in sizes and len(sizes) == result.rank:
        return Lowered(b.constant(np.zeros(sizes), FLOAT32).cast(result.dtype), "an empty constant")
    lowering: Callable[..., Lowered]
    lowering = LOWERINGS.get(type(description)) or operator_of(description).lowering
    return lowering(b, description)


def _largest(edit: Edit, fixed: Mapping[str, Tensor]) -> int | None:
    """In bytes, if all sizes are known."""
    names = [name for node in edit.nodes for name in node.output]
    if not fixed.keys() >= set(names):
        return None
    return int(max(multiply(fixed[x].dims) * bits(fixed[x].dtype) // 8 for x in names))


def _off_device(target: Target, edit: Edit, fixed: Mapping[str, Tensor]) -> str:
    left = ", ".join(sorted(target.profile.on_cpu & {node.op_type for node in edit.nodes}))
    doubts = {
        target.doubts(node.op_type, fixed[node.input[0]].dims, fixed[node.output[0]].dims)
        for node in edit.nodes
        if node.input and fixed.keys() >= {node.input[0], node.output[0]}
    }
    said = [f"will run its {left} on the CPU"] * bool(left) + [
        f"may {x}" for x in sorted(doubts) if x
    ]
    return f"target {target.name} {', and '.join(said)}" if said else ""
