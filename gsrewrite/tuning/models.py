"""Tune each distinct region with each choice of patterns, then time the whole models."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gsrewrite.errors import InputError, Refusal, RewriteError
from gsrewrite.files.read import Source
from gsrewrite.model import walk
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Feeds
from gsrewrite.operators.base import Site
from gsrewrite.operators.probing import in_half
from gsrewrite.passes import pipeline, summary
from gsrewrite.passes.find import with_hand_written
from gsrewrite.passes.options import ORIGINAL, Choice, Choices, Options, Progress
from gsrewrite.passes.plan import Region, keepable, other_forms, plan
from gsrewrite.patterns import in_attention
from gsrewrite.report import Tuned, TunedRegion, some
from gsrewrite.runtimes.adapter import TimedOut
from gsrewrite.runtimes.runner import Runner, Values
from gsrewrite.tuning.race import Candidate, race, winner
from gsrewrite.tuning.regions import tune_region
from gsrewrite.verification import inputs, regions
from gsrewrite.verification.context import Runners, find_runners
from gsrewrite.verification.extract import Model, compute, tensor_in
from gsrewrite.verification.request import Request

_SECONDS = 0.5  # for each whole model


@dataclass(frozen=True)
class _Search:
    original: Model
    sites: dict[Scope, list[Site]]
    runners: Runners
    feeds: Values
    progress: Progress
    best: dict[Hashable, Choice | None] = field(default_factory=dict)  # by what regions share
    timed: list[TunedRegion] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def tune(
    source: Source, options: Options, request: Request, progress: Progress
) -> tuple[Options, Tuned]:
    """The options that give the fastest model. Raises InputError if nothing can be timed."""
    progress((), "Starting the runtime")
    runners = find_runners(options)
    runner = _timer(options, runners)
    graph, original = source.model.graph, Model(source, options.assume_rank)
    given = inputs.load(graph, request)
    feeds = given[0] if given else inputs.random(graph, inputs.usual_shapes(graph, request.shapes))

    options = replace(options, choices={})
    default = _rewritten(source, options)
    sites: dict[Scope, list[Site]] = {}
    for site in with_hand_written(original.found).sites:
        sites.setdefault(site.scope, []).append(site)
    search = _Search(original, sites, runners, feeds, progress)
    if sites and not given:
        search.notes.append("the inputs were made up, which can mislead: pass --inputs")
    try:
        runner.run(default, feeds)  # so that a model that cannot run fails at once
        entries = _whole_models(search, options, default)
        progress((), "Timing the whole models")
        trials = race(runner, [candidate for candidate, _ in entries], feeds, _SECONDS)
        if (best := winner(trials)) is None:
            raise Refusal(trials[-1].reason)
    except (Refusal, TimedOut) as error:
        raise InputError(
            f"cannot tune, since {runner.title} cannot run the model: {error}; check --inputs and "
            "--shape, or leave out --tune"
        ) from None
    return entries[best][1], Tuned(
        ran=runner.info.where,
        regions=tuple(search.timed),
        models=tuple(trials),
        milliseconds_before=trials[0].milliseconds,
        milliseconds_after=trials[best].milliseconds,
        notes=tuple(dict.fromkeys(search.notes)),
    )


def _timer(options: Options, runners: Runners) -> Runner:
    runner = runners.own
    if options.target.runtime is None:
        cause = "it has no runtime that gsrewrite can drive; leave out --tune"
    elif runner is None:
        cause = runners.absent
    elif runner.info.fell_back or not runner.runs:
        built = f"{runner.title} only builds engines here; to run them, use --target tensorrt"
        cause = runner.info.device_error or f"{built} with a GPU and gsrewrite[tensorrt]"
    elif runner.info.simulated:
        cause = f"the times of {runner.title} say nothing about the device; leave out --tune"
    else:
        return runner
    raise InputError(f"cannot tune for target {options.target.name}: {cause}")


def _whole_models(
    search: _Search, options: Options, default: Source
) -> list[tuple[Candidate, Options]]:
    """The distinct whole models, the original first. Regions may share work, so only these tell."""
    source, usual = search.original.source, _regions(search, options)
    kept = replace(options, choices=dict.fromkeys(_places(usual), ORIGINAL))
    models = {"default": (options, default)}
    with suppress(RewriteError):  # the nodes that stay may block a lower opset
        models["original where it runs"] = kept, _rewritten(source, kept)
    seen = []
    for title, variant in _variants(search, options, usual):
        with suppress(RewriteError):  # a variant that the target has no operators for
            found = usual if variant is options else _regions(search, variant)
            if (places := _places(found)) not in seen:
                seen.append(places)
                untuned = default if variant is options else _rewritten(source, variant)
                tuned = replace(variant, choices=_choices(search, variant, found, untuned))
                models[title] = tuned, _rewritten(source, tuned)

    same = [variant for variant, each in models.values() if each.model == source.model]
    cause = f"opset {options.opset}" if options.opset else f"target {options.target.name}"
    objection = "" if same else f"{cause} needs it rewritten"
    first = Candidate("original", summary.count(source.model), source, objection)
    entries = [(first, same[0] if same else options)]
    for title, (variant, each) in models.items():
        if all(each.model != earlier.source.model for earlier, _ in entries):
            entries.append((Candidate(title, summary.count(each.model), each), variant))
    return entries


def _variants(
    search: _Search, options: Options, usual: Sequence[tuple[Scope, Region]]
) -> Iterator[tuple[str, Options]]:
    """The options with the target's own patterns, and with others that may matter here."""
    target = options.target

    def changed(**fields: Any) -> Options:
        profile = replace(target.profile, tuning=replace(target.profile.tuning, **fields))
        return replace(options, target=replace(target, profile=profile))

    yield "tuned", options
    if any((s := region.job.sampling()) and s.window for _, region in usual):
        together = not target.profile.tuning.pyramids
        yield f"tuned, levels {'together' if together else 'apart'}", changed(pyramids=together)
    if any(in_attention(*each) for each in search.original.found.descriptions().items()):
        yield "tuned, attention fused", changed(fuses_from=1)
        yield "tuned, attention not fused", changed(fuses_from=None)
    if target.prefers_native:
        yield "tuned, all replaced", replace(options, target=replace(target, prefers_native=False))


