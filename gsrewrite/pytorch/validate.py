"""Decide whether an export is right: raise if it is not, and note what stays unproven.

Two traces on different inputs must store the same constants. That test is exact: it does not matter
how little a kernel changes the output, or whether anything can run the file.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from gsrewrite.errors import Refusal, RewriteError
from gsrewrite.pytorch.compare import Comparison, Written, compare_file
from gsrewrite.pytorch.context import PLACEHOLDERS, ExportContext, Snapshot
from gsrewrite.pytorch.hooks import FunctionCall, Hooks
from gsrewrite.pytorch.perturb import ModuleRunner, Run, shapes_of
from gsrewrite.pytorch.tracing import TracedNode

# What the tracer can freeze, the gravest first, and the way out.
_KINDS = {
    "kernel": (
        "a result that is computed where the exporter cannot see it (in NumPy or a kernel)",
        "While exporting, call a version of it in plain PyTorch operators (torch.stack, not "
        "torch.tensor), or make it a Function with a `symbolic` method and use the TorchScript "
        "exporter",
    ),
    "number": (
        "a value that depends on the inputs (through item(), float(), .data or the like)",
        "Keep the value a tensor, and use detach() in place of .data",
    ),
    "branch": (
        "a Python branch or loop that depends on the inputs",
        "Use torch.where in its place, or put it in a function under torch.jit.script",
    ),
    "size": (
        "the size of a dynamic axis (through int(), torch.tensor(), a branch or the like)",
        "Use each entry of x.shape directly in tensor arithmetic, as in u / (width - 1), take the "
        "axis out of dynamic_axes, or use the dynamo exporter",
    ),
}
_BRANCH_ON_SIZE = (
    "The export has frozen the size of a dynamic axis, as in a Python branch. Use torch.cond or "
    "arithmetic in its place, or declare the sizes that you need with torch.export.Dim"
)
_FROZEN_INSIDE = "The exporter may have frozen a size: try the other exporter, or a static axis"
_TIES = "ties decide it, and the two agree once the module breaks them as the file does"


@dataclass(frozen=True)
class Frozen:
    kind: str  # a key of _KINDS
    functions: tuple[str, ...] = ()  # outermost first
    line: str = ""

    def __str__(self) -> str:
        text = _KINDS[self.kind][0]
        if self.functions:
            text += f" in the autograd Function {' inside '.join(reversed(self.functions))}"
        return f"{text}, near {self.line}" if self.line else text

    def error(self, hooks: Hooks) -> RewriteError:
        return RewriteError(
            f"the export would freeze {self}, so the file would be wrong for other inputs. "
            + self.advice(hooks)
        )

    def advice(self, hooks: Hooks) -> str:
        known = filter(hooks.objection, self.functions)
        reasons = [f"{name} has a known name, but {hooks.objection(name)}. " for name in known]
        kind = "kernel" if self.functions and self.kind != "size" else self.kind
        return "".join(reasons) + _KINDS[kind][1]


def validate(runner: ModuleRunner, example: Run, written: Written) -> list[str]:
    """Return the notes."""
    _refuse(runner, _overwritten(example))
    frozen = {run: _frozen(runner, example, run) for run in runner.with_nearby_values()}
    by_values = list(dict.fromkeys(each for found in frozen.values() for each in found))
    _refuse(runner, [each for each in by_values if each.kind == "kernel" or each.functions])
    notes = _search_widely(runner, example)
    if not frozen and not runner.hooked and not runner.symbolic:  # integers that are not sizes
        runs = runner.with_other_integers()
        frozen = {run: [] for run in runs if not _frozen(runner, example, run)}
    if not frozen:
        why = runner.error and f"the module refused others ({runner.error})"
        notes.append(f"only the example inputs were tried: {why or 'they could not be varied'}")

    uneven = runner.with_uneven_sizes()
    runs = [*runner.with_other_sizes(), *uneven]
    resized = {run: _frozen_sizes(runner, example, run, by_values) for run in runs}
    axes = [a for i in written.exported.graph.input for a in i.type.tensor_type.shape.dim]
    if not resized and any(axis.dim_param for axis in axes):
        notes.append("only the example's sizes were tried")

    unproven, ties = _check_outputs(runner, example, frozen, resized, uneven, written)
    if unproven:  # then nothing shows that a frozen number cancels out
        _refuse(runner, [each for each in by_values if each.kind == "number"])
    notes += [f"the file has frozen {each}; no output showed it" for each in by_values]
    return notes + unproven + ties


def refuse_kernels(runner: ModuleRunner) -> None:
    """Raise if the module has a kernel that no exporter can see."""
    runner = replace(runner, tracing=True)
    if example := runner.run(runner.example):
        found = _overwritten(example)
        for run in [*runner.with_nearby_values(), *runner.with_other_integers()]:
            found += _frozen(runner, example, run)
        _refuse(runner, [each for each in found if each.kind == "kernel"])


def _refuse(runner: ModuleRunner, found: Sequence[Frozen]) -> None:
    if found:
        raise found[0].error(runner.hooks)


# Traces


def _search_widely(runner: ModuleRunner, example: Run) -> list[str]:
    """Raise for a kernel that shows only on far values, on other integers, or traced by itself.

    Those inputs may lie outside the module's domain, so a new branch proves nothing. Nor does
    anything that changes along with a Python number, since integers are often sizes.
    """
    notes = []
    if runner.tracing:
        integers = runner.with_other_integers()
        for run in [*runner.with_far_values(), *integers]:
            found = _frozen(runner, example, run)
            if _overwritten(run) or all(each.kind == "kernel" for each in found):
                _refuse(runner, found)
            elif run in integers:
                notes.append(f"for other integer inputs, the file has frozen {found[-1]}")
    if runner.context.torchscript:
        for call in runner.opaque.values():
            refuse_kernels(_function_runner(runner, call))
    # Under any other name than a known kernel's, such a Function could be a true constant.
    names = filter(runner.hooks.objection, sorted(example.trace.constant_functions))
    _refuse(runner, [Frozen("kernel", (name,)) for name in names])
    return notes


def _function_runner(runner: ModuleRunner, call: FunctionCall) -> ModuleRunner:
    context = ExportContext(
        module=lambda *args, **kwargs: call.function.apply(*args, **kwargs),
        example=call.inputs,
        exporting=nullcontext,
        has_own_node=runner.context.has_own_node,
    )
    return ModuleRunner(context, runner.hooks, Snapshot(call.inputs), tracing=True)


def _frozen(runner: ModuleRunner, example: Run, other: Run) -> list[Frozen]:
    """What the two traces store differently, the gravest first."""
    found = list(_differences(example.trace.nodes, other.trace.nodes))
    if found and runner.repeated:
        # What differs on the same inputs comes from a counter or a generator out of our reach.
        noise = set(_differences(example.trace.nodes, runner.repeated.trace.nodes))
        found = [each for each in found if each not in noise]
    found += _overwritten(other)
    return sorted(found, key=lambda each: (list(_KINDS).index(each.kind), -len(each.functions)))


def _frozen_sizes(
    runner: ModuleRunner, example: Run, resized: Run, by_values: Sequence[Frozen]
) -> list[Frozen]:
    """What changes with the sizes, and did not with the values, is a size."""
    _refuse(runner, _overwritten(resized))
    found = [each for each in _frozen(runner, example, resized) if each not in by_values]
    _refuse(runner, [replace(f, kind="size") for f in found if f.functions and f.kind != "branch"])
    return [*(replace(each, kind="size") for each in found), *by_values]


def _overwritten(run: Run) -> list[Frozen]:
    return [Frozen("kernel", n.functions, n.line) for n in run.trace.nodes if n.overwritten]


def _differences(first: Sequence[TracedNode], second: Sequence[TracedNode]) -> Iterator[Frozen]:
    if [node.operator for node in first] != [node.operator for node in second]:
        if len(first) < len(second):  # the longer one has the body of the branch
            first, second = second, first
        pairs = zip(first, second)
        forks = ((a, b) for a, b in pairs if (a.operator, a.line) != (b.operator, b.line))
        fork = next(forks, [*first[-1:], *second[-1:]])
        node = max(fork, key=lambda each: (len(each.functions), bool(each.line)))
        yield Frozen("branch", node.functions, node.line)
        return
    for one, other in zip(first, second):
        if one.tensors != other.tensors:
            yield Frozen("kernel", one.functions, one.line)
        if one.number != other.number:
            yield Frozen("number", one.functions, one.line)


# Outputs


def _check_outputs(
    runner: ModuleRunner,
    example: Run,
    varied: dict[Run, list[Frozen]],
    resized: dict[Run, list[Frozen]],
    uneven: Sequence[Run],
    written: Written,
) -> tuple[list[str], list[str]]:
    """Return the notes on what stays unproven, and those on ties.

    Each run comes with what was frozen for it. The example goes first: nothing frozen shows on it,
    so a difference there has another cause.
    """
    causes = {example: [], **varied, **resized}
    try:
        comparisons = dict(zip(causes, compare_file(runner, list(causes), written)))
    except Refusal as refusal:
        return [f"the file was not compared with the module: {refusal}"], []
    unproven: dict[str, str] = {}  # one note for each output
    ties: dict[str, str] = {}
    for run, found in comparisons.items():
        shapes = ", ".join(map(str, shapes_of(run.inputs)))
        prefix = f"with inputs of the shapes {shapes}, " if run in resized else ""
        if found.error and run in resized:
            failure = f"{prefix}the module runs but the file does not: {found.error}"
            if run not in uneven:  # many models are meant for multiples of their stride only
                _refuse(runner, causes[run])
                raise RewriteError(f"{failure}. {_FROZEN_INSIDE}")
            unproven[shapes] = failure
        elif found.error:
            unproven[""] = f"the file was not compared with the module: {found.error}"
        for name, difference in found.tied.items():
            ties.setdefault(name, f"{prefix}{difference}, which is no proof of a fault: {_TIES}")
        for name, difference in found.differing.items():
            _refuse(runner, causes[run])
            excuse = _excuse(runner, name, example, {each: comparisons[each] for each in varied})
            if found.evaluated:
                excuse = excuse or "only onnx's reference evaluator could run the file"
            if not excuse:
                raise _unexplained(runner, prefix + difference, run in resized)
            unproven[name] = f"{prefix}{difference}, which is no proof of a fault: {excuse}"
    compared = [comparisons[run] for run in varied or [example]]
    for name, why in (entry for found in compared for entry in found.skipped.items()):
        unproven[name] = f"the output '{name}' was not compared: {why}"
    return list(unproven.values()), list(ties.values())


def _excuse(runner: ModuleRunner, output: str, example: Run, varied: dict[Run, Comparison]) -> str:
    """Why a module that writes nodes of its own may be meant to differ from them."""
    for name in runner.symbolic & example.trace.results.keys():
        if varied and all(r.trace.results.get(name) == example.trace.results[name] for r in varied):
            return PLACEHOLDERS  # its `forward` returns a constant or an argument
    if runner.symbolic and any(output not in found.differing for found in varied.values()):
        return "on other inputs the two agree"
    return runner.context.excuse


def _unexplained(runner: ModuleRunner, difference: str, resized: bool) -> RewriteError:
    if resized and not runner.context.torchscript:
        return RewriteError(f"{difference}. {_BRANCH_ON_SIZE}")
    if not runner.tracing:
        refuse_kernels(runner)
    advice = (
        "Look for writes through a view or through `.data`, which the exporter loses, or try the "
        "other exporter. To write the file unchecked, call torch.onnx.export and gsrewrite.rewrite"
    )
    if runner.symbolic:
        advice = f"See that `symbolic` and `forward` agree in {', '.join(sorted(runner.symbolic))}"
    return RewriteError(f"{difference}. {runner.context.advice or advice}")
