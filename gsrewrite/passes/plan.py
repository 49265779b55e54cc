"""Decide, for each sampler of a scope, whether to keep, convert, fuse or replace it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gsrewrite.model import walk
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.scopes import Scope
from gsrewrite.operators.attention_block.description import AttentionBlock
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.operators.record import Description, Site
from gsrewrite.passes.options import Options, is_named
from gsrewrite.patterns import find_matches
from gsrewrite.patterns.matcher import Match
from gsrewrite.targets import Target, verdicts


@dataclass(frozen=True)
class Step:
    action: str  # replaced, fused or converted
    match: Match


@dataclass(frozen=True)
class Plan:
    steps: list[Step]  # in execution order
    dead: set[int]  # the nodes that they leave without a reader
    notes: dict[int, str]  # by sampler


def plan(scope: Scope, sites: Sequence[Site], options: Options) -> Plan:
    steps, samplers = {}, {}
    for site in sites:
        if site.reading is None or is_named(walk.label(site.proto), options.keep):
            continue
        action = keeping(options, site) if options.keep_native else None
        if action is None:
            samplers[site.index] = site.reading.description
        elif action == "converted":
            steps[site.index] = Step(
                action, Match(site.reading.description, site.index, (site.index,))
            )
    found = find_matches(scope, samplers, lambda match: _objection(options.target, match))
    steps |= {match.root: Step(match.action, match) for match in found.matches}
    return Plan([steps[index] for index in scope.order if index in steps], found.dead, found.misses)


def _objection(target: Target, match: Match) -> str | None:
    block, least = match.description, target.profile.tuning.fuses_from
    if not isinstance(block, AttentionBlock) or (least and block.depth >= least):
        return None
    if least is None:
        return f"target {target.name} gains nothing by it"
    return f"its head size is {block.depth}, and target {target.name} gains from {least} on"


def keeping(options: Options, site: Site) -> Literal["kept", "converted"] | None:
    """What --keep-native can do with the node."""
    if site.reading is None:
        return None
    opset = min(site.scope.opset, options.opset or site.scope.opset)
    as_it_is = verdicts.judge(options.target, site).runs and opset == site.scope.opset
    if as_it_is and not domain_of(site.proto.domain):
        return "kept"
    if _converts(options.target, site.reading.description, opset):
        return "converted"
    return "kept" if as_it_is else None


def _converts(target: Target, sampler: Description, opset: int) -> bool:
    """A scaled grid is first divided in its own type. No target does that in half precision."""
    if not isinstance(sampler, GridSample) or opset < sampler.first_opset:
        return False
    divides = sampler.grid_span == 1 or target.profile.allows("Div", sampler.grid.dtype, opset)
    return divides and verdicts.judge_use(target, replace(sampler.use, opset=opset)).runs
