"""What the checks of one verification share: the models, where they run, and the findings."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from gsrewrite.errors import GsrewriteError, Refusal
from gsrewrite.model import walk
from gsrewrite.operators.base import Site
from gsrewrite.operators.probing import in_half
from gsrewrite.passes import pipeline
from gsrewrite.passes.options import Options, Progress, is_named
from gsrewrite.report import Comparison
from gsrewrite.runtimes.adapter import Session, Unavailable
from gsrewrite.runtimes.runner import Runner, Values, find, outputs_of
from gsrewrite.targets import Target, find_target, verdicts
from gsrewrite.targets.versions import Span
from gsrewrite.verification import evaluator, inputs
from gsrewrite.verification.compare import Difference
from gsrewrite.verification.extract import Model
from gsrewrite.verification.request import Request, Shapes


@dataclass(frozen=True)
class Runners:
    own: Runner | None  # the target's runtime
    fallback: Runner  # ONNX Runtime on the CPU, or else the evaluator
    evaluator: Runner
    absent: str  # why the target's runtime is not available

    @property
    def best(self) -> Runner:
        """The runner that computes the rewritten model."""
        return self.own if self.own and self.own.runs else self.fallback


def default_runner() -> Runner:
    return find_runners(Options(find_target("generic"))).fallback


def find_runners(options: Options) -> Runners:
    wanted = options.target.runtime or ""
    found = {}
    errors = {}
    for name in dict.fromkeys(filter(None, [wanted, "onnxruntime"])):
        try:
            found[name] = find(name)
        except Unavailable as error:
            errors[name] = str(error)
    last_resort = evaluator.runner(options.assume_rank)
    fallback = found.get("onnxruntime", last_resort)
    absent = errors.get(wanted, f"it ran on {fallback.title} instead")
    return Runners(found.get(wanted), fallback, last_resort, absent)


@dataclass(frozen=True)
class Context:
    original: Model
    rewritten: Model
    options: Options
    request: Request
    user_inputs: Sequence[Values]
    made_up: Shapes | None  # the shapes of the random inputs, if the user gave none
    runners: Runners
    progress: Progress
    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @cached_property
    def samples(self) -> Sequence[Values]:
        """The sets of inputs. Random ones are drawn late, since the probes need memory too."""
        samples = self.user_inputs or [inputs.random(self.original.graph, self.made_up or {})]
        if self.runners.best.info.half:  # or the rounding of the inputs would count as an error
            return [{name: in_half(value) for name, value in each.items()} for each in samples]
        return samples

    def is_kept(self, site: Site) -> bool:
        return is_named(walk.label(site.proto), self.options.keep)

    def record(self, kind: str, name: str, ran: str, against: str, found: Difference) -> None:
        self.comparisons.append(
            Comparison(
                kind=kind,
                name=name,
                ran=ran,
                against=against,
                error=found.error,
                atol=found.bounds.atol,
                rtol=found.bounds.rtol,
                passed=not found.fault,
                detail=found.fault or ("" if found.count else "empty"),
            )
        )

    def report_off_target(self, how: str) -> None:
        """Record that the target's runtime and device were not used, or not for everything."""
        if self.request.require_runtime:
            self.faults.append(f"--require-runtime is not met, since {how}")
        else:
            self.notes.append(how)


@dataclass(frozen=True)
class Results:
    model: Model
    runner: Runner
    session: Session  # unloaded
    outputs: list[Values]  # for each set of inputs; none if the model was only built


def run(runner: Runner, model: Model, samples: Sequence[Values]) -> Results:
    with runner.load(model.source, samples) as session:
        outputs = [outputs_of(session, model.source, feeds) for feeds in samples if session.run]
        return Results(model, runner, session.unloaded(), outputs)


def run_original(context: Context) -> Results:
    """Run the original on the first runner that can."""
    runners = context.runners
    causes: list[str] = []
    for runner in dict.fromkeys([runners.fallback, runners.evaluator, runners.best]):
        context.progress((), "Evaluating the original" if causes else "Running the original model")
        try:
            return run(runner, context.original, context.samples)
        except Refusal as error:
            causes.append(str(error))
    raise Refusal(
        f"the original model does not run, so no output was compared: {'; then '.join(causes)}"
    )


