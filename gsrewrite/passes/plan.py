"""Decide, for each sampler of a scope, whether it stays, and otherwise its region and its form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gsrewrite import operators, patterns
from gsrewrite.errors import Refusal
from gsrewrite.model import walk
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import FLOAT32
from gsrewrite.operators.base import Description, Site
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.passes.choose import alternatives
from gsrewrite.passes.lower import Job, Replacement
from gsrewrite.passes.options import ORIGINAL, Options, Progress, is_named, silent
from gsrewrite.patterns.attention import AttentionBlock
from gsrewrite.patterns.matcher import Match
from gsrewrite.sampling.forms import Form
from gsrewrite.targets import Target, verdicts

_OFTEN_LACKING = {"Gather", "GatherND", "ReduceSum", "ScatterElements", "ScatterND"}


@dataclass(frozen=True)
class Region:
    """Nodes that are replaced as one: a lone sampler, or a pattern."""

    action: str  # replaced, fused or converted
    match: Match  # its nodes, and what they compute
    output: str
    job: Job
    replacement: Replacement

    @property
    def inputs(self) -> tuple[str, ...]:
        nodes = self.replacement.result.builder.graph.nodes
        return tuple({node.attrs["tensor"].name: 0 for node in nodes if node.op == "Input"})


@dataclass(frozen=True)
class Plan:
    scope: Scope
    regions: list[Region]  # in execution order
    refusals: dict[int, str]  # by sampler
    notes: dict[int, str]  # by sampler

    @property
    def dead(self) -> set[int]:
        """The nodes that the replacements leave without a reader."""
        matches = [replace(region.match, inputs=region.inputs) for region in self.regions]
        return patterns.dead_nodes(self.scope, matches) - {match.root for match in matches}


def plan(
    scope: Scope, sites: Sequence[Site], options: Options, progress: Progress = silent
) -> Plan:
    target, opset = options.target, options.opset_of(scope)
    wants_native = options.keep_native or target.prefers_native
    readable = [x for x in sites if x.parsed and not is_named(walk.label(x.proto), options.keep)]
    staying = {
        site.index: action
        for site in readable
        if (wants_native or _native_first(site)) and (action := keeping(options, site))
    }
    by_hand = {site.index: site for site in sites if site.nodes}
    built: dict[Match, Region] = {}
    choices = options.choices or {}
    may_stay = keepable(scope, sites, options) if choices else set()

    def region(match: Match, action: str) -> Region:
        if match not in built:
            risky = verdicts.attention_warning(target) and _is_attention(match.description)
            native = wants_native and not risky
            job = Job(match.description, target, opset, native, converts=action == "converted")
            output = scope.body.node[match.root].output[0]
            inner = match.inner.union(*(by_hand[i].nodes for i in match.samplers if i in by_hand))
            choice = choices.get((scope.path, output), ORIGINAL)
            replacement = job.first_legal(None if choice == ORIGINAL else choice)
            built[match] = Region(action, replace(match, inner=inner), output, job, replacement)
        return built[match]

    def objection(match: Match) -> str | None:
        """A node that could stay joins a pattern only to rid the target of a node that it lacks."""
        if not staying.keys().isdisjoint(match.samplers):
            crossed = {scope.body.node[index].op_type for index in (*match.inner, match.root)}
            has = (target.profile.allows(op, FLOAT32, opset) for op in crossed & _OFTEN_LACKING)
            if all(has) or not target.prefers_native:
                return "it runs natively"
        if reason := _reason_not_to_fuse(target, match.description):
            return reason
        try:
            region(match, match.action)
        except Refusal as refusal:  # its samplers are tried by themselves
            return str(refusal)
        return None

    samplers = {site.index: site.parsed.description for site in readable if site.parsed}
    found = patterns.find_matches(scope, samplers, objection, target.profile.tuning.pyramids)
    order = {index: place for place, index in enumerate(scope.order)}
    regions, refusals = [], {}
    notes = {index: note for index, note in found.misses.items() if index not in staying}
    for match in progress(sorted(found.matches, key=lambda each: order[each.root]), "Rewriting"):
        action = match.action if match.bypassed else staying.get(match.root, match.action)
        choice = choices.get((scope.path, scope.body.node[match.root].output[0]))
        if choice == ORIGINAL and may_stay.issuperset(match.samplers):
            continue
        try:
            if action != "kept":
                regions.append(region(match, action))
        except Refusal as refusal:
            if match.root in by_hand and verdicts.judge(target, by_hand[match.root]).runs:
                notes[match.root] = f"it stays as it is, since {refusal}"
            else:
                refusals[match.root] = str(refusal)
    return Plan(scope, regions, refusals, notes)


def keeping(options: Options, site: Site) -> str | None:
    """What --keep-native can do with the node: "kept", "converted" or nothing."""
    if site.parsed is None:
        return None
    opset = options.opset_of(site.scope)
    sampler = site.parsed.description
    if site.nodes:  # it was written out by hand, so there is no node to keep
        return "converted" if _converts(options.target, sampler, opset) else None
    lowers = _native_first(site) and opset >= sampler.first_opset  # as any other node does
    as_it_is = verdicts.judge(options.target, site).runs and (opset == site.scope.opset or lowers)
    if as_it_is and not domain_of(site.proto.domain):
        return "kept"
    if _converts(options.target, sampler, opset):
        return "converted"
    return "kept" if as_it_is else None


def keepable(scope: Scope, sites: Sequence[Site], options: Options) -> set[int]:
    """The samplers whose original nodes the target is known to run correctly."""

    def runs(site: Site) -> bool:
        if site.nodes:
            same_opset = options.opset_of(scope) == scope.opset
            return same_opset and verdicts.judge(options.target, site).runs
        return keeping(options, site) == "kept"

    return {site.index for site in sites if runs(site)} - _miscompiled(scope, sites, options.target)


def other_forms(region: Region, scope: Scope, sites: Sequence[Site], target: Target) -> list[Form]:
    """The forms that are worth timing against the one that the region has."""
    job, form = region.job, region.replacement.form
    if form is None or (s := job.sampling()) is None:
        return []
    risky = verdicts.attention_warning(target) and _is_attention(job.description)
    native = not risky and _miscompiled(scope, sites, target).isdisjoint(region.match.samplers)
    return alternatives(s, target, job.opset, native, form)


def _miscompiled(scope: Scope, sites: Sequence[Site], target: Target) -> set[int]:
    """The samplers inside attention, if the target is reported to get those wrong."""
    if not verdicts.attention_warning(target):
        return set()
    return patterns.in_attention(scope, {x.index: x.parsed.description for x in sites if x.parsed})


def _native_first(site: Site) -> bool:
    if site.parsed is None or site.nodes:
        return False
    return operators.operator_of(site.parsed.description).native_first


def _reason_not_to_fuse(target: Target, block: Description) -> str | None:
    least = target.profile.tuning.fuses_from
    if not isinstance(block, AttentionBlock) or (least and block.depth >= least):
        return None
    if least is None:
        return f"target {target.name} gains nothing by it"
    return f"its head size is {block.depth}, and target {target.name} gains from {least} on"


def _converts(target: Target, sampler: Description, opset: int) -> bool:
    """A scaled grid is first divided in its own type. No target does that in half precision."""
    if not isinstance(sampler, GridSample) or opset < sampler.first_opset:
        return False
    divides = sampler.grid_span == 1 or target.profile.allows("Div", sampler.grid.dtype, opset)
    traits = verdicts.as_written(replace(sampler.traits, opset=opset))
    return divides and verdicts.judge_traits(target, traits).runs


def _is_attention(description: Description) -> bool:
    if type(description) in patterns.LOWERINGS:
        return isinstance(description, AttentionBlock)
    return operators.operator_of(description).is_attention
