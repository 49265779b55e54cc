"""From what the passes found and did to the report."""

from collections.abc import Mapping
from dataclasses import replace

from onnx import ModelProto

from gsrewrite.errors import RewriteError, printable
from gsrewrite.model import walk
from gsrewrite.model.nodes import qualified
from gsrewrite.operators.record import Site
from gsrewrite.passes.build import Outcome
from gsrewrite.passes.find import Survey
from gsrewrite.passes.options import Options, is_named
from gsrewrite.passes.plan import keeping
from gsrewrite.report import Report, Sampler, place
from gsrewrite.targets import verdicts, version_notes


def checked(model: ModelProto, found: Survey, options: Options) -> Report:
    report = _report(model, found, options, dict.fromkeys(found.sites, Outcome("found")))
    runs = all(s.native == "runs" or s.action == "kept" for s in report.samplers)
    return replace(report, ok=runs and not any(node.sampler_like for node in report.custom_nodes))


def rewritten(
    model: ModelProto, found: Survey, options: Options, outcomes: Mapping[Site, Outcome]
) -> Report:
    """Nothing is replaced unless everything can be."""
    report = _report(model, found, options, outcomes)
    if not report.ok:
        samplers = [
            s if s.action == "refused" else replace(s, action="found") for s in report.samplers
        ]
        lines = [printable(f"{place(s)}: {s.reason}") for s in samplers if s.action == "refused"]
        message = "these samplers cannot be replaced:\n  " + "\n  ".join(lines)
        raise RewriteError(message, replace(report, samplers=tuple(samplers)))
    native = sum(outcomes[s].action != "kept" and bool(keeping(options, s)) for s in found.sites)
    hint = f"{report.target} runs {native} of these natively: --keep-native would leave that to it"
    return replace(report, notes=report.notes + (hint,) * bool(native and not options.keep_native))


def count(model: ModelProto) -> int:
    return sum(len(body.node) for body in walk.bodies(model))


def _report(
    model: ModelProto, found: Survey, options: Options, outcomes: Mapping[Site, Outcome]
) -> Report:
    samplers = tuple(_sampler(site, options, outcomes[site]) for site in found.sites)
    others = [
        replace(node, sampler_like=False) if is_named(node.name, options.keep) else node
        for node in found.custom_nodes
    ]
    names = [node.name for node in samplers] + [node.name for node in others]
    idle = [p for p in options.keep if not any(is_named(name, [p]) for name in names)]
    notes = [f"--keep '{pattern}' names no sampler and no custom node" for pattern in idle]
    return Report(
        ok=all(sampler.action != "refused" for sampler in samplers),
        target=options.target.name,
        samplers=samplers,
        custom_nodes=tuple(others),
        notes=(*version_notes(options.target), *notes),
        nodes_before=count(model),
    )


def _sampler(site: Site, options: Options, outcome: Outcome) -> Sampler:
    name, reading = walk.label(site.proto), site.reading
    judgement = verdicts.judge(options.target, site)
    action = "kept" if is_named(name, options.keep) else outcome.action if reading else "refused"
    notes = reading.notes + reading.description.warnings if reading else ()
    return Sampler(
        name=name,
        op=qualified(site.proto),
        scope=" > ".join(site.scope.path),
        kind=str(reading.description) if reading else "unknown",
        action=action,
        native=judgement.verdict,
        reason=outcome.reason or judgement.reason,
        method=outcome.method,
        block=outcome.block,
        nodes=outcome.nodes,
        largest_intermediate_bytes=outcome.largest_intermediate_bytes,
        notes=tuple(filter(None, [*notes, outcome.note])),
    )