def run_on_target(context: Context, runner: Runner) -> Results:
    """Run the rewritten model on the target's runtime, or build it if that is all it can do."""
    context.progress((), "Running the rewritten model" if runner.runs else "Building an engine")
    samples, target = context.samples, context.options.target
    try:
        results = _run_or_replace(context, runner, samples, context.is_kept)
    except Refusal as error:
        raise Refusal(_rejection(context, runner, samples, error)) from None
    session = results.session
    cause = f"{session.device_error}; " if session.device_error else ""
    if results.model is not context.rewritten:
        context.report_off_target(_REPLACED.format(runner.title))
    if not results.outputs:
        context.report_off_target(cause + session.where)
    if session.fell_back:
        context.report_off_target(
            f"the model did not run on {target.name} itself: {cause}the CPU stood in"
        )
    elif session.on_cpu:
        context.report_off_target(f"{runner.title} left {', '.join(session.on_cpu)} on the CPU")
    if remark := other_version(target, session):
        context.report_off_target(remark)
    return results


def run_on_fallback(context: Context, samples: Sequence[Values], original: Results) -> Results:
    """The evaluator takes nearly anything, so it is no proof that the rewritten model loads."""
    context.progress((), "Running the rewritten model")
    runner = context.runners.fallback

    def for_the_target(site: Site) -> bool:
        return context.is_kept(site) or verdicts.judge(context.options.target, site).runs

    try:
        results = _run_or_replace(context, runner, samples, for_the_target)
    except Refusal as error:
        if context.runners.own in (None, runner) or original.runner is runner:
            raise Refusal(_rejection(context, runner, samples, error)) from None
        context.notes.append(f"{runner.title} cannot run the rewritten model: {error}")
        return run(original.runner, context.rewritten, samples)
    if results.model is not context.rewritten:
        context.notes.append(_REPLACED.format(runner.title))
    return results


def other_version(target: Target, session: Session) -> str | None:
    """What to say if the installed runtime is not the version that the target names."""
    if target.version is None:
        return None
    if (number := re.match(r"\d+(\.\d+)*", session.version)) is None:
        return f"what is installed is not known to be {target.name}"
    if not Span.of(target.version).overlaps(Span.of(number[0])):
        return f"version {session.version} is installed, not {target.name}"
    return None


_REPLACED = "{} does not take the samplers that were kept, so it got replacements"


def _run_or_replace(
    context: Context, runner: Runner, samples: Sequence[Values], accepted: Callable[[Site], bool]
) -> Results:
    """If the runtime rejects the model, try the rest of it, with the accepted samplers replaced."""
    try:
        return run(runner, context.rewritten, samples)
    except Refusal:
        sites = context.rewritten.found.sites
        rank = context.options.assume_rank
        if not any(map(accepted, sites)):
            raise
        copy = replace(context.rewritten.source.copy(), path=None)
        target = context.options.target if runner is context.runners.own else find_target("generic")
        others = tuple(walk.label(site.proto) for site in sites if not accepted(site))
        options = Options(replace(target, prefers_native=False), assume_rank=rank, keep=others)
        with suppress(GsrewriteError):
            pipeline.rewrite(copy.model, options, copy.content)
            return run(runner, Model(copy, rank), samples)
        raise


def _rejection(context: Context, runner: Runner, samples: Sequence[Values], error: Refusal) -> str:
    """Before the rewrite is blamed, the original gets the same test."""
    context.progress((), "Trying the original model there")
    fault = f"{runner.title} rejects the rewritten model"
    try:
        run(runner, context.original, samples)
    except Refusal as other:
        # Without the file's name and the node's number.
        if len({re.sub(r"\S*\.onnx\b|\d+", "", str(each)) for each in (error, other)}) == 1:
            fault += f", and the original in the same way, so the rewrite is not the cause: {error}"
        else:
            fault += f": {error}; it rejects the original too: {other}"
        return f"{fault}; `gsrewrite check --load` lists each operator that it rejects"
    return f"{fault}, though it takes the original: {error}"
