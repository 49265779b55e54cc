"""The checks of a verification, in order."""

from collections.abc import Iterator
from contextlib import ExitStack

from onnx import ValueInfoProto

from gsrewrite.errors import Refusal, printable
from gsrewrite.files.read import Source
from gsrewrite.model import walk
from gsrewrite.model.tensors import ANONYMOUS, Symbolic, Tensor
from gsrewrite.passes.options import Options, Progress, silent
from gsrewrite.passes.summary import find_blockers
from gsrewrite.report import Verification
from gsrewrite.runtimes.adapter import TimedOut
from gsrewrite.runtimes.runner import milliseconds, outputs_of
from gsrewrite.targets import verdicts
from gsrewrite.verification import inputs, outputs, probes
from gsrewrite.verification.context import Context, find_runners
from gsrewrite.verification.extract import Model
from gsrewrite.verification.request import Request


def verify(
    original: Source,
    rewritten: Source,
    options: Options,
    request: Request,
    progress: Progress = silent,
) -> Verification:
    user_inputs = inputs.load(original.model.graph, request)
    made_up = None if user_inputs else inputs.usual_shapes(original.model.graph, request.shapes)
    old, new = (Model(source, options.assume_rank) for source in (original, rewritten))
    progress((), "Starting the runtime")
    runners = find_runners(options)
    context = Context(old, new, options, request, user_inputs, made_up, runners, progress)

    times: dict[Model, float] = {}
    try:
        _check_runtime(context)
        _check_remaining_samplers(context)
        _check_replacements_suit_target(context)
        probes.check(context)
        if faults := [*_other_names_or_types(old, new)] or [*_narrower_shapes(old, new)][:1]:
            context.faults.extend(faults)
        else:
            outputs.check(context)
            times = _time(context) if request.time else {}
    except TimedOut as error:
        context.faults.append(
            f"the model is not verified on {options.target.name}, since {error}; to compare the "
            "values alone, run `gsrewrite verify` with --target onnxruntime"
        )
    return Verification(
        passed=not context.faults,
        comparisons=tuple(context.comparisons),
        diagnosis=printable("; ".join(dict.fromkeys(context.faults))),
        notes=tuple(dict.fromkeys(context.notes)),
        milliseconds_before=times.get(old),
        milliseconds_after=times.get(new),
    )


def _check_runtime(context: Context) -> None:
    target, runners = context.options.target, context.runners
    stands_for_many = target.runtime is not None and not target.products
    if runners.own is None and (context.request.require_runtime or not stands_for_many):
        context.report_off_target(
            f"the model did not run on {target.name} itself: {runners.absent}"
        )


def _check_remaining_samplers(context: Context) -> None:
    """A sampler that is still there may be right here, and wrong on the target."""
    target = context.options.target
    for site in context.rewritten.found.sites:
        judgement = verdicts.judge(target, site)
        remark = f"the sampler '{walk.label(site.proto)}' is still there: {judgement.reason}"
        if judgement.verdict not in ("wrong", "rejected", "cpu") or context.is_kept(site):
            continue
        if judgement.verdict == "cpu" and target.prefers_native:
            context.report_off_target(remark)
        else:
            context.faults.append(remark)
            return


def _check_replacements_suit_target(context: Context) -> None:
    """The nodes that were written for another target may be right here, and wrong on this one."""
    found, options = context.rewritten.found, context.options
    if found.replacements.target == options.target.name and not options.target.described:
        return
    for each in find_blockers(found, options):
        if each.kind == "replacement" and each.verdict != "unproven":
            context.faults.append(f"{each.op} in a replacement: {each.reason}")
            return


def _time(context: Context) -> dict[Model, float]:
    """Time both models on one runtime, or else only the rewritten one."""
    context.progress((), "Timing")
    runner = context.runners.best
    feeds = context.samples[0]
    sessions = {}
    where = runner.info.where
    with ExitStack() as stack:
        try:
            for model in (context.rewritten, context.original):
                session = stack.enter_context(runner.load(model.source, [feeds]))
                outputs_of(session, model.source, feeds)
                sessions[model] = session
        except Refusal:
            if not sessions:
                context.notes.append(f"not timed, since {where} cannot run the rewritten model")
                return {}
            where += ", which cannot run the original"
        try:
            times = milliseconds(list(sessions.values()), feeds)
        except Refusal as error:  # IO binding takes only tensors of numbers
            context.notes.append(f"not timed: {error}")
            return {}
    context.notes.append(f"timed on {where}")
    return dict(zip(sessions, times))


def _other_names_or_types(original: Model, rewritten: Model) -> Iterator[str]:
    """Differences after which the models cannot run side by side."""
    graphs = original.graph, rewritten.graph
    for title, (old, new) in {
        "inputs": [inputs.required(graph).values() for graph in graphs],
        "outputs": [graph.output for graph in graphs],
    }.items():
        was, now = (sorted(f"'{i.name}' {inputs.kind_of(i)}" for i in each) for each in (old, new))
        if was != now:
            yield f"the {title} are {', '.join(now) or 'none'}, but were {', '.join(was) or 'none'}"


def _narrower_shapes(original: Model, rewritten: Model) -> Iterator[str]:
    taken = {info.name: info for info in rewritten.graph.input}
    for old in inputs.required(original.graph).values():
        new = taken[old.name]
        declared = inputs.sizes(old)
        if not (inputs.sizes(new) is None if declared is None else inputs.fits(new, declared)):
            yield _narrowed("input", old, new)
    results = {info.name: info for info in rewritten.graph.output}
    names = {size for info in original.graph.input for size in inputs.sizes(info) or ()}
    for old in original.graph.output:
        inferred = original.main.tensors.get(old.name) or Tensor(old.name)
        was, now = inputs.sizes(old) or [], inputs.sizes(results[old.name]) or []
        for axis, size in enumerate(now):
            before = was[axis] if len(was) == len(now) else "?"
            real = inferred.dims[axis] if inferred.rank == len(now) else None
            # A declared size may be stale, so what follows from the inputs goes first.
            named = isinstance(before, str) and before in names - ANONYMOUS
            follows = isinstance(real, Symbolic) and not any(n[0] == "?" for n in real.names)
            dynamic = follows or (named and not isinstance(real, int))
            if dynamic and isinstance(size, int) and size != before:
                yield _narrowed("output", old, results[old.name])
                break


def _narrowed(kind: str, old: ValueInfoProto, new: ValueInfoProto) -> str:
    pairs = zip(inputs.sizes(old) or (), inputs.sizes(new) or ())
    frozen = any(isinstance(was, str) and isinstance(now, int) for was, now in pairs)
    fault = f"the {kind} is {inputs.describe(new)}, but was {inputs.describe(old)}"
    return f"a dynamic axis was frozen: {fault}" if frozen else fault
