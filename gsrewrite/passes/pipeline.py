"""The passes, in order: infer and find, plan, lower, validate, splice."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx import ModelProto

from gsrewrite.errors import RewriteError, printable
from gsrewrite.model import opset, walk
from gsrewrite.model.editing.declarations import refresh_declarations
from gsrewrite.model.editing.splice import Edit, splice
from gsrewrite.model.inference import Reader
from gsrewrite.model.nodes import qualified
from gsrewrite.operators.record import Site
from gsrewrite.passes.build import Outcome, build
from gsrewrite.passes.find import Survey, survey
from gsrewrite.passes.plan import plan
from gsrewrite.report import Report, Sampler, place
from gsrewrite.targets import Target, verdicts

Progress = Callable[[Sequence[Any], str], Iterable[Any]]  # wraps the items of a long task


def silent(items: Sequence[Any], _label: str) -> Iterable[Any]:
    return items


@dataclass(frozen=True)
class Options:
    target: Target
    keep_native: bool = False
    opset: int | None = None
    assume_rank: int | None = None


def rewrite(
    model: ModelProto, options: Options, read: Reader, progress: Progress = silent
) -> Report:
    """Edit the model. Every replacement is built and validated before the first one goes in."""
    target, nodes_before = options.target, _count(model)
    if options.opset is not None:
        opset.check_request(model, options.opset)
    found, unique = survey(model, read, options.assume_rank), walk.namer(model)

    edits, reads = [], {}
    outcomes: dict[Site, Outcome] = {}
    for scope, group in itertools.groupby(found.sites, lambda site: site.scope):
        sites, version = list(group), min(scope.opset, options.opset or scope.opset)
        planned = plan(scope, sites, target, version, options.keep_native)
        built = build(scope, progress(planned.steps, "Rewriting"), target.profile, version, unique)
        edits += built.edits + [Edit(scope, index, []) for index in planned.dead]
        outcomes |= {site: built.outcomes.get(site.index, Outcome("kept")) for site in sites}
        reads[scope] = built.reads

    report = _report(found, target, outcomes, nodes_before)
    if not report.ok:
        raise _refusal(report)
    if options.opset is not None:
        edits += opset.downgrades(found.inferred.scopes, edits, options.opset, unique)

    notes = _hints(found, options)
    if edits:
        if stale := refresh_declarations(found.inferred.scopes, reads):
            notes.append(f"corrected {stale} declared shapes that contradicted the model's inputs")
        splice(model, found.inferred, edits)
    if options.opset is not None:
        opset.declare(model, options.opset)
    return replace(report, nodes_after=_count(model), notes=tuple(notes))


def check(model: ModelProto, target: Target, read: Reader) -> Report:
    nodes, found = _count(model), survey(model, read)
    report = _report(found, target, dict.fromkeys(found.sites, Outcome("found")), nodes)
    runs = all(sampler.native == "runs" for sampler in report.samplers)
    return replace(report, ok=runs and not any(node.sampler_like for node in report.custom_nodes))


def _count(model: ModelProto) -> int:
    return sum(len(body.node) for body in walk.bodies(model))


def _report(found: Survey, target: Target, outcomes: dict[Site, Outcome], nodes: int) -> Report:
    samplers = tuple(_sampler(site, target, outcomes[site]) for site in found.sites)
    return Report(
        ok=all(sampler.action != "refused" for sampler in samplers),
        target=target.name,
        samplers=samplers,
        custom_nodes=found.custom_nodes,
        nodes_before=nodes,
    )


def _sampler(site: Site, target: Target, outcome: Outcome) -> Sampler:
    verdict, reason = verdicts.judge(target, site)
    reading = site.reading
    return Sampler(
        name=walk.label(site.proto),
        op=qualified(site.proto),
        scope=" > ".join(site.scope.path),
        kind=str(reading.description) if reading else "unknown",
        action=outcome.action if reading else "refused",
        native=verdict,
        reason=outcome.reason or reason,
        method=outcome.method,
        block=outcome.block,
        nodes=outcome.nodes,
        largest_intermediate_bytes=outcome.largest_intermediate_bytes,
        notes=reading.notes + reading.description.warnings if reading else (),
    )


def _refusal(report: Report) -> RewriteError:
    """Nothing is replaced unless everything can be."""
    samplers = [s if s.action == "refused" else replace(s, action="found") for s in report.samplers]
    lines = [printable(f"{place(s)}: {s.reason}") for s in samplers if s.action == "refused"]
    message = "these samplers cannot be replaced:\n  " + "\n  ".join(lines)
    return RewriteError(message, replace(report, samplers=tuple(samplers)))


def _hints(found: Survey, options: Options) -> list[str]:
    count = sum(
        verdicts.keeping(options.target, site, options.opset) is not None for site in found.sites
    )
    name = options.target.name
    hint = f"{name} runs {count} of these natively: --keep-native would leave that to it"
    return [hint] if count and not options.keep_native else []
