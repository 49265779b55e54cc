"""Decide whether an export is right: raise if it is not, and note what stays unknown."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from gsrewrite.errors import RewriteError
from gsrewrite.pytorch import frozen
from gsrewrite.pytorch.comparison import Comparison, Written, compare
from gsrewrite.pytorch.frozen import Frozen
from gsrewrite.pytorch.functions import Application
from gsrewrite.pytorch.state import State
from gsrewrite.pytorch.subject import PLACEHOLDERS, Inputs, Subject
from gsrewrite.pytorch.trials import Bench, Trial


def check(bench: Bench, example: Trial, written: Written) -> list[str]:
    """Return the notes."""
    notes, nearby = [], bench.nearby()
    doubts = frozen.search(bench, example, nearby)
    if bench.tracing:
        sizes = frozen.search_widely(bench, example)
        notes += [f"for other integer inputs, the file has frozen {each}" for each in sizes]
    if bench.subject.torchscript:
        for application in bench.unseen.values():
            _search_function(bench, application)
    # Under any other name, such a Function could be a true constant.
    for name in filter(bench.hooks.objection, sorted(example.trace.blind if example.trace else ())):
        raise Frozen("kernel", (name,), "").error(bench.hooks)

    trials = nearby or _other_integers(bench, example)
    if not trials:
        why = f"the module refused others ({bench.refusal})" * bool(bench.refusal)
        notes.append(f"only the example inputs were tried: {why or 'they could not be varied'}")
    comparison = compare(bench, trials or [example], written)
    notes += _judge(bench, comparison, doubts, frozen.unmoved(example, nearby))
    for each in {each: None for found in doubts for each in found}:
        if each.kind == "number" and (comparison.notes or comparison.differences):
            raise each.error(bench.hooks)  # nothing shows that it cancels out
        notes.append(f"the file has frozen {each}; no output showed it")
    return notes + _check_sizes(bench, example, written)


def diagnose(bench: Bench) -> None:
    """Raise if the module has a kernel that no exporter can see."""
    bench = replace(bench, tracing=True)
    if example := bench.run(bench.subject.example):
        found = frozen.overwritten(example)
        for trial in [*bench.nearby(), *bench.integers()]:
            found += frozen.between(bench, example, trial)
        if kernels := [each for each in found if each.kind == "kernel"]:
            raise kernels[0].error(bench.hooks)


def _search_function(bench: Bench, application: Application) -> None:
    """Trace a Function by itself, where the module around it cannot be traced."""

    def module(*args: Any, **kwargs: Any) -> Any:
        return application.function.apply(*args, **kwargs)

    example = Inputs(application.args, application.kwargs)
    subject = Subject(
        module=module, example=example, exporting=nullcontext, keeps=bench.subject.keeps
    )
    diagnose(Bench(subject, bench.hooks, State(example), tracing=True))


def _other_integers(bench: Bench, example: Trial) -> list[Trial]:
    """Those that are not sizes, as far as can be told."""
    trials = [] if bench.hooked or bench.kept else bench.integers()
    return [trial for trial in trials if not frozen.between(bench, example, trial)]


def _check_sizes(bench: Bench, example: Trial, written: Written) -> list[str]:
    trials = bench.resized()
    if not trials:
        axes = [a for each in written.exported.graph.input for a in each.type.tensor_type.shape.dim]
        return ["only the example's sizes were tried"] * any(axis.dim_param for axis in axes)
    doubts = frozen.between(bench, example, trials[0])
    if kernels := [each for each in doubts if each.functions and each.kind != "branch"]:
        raise kernels[0].error(bench.hooks)
    notes = _judge(bench, compare(bench, trials, written), [doubts], set())
    return [f"at other sizes, {note}" for note in notes]


def _judge(
    bench: Bench, comparison: Comparison, doubts: Sequence[Sequence[Frozen]], unmoved: set[str]
) -> list[str]:
    """A difference is an error if the trace shows its cause, or if it stays and has no excuse."""
    notes = {}
    for difference in comparison.differences:
        if doubts and (causes := doubts[difference.trial]):
            raise causes[0].error(bench.hooks)
        excuse = PLACEHOLDERS if unmoved & bench.kept else bench.subject.excuse or difference.excuse
        if not excuse:
            if not bench.tracing:
                diagnose(bench)
            raise RewriteError(f"{difference}. {_way_out(bench)}")
        notes[difference.output] = f"{difference}, which is no proof of a fault: {excuse}"
    return [*comparison.notes, *notes.values()]


def _way_out(bench: Bench) -> str:
    if bench.subject.advice:
        return bench.subject.advice
    if bench.kept:
        return f"See that `symbolic` and `forward` agree in {', '.join(sorted(bench.kept))}"
    return (
        "Look for writes through a view or through `.data`, which the exporter loses, or try the "
        "other exporter. To write the file unchecked, call torch.onnx.export and gsrewrite.rewrite"
    )
