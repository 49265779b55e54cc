"""From a plan to the edits of its scope, and to what the report says. The model is left alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gsrewrite.emit.export import Output, export
from gsrewrite.emit.graph import Value
from gsrewrite.emit.legalize import Unsupported, table_length
from gsrewrite.emit.semantics import elements, is_static
from gsrewrite.model import walk
from gsrewrite.model.editing.splice import Edit
from gsrewrite.model.editing.validate import validate
from gsrewrite.model.tensors import bits
from gsrewrite.passes.plan import Plan, Region
from gsrewrite.sampling.forms.native import Native
from gsrewrite.sampling.forms.ramps import Ramps

Step = tuple[str, list[Value], list[Value], dict[str, Any]]  # operator, inputs, outputs, attributes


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


def build(
    plan: Plan, unique: Callable[[str], str], initializers: bool
) -> tuple[list[Edit], dict[int, Outcome]]:
    """The edits, and the outcomes by the sampler's index."""
    scope, regions = plan.scope, plan.regions
    outcomes = {index: Outcome("refused", reason=why) for index, why in plan.refusals.items()}
    if outcomes or not regions:
        return [], outcomes
    roots, job = [scope.body.node[region.match.root] for region in regions], regions[0].job
    outputs = [
        Output(region.replacement.result, region.output, walk.label(root))
        for region, root in zip(regions, roots)
    ]
    try:
        exported = export(outputs, job.target.profile, job.opset, unique, initializers)
        # Constants become nodes only now, so the legalizer has not seen them.
        if lacking := job.target.without & {x.op_type for each in exported for x in each.nodes}:
            raise Unsupported({(op_type, 0) for op_type in lacking})
    except Unsupported as error:
        reason = f"it needs {error}, which target {job.target.name} lacks"
        samplers = (index for region in regions for index in region.match.samplers)
        return [], dict.fromkeys(samplers, Outcome("refused", reason=reason))
    validate(
        [node for each in exported for node in each.nodes],
        [tensor for each in exported for tensor in each.initializers],
        [tensor for each in exported for tensor in each.inputs.values()],
        [replace(region.match.description.result, name=region.output) for region in regions],
        job.opset,
    )

    edits = [Edit(scope, index, [], set(scope.body.node[index].input)) for index in plan.dead]
    for region, root, new in zip(regions, roots, exported):
        edits.append(Edit(scope, region.match.root, new.nodes, set(root.input), new.initializers))
        block = walk.label(root) if region.action == "fused" else None
        outcome = Outcome(region.action, _method(region), block, len(new.nodes), _largest(region))
        outcomes |= dict.fromkeys(region.match.samplers, replace(outcome, note=_note(region)))
    return edits, outcomes


def record(plan: Plan, region: Region) -> dict[str, Any]:
    """What the model's metadata says of a region."""
    lengths = [table_length(op, inputs, attributes) for op, inputs, _, attributes in _steps(region)]
    form = region.replacement.form
    return {
        "scope": " > ".join(plan.scope.path),
        "inputs": region.inputs,
        "output": region.output,
        "form": _method(region),
        "largest_index": None if None in lengths else max([1, *filter(None, lengths)]) - 1,
        "prepared": isinstance(form, Native) and form.prepared,
    }


def _steps(region: Region) -> list[Step]:
    b = region.replacement.result.builder
    nodes = (node for node in b.graph.nodes if node.op != "Input")
    return [(node.op, b.inputs_of(node), b.outputs_of(node), node.attrs) for node in nodes]


def _method(region: Region) -> str:
    if region.action == "converted":
        return "standard GridSample"
    if region.replacement.result.array is not None:
        return "a constant"
    words = region.match.description.method, region.replacement.form
    return ", ".join(str(each) for each in words if each)


def _largest(region: Region) -> int | None:
    """In bytes, if all sizes are known."""
    tensors = [x for _, _, outputs, _ in _steps(region) for x in outputs]
    if not all(is_static(x.shape) for x in tensors):
        return None
    return max(((elements(x.shape) or 0) * bits(x.dtype) // 8 for x in tensors), default=0)


def _note(region: Region) -> str:
    target, steps = region.job.target, _steps(region)
    if isinstance(region.replacement.form, Ramps) and not target.profile.finite_inputs:
        return "only the gather-free form is left, which takes finite pixels and coordinates only"
    left = ", ".join(sorted(target.profile.on_cpu & {op for op, *_ in steps}))
    doubts = {
        target.doubts(op, inputs[0].shape, outputs[0].shape)
        for op, inputs, outputs, _ in steps
        if is_static([*inputs[0].shape, *outputs[0].shape])
    }
    said = [f"will run its {left} on the CPU"] if left else []
    said += [f"may {doubt}" for doubt in sorted(doubts) if doubt]
    return f"target {target.name} {', and '.join(said)}" if said else ""
