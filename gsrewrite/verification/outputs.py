"""Run the whole models and compare their outputs."""

from collections.abc import Sequence

from gsrewrite.errors import Refusal
from gsrewrite.report import some
from gsrewrite.runtimes.runner import Runner
from gsrewrite.verification import agreement, blame, inputs, placement, tolerance
from gsrewrite.verification.agreement import Agreement
from gsrewrite.verification.compare import differing
from gsrewrite.verification.request import Shapes, Values
from gsrewrite.verification.trial import Run, Trial, run


def check(trial: Trial, samples: Sequence[Values]) -> Runner:
    """Return what ran the original. Raises Refusal if either model does not run."""
    own, expected = trial.engines.own, placement.run_original(trial, samples)
    # Float16 would hide a small fault, so such a model is also compared tightly.
    if own is None or not own.runs or own.info.half:
        _report(trial, placement.run_on_stand_in(trial, samples, expected), expected, samples)
    if own is not None and (actual := placement.run_on_target(trial, own, samples)).results:
        _report(trial, actual, expected, samples)
    return expected.engine


def check_second_size(trial: Trial, engine: Runner, first: Shapes) -> None:
    """A size that was baked in shows only at another. That is no matter of the runtime."""
    graph, refusal = trial.original.graph, ""
    for shapes in inputs.other_shapes(graph, first):
        trial.progress((), "Trying a second size")
        samples, title = [inputs.random(graph, shapes)], _changes(first, shapes)
        try:
            expected = run(engine, trial.original, samples)
        except Refusal:
            refusal = f"only one size was compared: the original does not run at others, as {title}"
            continue
        try:
            actual = placement.run_on_stand_in(trial, samples, expected)
        except Refusal as error:
            raise Refusal(
                f"a dynamic axis may be frozen: at a second size, {title}, {error}"
            ) from None
        ruling = _rule(trial, actual, expected, samples)
        trial.notes.extend(ruling.agreement.notes)
        if ruling.fault:
            _record(trial, actual, ruling.agreement, differing(ruling.agreement.found))
            trial.faults.append(f"at a second size, {title}, {ruling.fault}")
        return
    trial.notes.extend([refusal] * bool(refusal))


def _report(trial: Trial, actual: Run, expected: Run, samples: Sequence[Values]) -> None:
    ruling = _rule(trial, actual, expected, samples)
    found = ruling.agreement.found
    _record(trial, actual, ruling.agreement, list(found))
    trial.notes.extend(ruling.agreement.notes)
    if ruling.fault:
        trial.faults.append(ruling.fault)
    elif blank := [name for name, each in found.items() if each.blank]:
        trial.faults.append(
            f"the output {some(blank)} has no finite value to compare: pass real --inputs"
        )
    if empty := [name for name, each in found.items() if not each.count and not each.fault]:
        trial.notes.append(f"not compared but for its shape: {some(empty)}, which is empty")


def _rule(trial: Trial, actual: Run, expected: Run, samples: Sequence[Values]) -> blame.Ruling:
    bounds = tolerance.for_outputs(trial.original, samples, trial.request)
    bounds = bounds.in_half() if actual.session.half or expected.session.half else bounds
    first = agreement.between(actual, expected, samples, bounds)
    if first.holds:
        return blame.Ruling(first)
    if any(not each.passed for each in trial.comparisons):  # the cause is known
        return blame.Ruling(first, f"the output {some(differing(first.found))} differs")
    return blame.rule(trial, first, actual, samples)


def _record(trial: Trial, actual: Run, result: Agreement, names: Sequence[str]) -> None:
    for name in names:
        trial.record("output", name, actual.session.where, result.against, result.found[name])


def _changes(first: Shapes, second: Shapes) -> str:
    changed = (name for name in second if list(second[name]) != list(first[name]))
    return " and ".join(f"'{name}' {list(second[name])}" for name in changed)
