"""Decide, for each sampler of a scope, whether to keep, convert, fuse or replace it."""

from collections.abc import Sequence
from dataclasses import dataclass

from gsrewrite.model.scopes import Scope
from gsrewrite.operators.attention_block.description import AttentionBlock
from gsrewrite.operators.record import Site
from gsrewrite.patterns import dead_nodes, find_matches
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


def plan(
    scope: Scope, sites: Sequence[Site], target: Target, opset: int, keep_native: bool
) -> Plan:
    def pays(match: Match) -> bool:
        least, block = target.profile.tuning.fuses_from, match.description
        return bool(
            least and isinstance(block, AttentionBlock) and (block.value.static(3) or 0) >= least
        )

    steps, samplers = {}, {}
    for site in sites:
        action = keep_native and verdicts.keeping(target, site, opset)
        if site.reading and not action:
            samplers[site.index] = site.reading.description
        elif site.reading and action == "converted":
            steps[site.index] = Step(
                action, Match(site.reading.description, site.index, (site.index,))
            )
    matches = find_matches(scope, samplers, pays)
    steps |= {m.root: Step("fused" if m.inner else "replaced", m) for m in matches}
    return Plan(
        [steps[i] for i in scope.order if i in steps], dead_nodes(scope, matches) - steps.keys()
    )
