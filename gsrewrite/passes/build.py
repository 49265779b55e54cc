"""Build the new nodes of one scope. Nothing here changes the model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.profile import Profile
from gsrewrite.emit.writer import Writer
from gsrewrite.errors import Refusal
from gsrewrite.model import walk
from gsrewrite.model.editing.splice import Edit
from gsrewrite.model.editing.validate import validate
from gsrewrite.model.scopes import Scope
from gsrewrite.operators import lower
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.operators.grid_sample.lowering import standard_node
from gsrewrite.passes.plan import Step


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
    reads: list[str] = field(default_factory=list)  # the user's tensors that new nodes read


def build(
    scope: Scope, steps: Iterable[Step], profile: Profile, opset: int, unique: Callable[[str], str]
) -> Built:
    b, writer = Builder(profile, opset), Writer(opset, unique)
    built, results, done = Built(), [], []
    for step in steps:
        root, description = scope.body.node[step.match.root], step.match.description
        name = walk.label(root)
        try:
            if step.action == "converted" and isinstance(description, GridSample):
                lowered = standard_node(b, description)
            else:
                lowered = lower(b, description)
        except Refusal as refusal:
            refused = Outcome("refused", reason=str(refusal))
            built.outcomes.update(dict.fromkeys(step.match.samplers, refused))
            continue
        nodes = writer.write(lowered.value, root.output[0], name)
        built.edits.append(Edit(scope, step.match.root, nodes, sweeps=bool(step.match.bypassed)))
        results.append(replace(description.result, name=root.output[0]))
        done.append((step, lowered.method, name if step.action == "fused" else None))
    if built.outcomes or not done:
        return Built(outcomes=built.outcomes)

    sizes = validate(
        [node for e in built.edits for node in e.nodes],
        list(writer.inputs.values()),
        results,
        opset,
    )
    for (step, method, block), edit in zip(done, built.edits):
        each = [sizes.get(name) for node in edit.nodes for name in node.output]
        largest = None if None in each else max(filter(None, each), default=0)
        outcome = Outcome(step.action, method, block, len(edit.nodes), largest)
        built.outcomes.update(dict.fromkeys(step.match.samplers, outcome))
    return replace(built, reads=list(writer.inputs))
