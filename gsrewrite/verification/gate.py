"""Decide whether a rewritten model passes, and say what ran where."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from gsrewrite.errors import Refusal, printable
from gsrewrite.files.read import Source
from gsrewrite.model import walk
from gsrewrite.operators.probing import in_half
from gsrewrite.passes.options import Options, Progress, silent
from gsrewrite.report import Verification
from gsrewrite.runtimes import runner
from gsrewrite.runtimes.adapter import Session
from gsrewrite.targets import verdicts
from gsrewrite.verification import given, inputs, interface, outputs, placement, probes
from gsrewrite.verification.models import Model
from gsrewrite.verification.request import Request, Shapes, Values
from gsrewrite.verification.trial import Trial


@dataclass(frozen=True)
class _Latency:
    before: float | None = None
    after: float | None = None


def verify(
    original: Source,
    rewritten: Source,
    options: Options,
    request: Request,
    progress: Progress = silent,
) -> Verification:
    graph = original.model.graph
    samples = given.read(graph, request)
    shapes = None if samples else inputs.usual_shapes(graph, request.shapes)
    old, new = (Model(source, options.assume_rank) for source in (original, rewritten))
    trial = Trial(old, new, options, request, placement.find_engines(options), progress)

    _check_runtime(trial)
    _check_remaining(trial)
    probes.check(trial)
    if shapes is not None:  # only now, since the probes have large inputs of their own
        samples = [inputs.random(graph, shapes)]
    if trial.engines.runner.info.half:  # or the rounding of the inputs would count as an error
        samples = [{name: in_half(value) for name, value in each.items()} for each in samples]
    latency = _Latency()
    try:
        _check_whole(trial, samples, shapes)
        latency = _time(trial, samples[0]) if request.time else latency
    except Refusal as error:
        trial.faults.append(str(error))
    return Verification(
        passed=not trial.faults,
        comparisons=tuple(trial.comparisons),
        diagnosis=printable("; ".join(dict.fromkeys(trial.faults))),
        notes=tuple(dict.fromkeys(trial.notes)),
        milliseconds_before=latency.before,
        milliseconds_after=latency.after,
    )


def _check_runtime(trial: Trial) -> None:
    target, absent = trial.options.target, trial.engines.absent
    if trial.engines.own is not None:
        return
    if target.products:
        trial.fall_short(
            f"the model did not run on {target.name} itself" + f": {absent}" * bool(absent)
        )
    elif trial.request.require_runtime:  # otherwise each comparison says where it ran
        trial.fall_short(f"the model ran on no runtime: {absent}")


def _check_remaining(trial: Trial) -> None:
    """A sampler that is still there may be right here, and wrong on the target."""
    target = trial.options.target
    for site in trial.rewritten.found.sites:
        judgement = verdicts.judge(target, site)
        remark = f"the sampler '{walk.label(site.proto)}' is still there: {judgement.reason}"
        if judgement.verdict not in ("wrong", "rejected", "cpu") or placement.is_kept(trial, site):
            continue
        if judgement.verdict == "cpu" and target.prefers_native:
            trial.fall_short(remark)
        else:
            trial.faults.append(remark)
            return


def _check_whole(trial: Trial, samples: Sequence[Values], made_up: Shapes | None) -> None:
    models = trial.original, trial.rewritten
    if faults := list(interface.other_names_or_types(*models)):
        raise Refusal("; ".join(faults))
    if faults := list(interface.narrower_shapes(*models)):
        raise Refusal(faults[0])
    engine = outputs.check(trial, samples)
    if made_up is not None and all(each.passed for each in trial.comparisons):
        outputs.check_second_size(trial, engine, made_up)


def _time(trial: Trial, feeds: Values) -> _Latency:
    """Both on one runtime, or else only the rewritten model."""
    trial.progress((), "Timing")
    engine = trial.engines.runner
    where = engine.info.where
    with ExitStack() as stack:

        def ready(model: Model) -> Session | None:
            try:
                loaded = stack.enter_context(engine.load(model.source, [feeds]))
                runner.outputs_of(loaded, model.source, feeds)
            except Refusal:
                return None
            return loaded

        if (new := ready(trial.rewritten)) is None:
            trial.notes.append(f"not timed, since {where} cannot run the rewritten model")
            return _Latency()
        if (old := ready(trial.original)) is None:
            trial.notes.append(f"timed on {where}, which cannot run the original")
            return _Latency(None, *runner.milliseconds([new], feeds))
        trial.notes.append(f"timed on {where}")
        return _Latency(*runner.milliseconds([old, new], feeds))
