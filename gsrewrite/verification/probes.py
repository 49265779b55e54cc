"""Cut each replacement out of the rewritten model, and hold it alone to the NumPy reference."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from onnx import NodeProto

from gsrewrite.emit.writer import MARK
from gsrewrite.errors import Refusal
from gsrewrite.files.read import Source
from gsrewrite.model import walk
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.probing import Probe, in_half
from gsrewrite.operators.record import Description
from gsrewrite.passes.find import Survey
from gsrewrite.patterns import find_matches, operator_of
from gsrewrite.patterns.matcher import Match
from gsrewrite.report import some
from gsrewrite.runtimes import runner
from gsrewrite.runtimes.adapter import Session
from gsrewrite.runtimes.runner import Runner
from gsrewrite.verification import models, oracle
from gsrewrite.verification.compare import Difference, worst
from gsrewrite.verification.placement import is_kept
from gsrewrite.verification.trial import Trial

# A sampler with fewer is run again on others. Of these, about 50 lie at each edge of an axis and
# 35 beyond it, however many channels each point has.
_ENOUGH_POINTS = 512


@dataclass(frozen=True)
class Replacement:
    name: str
    description: Description
    output: str
    scope: Scope | None  # of the rewritten model; None if the output is not found there


def replacements(before: Survey, after: Survey) -> Iterator[Replacement]:
    """Pair each sampler, or each fused block, with the scope that now computes it."""
    places, homes = _places(before), {place: scope for scope, place in _places(after).items()}
    for scope, samplers in before.descriptions().items():
        nodes, home = scope.body.node, homes.get(places[scope])
        written = home.producers if home else {}

        new = [node for node in home.body.node if MARK in node.name] if home else []
        touched = {name for node in new for name in (*node.input, *node.output)}
        for match in find_matches(scope, samplers, partial(_unapplied, nodes, touched)).matches:
            output, name = nodes[match.root].output[0], walk.label(nodes[match.root])
            yield Replacement(name, match.description, output, home if output in written else None)


def _unapplied(nodes: Sequence[NodeProto], touched: set[str], match: Match) -> str | None:
    """The new nodes show whether the rewrite applied a pattern."""
    applied = nodes[match.root].output[0] in touched and touched.isdisjoint(match.bypassed)
    return None if applied else "it was rewritten sampler by sampler"


def _places(found: Survey) -> dict[Scope, Hashable]:
    """Nodes may share a name, and so their bodies a path. Those are told apart by their order."""
    counts: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)
    return {scope: (scope.path, next(counts[scope.path])) for scope in found.inferred.scopes}


def check(trial: Trial) -> None:
    before, after = trial.original.found, trial.rewritten.found
    left = {(site.scope, site.proto.output[0]): site for site in after.sites if site.reading}
    lost = [walk.label(s.proto) for s in before.sites if not s.reading and not is_kept(trial, s)]
    wrong, broken = [], {}
    for item in trial.progress(list(replacements(before, after)), "Verifying samplers"):
        site = left.get((item.scope, item.output)) if item.scope else None
        if site and is_kept(trial, site):
            continue
        # The whole model shows whether a stand-in must load it, or a runtime a native node.
        engines = [trial.engines.runner]
        if site or engines[0] not in (trial.engines.own, trial.engines.reference):
            engines.append(trial.engines.reference)
        if (outcome := _probe(item, trial.rewritten.source, engines)) is None:
            lost.append(item.name)
            continue
        trial.record("sampler", item.name, outcome.where or "nothing", oracle.NAME, outcome.found)
        if not outcome.where:
            broken[item.name] = outcome.found.fault
        elif outcome.found.fault:
            wrong.append(item.name)
    if wrong:
        trial.faults.append(
            f"a sampler is at fault: the replacement of {some(wrong)} differs from the reference"
        )
    if broken:
        names, error = some(list(broken)), next(iter(broken.values()))
        trial.faults.append(f"the replacement of {names} does not run alone: {error}")
    if lost:
        trial.notes.append(
            f"not compared alone, for want of a replacement to cut out: {some(lost)}"
        )


@dataclass(frozen=True)
class _Outcome:
    where: str  # empty if it did not run
    found: Difference


@dataclass(frozen=True)
class _Answer:
    feeds: Feeds
    result: Array


def _probe(item: Replacement, source: Source, engines: list[Runner]) -> _Outcome | None:
    """Run it on the first engine that can. None if the replacement cannot be cut out."""
    first = _draw(item.description, Probe(0))
    if (part := _cut_out(item, first.feeds, source)) is None:
        return None
    for engine in engines:
        judge = partial(
            oracle.judge, item.description, longest=first.longest, half=engine.info.half
        )
        try:
            answers = _answers(item, part, engine, first)
            return _Outcome(engine.info.where, worst(judge(a.feeds, a.result) for a in answers))
        except Refusal as error:
            failure = Difference(str(error))
    return _Outcome("", failure)


def _answers(item: Replacement, part: Source, engine: Runner, first: Probe) -> Iterator[_Answer]:
    """A large sampler runs once, and the runtime's memory is free when the reference needs some."""

    def ask(model: Session, probe: Probe) -> _Answer:
        if engine.info.half:  # or the rounding of its inputs would count against it
            probe.feeds |= {n: in_half(probe.feeds[n]) for n in walk.names(part.model.graph.input)}
        return _Answer(probe.feeds, runner.outputs_of(model, part, probe.feeds)[item.output])

    with engine.load(part, [first.feeds]) as model:
        answer = ask(model, first)
        for seed in range(1, first.runs_for(_ENOUGH_POINTS)):
            yield answer
            answer = ask(model, _draw(item.description, first.again(seed)))
    del model
    yield answer


def _draw(sampler: Description, probe: Probe) -> Probe:
    operator_of(sampler).probe(probe, sampler)
    return probe


def _cut_out(item: Replacement, feeds: Feeds, source: Source) -> Source | None:
    scope, data = item.scope, [name for name, array in feeds.items() if array.dtype.kind != "i"]
    if scope is None or not all(name in scope.tensors for name in data):  # folded by another tool
        return None
    inputs = [models.declare_as(scope, name, array) for name, array in feeds.items()]
    output = models.declare(replace(item.description.result, name=item.output))
    return models.cut(source, scope, inputs, [output])
