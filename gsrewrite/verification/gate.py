"""Decide whether a rewritten model passes, and say what ran where."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gsrewrite.errors import Refusal, printable
from gsrewrite.files.read import Source
from gsrewrite.files.write import writing
from gsrewrite.model import walk
from gsrewrite.model.tensors import Feeds
from gsrewrite.passes.find import Survey, survey
from gsrewrite.passes.options import Progress, silent
from gsrewrite.report import Comparison, Verification
from gsrewrite.runtimes import RUNTIMES
from gsrewrite.targets import Target, verdicts
from gsrewrite.verification import divergence, outputs, probes, running
from gsrewrite.verification.compare import Difference
from gsrewrite.verification.inputs import Given, Shapes, prepare
from gsrewrite.verification.running import Loader


@dataclass(frozen=True)
class Request:
    inputs: Given | Sequence[Given] | None = None
    shapes: Shapes = field(default_factory=dict)
    atol: float | None = None
    rtol: float | None = None
    time: bool = False
    assume_rank: int | None = None


@dataclass(frozen=True)
class _Trial:
    """What the checks share, and what they have found so far."""

    original: Source
    rewritten: Source
    samples: list[Feeds]
    own: list[Loader]  # the target's runtime, if it is installed
    portable: list[Loader]  # in order of preference; the last is the reference evaluator
    progress: Progress
    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def record(self, kind: str, name: str, ran: str, against: str, found: Difference) -> None:
        self.comparisons.append(
            Comparison(
                kind=kind,
                name=name,
                ran=ran,
                against=against,
                error=found.error,
                atol=found.atol,
                rtol=found.rtol,
                passed=not found.fault,
                detail=found.fault or ("" if found.count else "empty"),
            )
        )


def verify(
    original: Source,
    rewritten: Source,
    target: Target,
    request: Request,
    progress: Progress = silent,
) -> Verification:
    samples = prepare(original.model.graph, request.inputs, request.shapes)
    before, after = (
        survey(source.model, source.content, request.assume_rank)
        for source in (original, rewritten)
    )
    own, portable = running.own(target.runtime), running.portable(request.assume_rank)
    trial = _Trial(original, rewritten, samples, own, portable, progress)
    builds = not own and running.try_out(target.runtime)
    builder = RUNTIMES[target.runtime] if builds and target.runtime else None
    if not own and not builder and target.runtime:
        trial.notes.append(f"the model did not run on {target.name} itself")
    _check_remaining(trial, after, target)
    replacements = list(probes.replacements(before, after))
    _check_samplers(trial, before, replacements)

    times: Sequence[float | None] = None, None
    with ExitStack() as stack:
        old, new = (_on_disk(source, stack) for source in (original, rewritten))
        try:
            tolerance = outputs.tolerance(before, samples, request.atol, request.rtol)
            actual = _check_outputs(trial, old, new, tolerance, replacements)
            if request.time:
                times = _time(trial, old, actual)
            if builder:
                progress((), "Building an engine")
                job = outputs.job_of(new, rewritten.model.graph, samples)
                trial.notes.append(running.first([builder.load], lambda load: load(job))[0].where)
        except Refusal as error:
            trial.faults.append(str(error))
    return Verification(
        passed=not trial.faults,
        comparisons=tuple(trial.comparisons),
        diagnosis=printable("; ".join(trial.faults)),
        notes=tuple(trial.notes),
        milliseconds_before=times[0],
        milliseconds_after=times[1],
    )


def _check_remaining(trial: _Trial, after: Survey, target: Target) -> None:
    """A sampler that is still there may be right here, and wrong on the target."""
    for site in after.sites:
        judgement = verdicts.judge(target, site)
        if judgement.verdict in ("wrong", "rejected", "cpu"):
            trial.faults.append(
                f"the sampler '{walk.label(site.proto)}' is still there: {judgement.reason}"
            )
            return


def _check_samplers(trial: _Trial, before: Survey, items: list[probes.Replacement]) -> None:
    lost = [walk.label(site.proto) for site in before.sites if site.reading is None]
    wrong, broken = [], []
    for item in trial.progress(items, "Verifying samplers"):
        attempt = partial(probes.run_probe, item, trial.rewritten)
        try:
            result, _ = running.first(trial.own or trial.portable, attempt)
        except Refusal as error:
            result = "nothing", Difference(None, 0, 0, 0, str(error))
            broken.append(item.name)
        else:
            if result is None:
                lost.append(item.name)
                continue
            if result[1].fault:
                wrong.append(item.name)
        trial.record("sampler", item.name, result[0], "NumPy reference", result[1])
    for names, fault in ((wrong, "differs from the reference"), (broken, "does not run")):
        if names:
            trial.faults.append(f"a sampler is at fault: the replacement of {_some(names)} {fault}")
    if lost:
        trial.notes.append(
            f"not compared alone, for want of a replacement to cut out: {_some(lost)}"
        )


def _check_outputs(
    trial: _Trial,
    old: Path,
    new: Path,
    tolerance: outputs.Tolerance,
    replacements: list[probes.Replacement],
) -> outputs.Run:
    """Compare the whole models, and return the run of the rewritten one."""
    outputs.check_interface(trial.original.model.graph, trial.rewritten.model.graph)
    expected = _run(trial, "original", trial.portable, old)
    # What ran the original must run its rewrite.
    able = trial.portable if expected.load is trial.portable[-1] else [expected.load]
    actual = _run(trial, "rewritten", trial.own or able, new)
    if actual.passed_over:
        trial.notes.append(f"ONNX Runtime cannot run the rewritten model: {actual.passed_over}")
    found = outputs.compare(actual, expected, tolerance)

    if _differing(found) and not trial.faults:
        trial.progress((), "Finding the first difference")
        models = trial.original, trial.rewritten
        node = divergence.first_node(*models, [expected.load], able, trial.samples, tolerance)
        at_sampler = node is not None and divergence.may_sample(node, replacements)
        # The baseline may be the odd one out: a runtime's own sampler can stray from PyTorch's, and
        # two runtimes round differently.
        judges = trial.portable[-1:] if at_sampler else trial.own if node is None else []
        second = _second_opinion(trial, [j for j in judges if j is not expected.load], old)
        if second and not any(d.fault for d in outputs.compare(actual, second, tolerance).values()):
            trial.notes.append(
                f"the original itself gives another {_some(_differing(found))} on "
                f"{expected.session.where} than on {second.session.where}"
            )
            expected, found = second, outputs.compare(actual, second, tolerance)
        else:
            cause = divergence.explain(node, at_sampler, expected)
            if node is None and actual.load is not expected.load:
                stray = divergence.first_node(
                    *models, [expected.load], [actual.load], trial.samples, tolerance
                )
                cause = divergence.blame_runtime(stray, actual, expected)
            trial.faults.append(f"the output {_some(_differing(found))} differs: {cause}")

    for name, each in found.items():
        trial.record("output", name, actual.session.where, expected.session.where, each)
    blank = [name for name, each in found.items() if each.blank]
    if not trial.faults and (blank or not any(each.count for each in found.values())):
        names = _some(blank or list(found))
        trial.faults.append(
            f"the output {names} has no finite value to compare: pass real --inputs"
        )
    return actual


def _differing(found: dict[str, Difference]) -> list[str]:
    return [name for name, each in found.items() if each.fault and not each.blank]


def _second_opinion(trial: _Trial, judges: list[Loader], old: Path) -> outputs.Run | None:
    with suppress(Refusal):
        return _run(trial, "original", judges, old)
    return None


def _run(trial: _Trial, which: str, loaders: Sequence[Loader], path: Path) -> outputs.Run:
    trial.progress((), f"Running the {which} model")
    graph = (trial.original if which == "original" else trial.rewritten).model.graph
    try:
        return outputs.run(loaders, outputs.job_of(path, graph, trial.samples))
    except Refusal as error:
        hint = " (if made-up inputs are the cause, pass --inputs or --shape)"
        raise Refusal(
            f"the {which} model does not run, so no output was compared"
            f"{hint if which == 'original' else ''}: {error}"
        ) from None


def _time(trial: _Trial, old: Path, after: outputs.Run) -> Sequence[float | None]:
    where, feeds = after.session.where, trial.samples[0]
    try:
        before = _run(trial, "original", [after.load], old)
    except Refusal:
        trial.notes.append(f"timed on {where}, which cannot run the original")
        return None, *running.milliseconds([after.session], feeds)
    trial.notes.append(f"timed on {where}")
    return running.milliseconds([before.session, after.session], feeds)


def _on_disk(source: Source, stack: ExitStack) -> Path:
    """A file that any runtime opens."""
    if source.path and source.path.suffix == ".onnx" and not source.has_links:
        return source.path
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
    with writing(source.copy(), path):
        return path


def _some(names: Sequence[str]) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:3])
    return f"{shown} and {len(names) - 3} more" if len(names) > 3 else shown
