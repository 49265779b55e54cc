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
from gsrewrite.model.functions import drop_clones
from gsrewrite.model.inference import Reader
from gsrewrite.model.nodes import qualified
from gsrewrite.passes.build import Outcome, build, plan
from gsrewrite.passes.find import Site, Survey, quantization_warning, survey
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
    target, nodes_before, functions = options.target, _count(model), len(model.functions)
    if options.opset is not None:
        opset.check_request(model, options.opset)
    found, unique = survey(model, read, options.assume_rank), walk.namer(model)

    edits, reads = [], {}
    outcomes: dict[Site, Outcome] = {}
    for scope, group in itertools.groupby(found.sites, lambda site: site.scope):
        sites, version = list(group), min(scope.opset, options.opset or scope.opset)
        steps, dead = plan(scope, sites, target, version, options.keep_native)
        new, done, reads[scope] = build(
            scope, progress(steps, "Rewriting"), target, version, unique
        )
        edits += new + [Edit(scope, index, []) for index in dead]
        outcomes |= {site: done.get(site.index, Outcome("kept")) for site in sites}

    report = _report(found, target, outcomes, nodes_before)
    if not report.ok:
        raise _refusal(report)
    if options.opset is not None:
        edits += opset.downgrades(found.scopes, edits, options.opset, unique)

    notes = _hints(found, options)
    if not edits:
        drop_clones(model, functions)
    elif stale := refresh_declarations(found.scopes, reads):
        notes.append(f"corrected {stale} declared shapes that contradicted the model's inputs")
    splice(model, found.scopes, edits)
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
    entry = Sampler(
        name=walk.label(site.node),
        op=qualified(site.node),
        scope=" > ".join(site.scope.path),
        kind=str(reading.description) if reading else "unknown",
        action=outcome.action if reading else "refused",
        native=verdict,
        reason=reason,
        notes=reading.notes + quantization_warning(reading.description) if reading else (),
    )
    return replace(entry, **outcome.details)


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