def _choices(
    search: _Search, options: Options, found: Sequence[tuple[Scope, Region]], rewritten: Source
) -> Choices:
    """The best choice for each region that can be timed alone. Equal regions are timed once."""
    original, main, runner = search.original, search.original.main, search.runners.best
    sites, options = search.sites.get(main, []), options.for_model(original.source.model)
    may_stay = keepable(main, sites, options)
    parts = {x.output: x for x in regions.find(original, Model(rewritten)) if x.scope is main}
    alone = [region for scope, region in found if scope is main and region.output in parts]
    read = {x.output: [*parts[x.output].inputs, *x.inputs] for x in alone}
    tensors = _tensors(search, [name for names in read.values() for name in names])

    groups: dict[Hashable, list[tuple[Region, Feeds, list[Choice]]]] = {}
    for region in alone:
        feeds: Feeds = {name: tensors[name] for name in read[region.output]}
        choices: list[Choice] = [ORIGINAL] if may_stay.issuperset(region.match.samplers) else []
        if form := region.replacement.form:
            choices += [form, *other_forms(region, main, sites, options.target)]
        steps = tuple(node.op for node in region.replacement.result.builder.graph.nodes)
        shapes = tuple((feeds[x].shape, feeds[x].dtype) for x in region.inputs)
        key = tuple(choices), steps, shapes
        if form:
            groups.setdefault(key, []).append((region, feeds, choices))

    for key in search.progress([key for key in groups if key not in search.best], "Tuning"):
        region, feeds, choices = groups[key][len(groups[key]) // 2]  # a first iteration is atypical
        part = parts[region.output]
        reference = regions.Reference(part, feeds, runner.info.half)
        search.best[key], trials = tune_region(runner, region, reference, feeds, choices)
        name = walk.label(part.root)
        search.timed.append(TunedRegion(name=name, count=len(groups[key]), trials=tuple(trials)))
    if others := [x.output for scope, x in found if scope is not main or x.output not in parts]:
        search.notes.append(f"timed only as part of the whole model: {some(others)}")
    return {
        (main.path, region.output): best
        for key, group in groups.items()
        for region, *_ in group
        if (best := search.best[key])
    }


def _tensors(search: _Search, names: Sequence[str]) -> Feeds:
    """What the original model computes for these tensors."""
    original, runners = search.original, search.runners
    stored = {name: tensor_in(original.main, name).stored() for name in set(names)}
    values = {name: x for name, x in stored.items() if x is not None} | dict(search.feeds)
    if inner := [name for name in names if name not in values]:
        search.progress((), "Running the original model")
        try:
            values |= compute(original, runners.fallback, inner, search.feeds)
        except Refusal:  # it has samplers that only the evaluator knows
            values |= compute(original, runners.evaluator, inner, search.feeds)
    half = runners.best.info.half  # the rounding of the inputs must not count as an error
    return {name: in_half(values[name]) if half else np.asarray(values[name]) for name in names}


def _regions(search: _Search, options: Options) -> list[tuple[Scope, Region]]:
    options = options.for_model(search.original.source.model)
    plans = (plan(scope, sites, options) for scope, sites in search.sites.items())
    return [(each.scope, region) for each in plans for region in each.regions]


def _places(found: Sequence[tuple[Scope, Region]]) -> list[tuple[tuple[str, ...], str]]:
    return [(scope.path, region.output) for scope, region in found]


def _rewritten(source: Source, options: Options) -> Source:
    copy = replace(source.copy(), path=None)
    pipeline.rewrite(copy.model, options, copy.content)
    return copy
