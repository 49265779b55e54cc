"""Where each model runs, and how that falls short of the target's own runtime and device."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from gsrewrite.errors import GsrewriteError, Refusal
from gsrewrite.model import walk
from gsrewrite.operators.record import Site
from gsrewrite.passes import pipeline
from gsrewrite.passes.options import Options, is_named
from gsrewrite.runtimes import runner
from gsrewrite.runtimes.adapter import Session, Unavailable
from gsrewrite.runtimes.runner import Runner
from gsrewrite.targets import Target, find_target, verdicts
from gsrewrite.targets.versions import Span
from gsrewrite.verification import evaluator
from gsrewrite.verification.models import Model
from gsrewrite.verification.request import Values
from gsrewrite.verification.trial import Engines, Run, Trial, run

_PORTABLE = "onnxruntime"


def runtime_of(target: Target) -> str | None:
    """A target that stands for many runtimes is tried on the portable one."""
    return target.runtime if target.products else _PORTABLE


def find_engines(options: Options) -> Engines:
    wanted, found, absent = runtime_of(options.target), {}, ""
    for runtime in dict.fromkeys(filter(None, [wanted, _PORTABLE])):
        try:
            found[runtime] = runner.find(runtime)
        except Unavailable as error:
            absent = absent or str(error) * (runtime == wanted)
    own = found.get(wanted or "")
    return Engines(own, found.get(_PORTABLE), evaluator.runner(options.assume_rank), absent)


def other_version(target: Target, session: Session) -> str | None:
    """What to say if the installed runtime is not the version that the target names."""
    if target.version is None:
        return None
    if (number := re.match(r"\d+(\.\d+)*", session.version)) is None:
        return f"what is installed is not known to be {target.name}"
    if not Span.of(target.version).overlaps(Span.of(number[0])):
        return f"version {session.version} is installed, not {target.name}"
    return None


def run_original(trial: Trial, samples: Sequence[Values]) -> Run:
    """On the first engine that can."""
    trial.progress((), "Running the original model")
    engines, causes = trial.engines, []
    for engine in dict.fromkeys([engines.stand_in, engines.reference, engines.runner]):
        try:
            return run(engine, trial.original, samples)
        except Refusal as error:
            causes.append(str(error))
    raise Refusal(
        "the original model does not run, so no output was compared (if made-up inputs are the "
        f"cause, pass --inputs or --shape): {'; then '.join(causes)}"
    )


def run_on_target(trial: Trial, engine: Runner, samples: Sequence[Values]) -> Run:
    """Run the rewritten model there, or build it if that is all that can be done."""
    trial.progress((), "Running the rewritten model" if engine.runs else "Building an engine")
    try:
        result = _run_around(trial, engine, samples, lambda site: is_kept(trial, site))
    except Refusal as error:
        raise Refusal(_rejection(trial, engine, samples, error)) from None
    session, target = result.session, trial.options.target
    if result.model is not trial.rewritten:
        trial.fall_short(_went_around(engine))
    if not result.results:
        trial.fall_short(session.where)
    if session.fell_back:
        trial.fall_short(f"the model did not run on {target.name} itself: the CPU stood in")
    elif session.on_cpu:
        trial.fall_short(f"{engine.title} left {', '.join(session.on_cpu)} on the CPU")
    if remark := other_version(target, session):
        trial.fall_short(remark)
    return result


def run_on_stand_in(trial: Trial, samples: Sequence[Values], original: Run) -> Run:
    """The evaluator takes nearly anything, so it is no proof that the rewritten model loads."""
    trial.progress((), "Running the rewritten model")
    engines, engine = trial.engines, trial.engines.stand_in

    def for_the_target(site: Site) -> bool:
        return is_kept(trial, site) or verdicts.judge(trial.options.target, site).runs

    try:
        result = _run_around(trial, engine, samples, for_the_target)
    except Refusal as error:
        if engines.own in (None, engine) or original.engine is engine:
            raise Refusal(_rejection(trial, engine, samples, error)) from None
        trial.notes.append(f"{engine.title} cannot run the rewritten model: {error}")
        return run(original.engine, trial.rewritten, samples)
    if result.model is not trial.rewritten:
        trial.notes.append(_went_around(engine))
    return result


def is_kept(trial: Trial, site: Site) -> bool:
    return is_named(walk.label(site.proto), trial.options.keep)


def _run_around(
    trial: Trial, engine: Runner, samples: Sequence[Values], accepted: Callable[[Site], bool]
) -> Run:
    """If the engine refuses the model, try the rest of it, with the accepted samplers replaced."""
    try:
        return run(engine, trial.rewritten, samples)
    except Refusal:
        sites = trial.rewritten.found.sites
        if not any(map(accepted, sites)):
            raise
        copy = replace(trial.rewritten.source.copy(), path=None)
        target = trial.options.target if engine is trial.engines.own else find_target("generic")
        others = tuple(walk.label(site.proto) for site in sites if not accepted(site))
        options = Options(replace(target, prefers_native=False), keep=others)
        with suppress(GsrewriteError):
            pipeline.rewrite(
                copy.model, replace(options, assume_rank=trial.options.assume_rank), copy.content
            )
            return run(engine, Model(copy, trial.options.assume_rank), samples)
        raise


def _went_around(engine: Runner) -> str:
    return f"{engine.title} does not take the samplers that were kept, so it got replacements"


def _rejection(trial: Trial, engine: Runner, samples: Sequence[Values], error: Refusal) -> str:
    """Before the rewrite is blamed, the original gets the same test."""
    trial.progress((), "Trying the original model there")
    fault = f"{engine.title} rejects the rewritten model"
    try:
        run(engine, trial.original, samples)
    except Refusal as other:
        if _gist(other) == _gist(error):
            fault += ", and the original in the same way, so the rewrite is not the cause"
        else:
            error = Refusal(f"{error}; it rejects the original too: {other}")
        return f"{fault}: {error}; `gsrewrite check --load` lists each operator that it rejects"
    return f"{fault}, though it takes the original: {error}"


def _gist(error: Refusal) -> str:
    """An error without the file's name and the node's number."""
    return re.sub(r"\S*\.onnx\b|\d+", "", str(error))
