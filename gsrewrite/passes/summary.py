"""From what the passes found and did to the report."""

from collections.abc import Mapping
from dataclasses import replace

from onnx import ModelProto

from gsrewrite.errors import RewriteError, printable
from gsrewrite.model import walk
from gsrewrite.model.nodes import qualified
from gsrewrite.model.scopes import Scope
from gsrewrite.operators.base import Site
from gsrewrite.passes.build import Outcome
from gsrewrite.passes.find import Survey
from gsrewrite.passes.options import Options, is_named
from gsrewrite.passes.plan import keeping
from gsrewrite.passes.sensitivity import damage
from gsrewrite.patterns import in_attention
from gsrewrite.report import Blocker, Report, Sampler, grouped, some
from gsrewrite.targets import blockers, verdicts, version_notes


def checked(model: ModelProto, found: Survey, options: Options) -> Report:
    report = _report(model, found, options, dict.fromkeys(found.sites, Outcome("found")))
    runs = all(s.native == "runs" or s.action == "kept" for s in report.samplers)
    known = not any(node.sampler_like for node in report.custom_nodes)
    lost, notes = damage(found), list(report.notes)
    spare = "do that before the rewrite, or exclude gsrewrite.sensitive_nodes(model)"
    for names, harm in (
        (lost.quantized, f"were quantized, which ruins the sampling; {spare}"),
        (lost.halved, f"were converted to float16, which blurs positions; {spare}"),
        (
            lost.rounded,
            "have Casts between them that round; remove those, or rewrite last",
        ),
    ):
        if names:
            notes.append(f"the coordinate nodes {some(names)} {harm}")
    blocking = find_blockers(found, options)
    ok = runs and known and not lost.quantized and not blocking
    return replace(report, ok=ok, blockers=blocking, notes=tuple(notes))


def find_blockers(found: Survey, options: Options) -> tuple[Blocker, ...]:
    """The nodes that the target does not run, apart from samplers and what `--keep` names."""
    samplers = {(site.scope, site.index) for site in found.sites}
    kept = (site for site in found.sites if is_named(walk.label(site.proto), options.keep))
    samplers |= {(site.scope, index) for site in kept for index in site.nodes}

    def is_exempt(scope: Scope, index: int) -> bool:
        name = walk.label(scope.body.node[index])
        return (scope, index) in samplers or is_named(name, options.keep)

    return blockers.find(options.target, found.inferred.scopes, found.replacements, is_exempt)


def rewritten(
    model: ModelProto, found: Survey, options: Options, outcomes: Mapping[Site, Outcome]
) -> Report:
    """Nothing is replaced unless everything can be."""
    report = _report(model, found, options, outcomes)
    if not report.ok:
        samplers = [
            s if s.action == "refused" else replace(s, action="found") for s in report.samplers
        ]
        refused = ((s, f": {s.reason}") for s in samplers if s.action == "refused")
        lines = map(printable, grouped(refused))
        message = "these samplers cannot be replaced:\n  " + "\n  ".join(lines)
        raise RewriteError(message, replace(report, samplers=tuple(samplers)))
    replaced = any(outcome.action in ("replaced", "fused") for outcome in outcomes.values())
    if replaced and options.target.profile.finite_inputs:
        note = f"target {report.target} takes finite inputs only: no NaN or Inf in pixels or grids"
        report = replace(report, notes=(*report.notes, note))
    # Samplers that are fused share one block of nodes.
    native = [
        site
        for site in found.sites
        if outcomes[site].action in ("replaced", "fused") and keeping(options, site)
    ]
    tuned = options.choices is not None
    if not native or tuned or options.keep_native or options.target.prefers_native:
        return report
    blocks = {
        (site.scope, outcomes[site].block or site.index): outcomes[site].nodes for site in native
    }
    hint = (
        f"{report.target} runs {len(native)} of these natively: --keep-native would leave that to "
        f"it, and save the {sum(blocks.values()):,} nodes that replace them"
    )
    if options.target.runtime:
        hint += "; --tune times both on your device, and takes the faster"
    return replace(report, notes=(*report.notes, hint))


def count(model: ModelProto) -> int:
    return sum(len(body.node) for body in walk.bodies(model))


def _report(
    model: ModelProto, found: Survey, options: Options, outcomes: Mapping[Site, Outcome]
) -> Report:
    risky = _risky(found, options)
    samplers = tuple(
        _sampler(site, options, outcomes[site], risky.get(site)) for site in found.sites
    )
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


def _risky(found: Survey, options: Options) -> dict[Site, str]:
    """The samplers inside attention, if the target is reported to get those wrong."""
    if (warning := verdicts.attention_warning(options.target)) is None:
        return {}
    inside = {scope: in_attention(scope, each) for scope, each in found.descriptions().items()}
    return {site: warning for site in found.sites if site.index in inside.get(site.scope, ())}


def _sampler(site: Site, options: Options, outcome: Outcome, risk: str | None) -> Sampler:
    name, parsed = walk.label(site.proto), site.parsed
    judgement = verdicts.judge(options.target, site)
    action = outcome.action
    if is_named(name, options.keep):
        action = "kept"
    elif parsed is None and not site.nodes:
        action = "refused"
    notes = parsed.notes + parsed.description.warnings if parsed else ()
    op, kind = qualified(site.proto), str(parsed.description) if parsed else "unknown"
    if site.nodes:
        op, kind = site.gather, f"hand-written {kind if parsed else 'near miss'}"
    if site.nodes and not parsed:
        notes = (f"{site.refusal}; a rewrite leaves it as it is",)
    stays = action in ("found", "kept", "converted")
    return Sampler(
        name=name,
        op=op,
        scope=" > ".join(site.scope.path),
        kind=kind,
        action=action,
        native=judgement.verdict,
        reason=outcome.reason or judgement.reason,
        method=outcome.method,
        block=outcome.block,
        nodes=outcome.nodes,
        largest_intermediate_bytes=outcome.largest_intermediate_bytes,
        notes=tuple(filter(None, [*notes, outcome.note, risk if stays else None])),
    )
