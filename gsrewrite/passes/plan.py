"""Decide, for each sampler of a scope, whether to keep, convert, fuse or replace it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from gsrewrite import operators
from gsrewrite.emit.profile import NativeKind, NativeSamplers
from gsrewrite.model import walk
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import FLOAT32
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.operators.record import Description, Site, Use
from gsrewrite.passes.options import Options, is_named
from gsrewrite.patterns import LOWERINGS, find_matches
from gsrewrite.patterns.attention import AttentionBlock
from gsrewrite.patterns.matcher import Match
from gsrewrite.sampling import Mode, Padding
from gsrewrite.targets import Target, verdicts

_OFTEN_LACKING = {"Gather", "GatherND", "ReduceSum", "ScatterElements", "ScatterND"}


@dataclass(frozen=True)
class Step:
    action: str  # replaced, fused or converted
    match: Match
    native: NativeSamplers  # that it may be built on


@dataclass(frozen=True)
class Plan:
    steps: list[Step]  # in execution order
    dead: set[int]  # the nodes that they leave without a reader
    notes: dict[int, str]  # by sampler


def plan(scope: Scope, sites: Sequence[Site], options: Options) -> Plan:
    target, opset = options.target, options.opset_of(scope)
    wants_native = options.keep_native or target.prefers_native
    readable = {
        site.index: site
        for site in sites
        if site.reading and not is_named(walk.label(site.proto), options.keep)
    }
    staying = {
        index: action
        for index, site in readable.items()
        if (wants_native or _native_first(site)) and (action := keeping(options, site))
    }

    def objection(match: Match) -> str | None:
        """A node that could stay joins a pattern only to rid the target of a node it lacks."""
        if staying.keys().isdisjoint(match.samplers):
            return _gain(target, match.description)
        crossed = {
            scope.body.node[index].op_type for index in (*match.inner, match.root)
        } & _OFTEN_LACKING
        lacks = not all(target.profile.allows(op_type, FLOAT32, opset) for op_type in crossed)
        return (
            _gain(target, match.description)
            if lacks and target.prefers_native
            else "it runs natively"
        )

    samplers = {index: site.reading.description for index, site in readable.items() if site.reading}
    found, steps = find_matches(scope, samplers, objection), {}
    native = _native_samplers(target, opset) if wants_native else {}
    risky = verdicts.attention_warning(target) is not None
    for match in found.matches:
        action = match.action if match.bypassed else staying.get(match.root, match.action)
        if action != "kept":
            shuns = risky and _is_attention(match.description)
            steps[match.root] = Step(action, match, {} if shuns else native)
    notes = {index: note for index, note in found.misses.items() if index not in staying}
    return Plan([steps[index] for index in scope.order if index in steps], found.dead, notes)


def keeping(options: Options, site: Site) -> str | None:
    """What --keep-native can do with the node: "kept", "converted" or nothing."""
    if site.reading is None:
        return None
    opset = options.opset_of(site.scope)
    sampler = site.reading.description
    lowers = _native_first(site) and opset >= sampler.first_opset  # as any other node does
    as_it_is = verdicts.judge(options.target, site).runs and (opset == site.scope.opset or lowers)
    if as_it_is and not domain_of(site.proto.domain):
        return "kept"
    if _converts(options.target, sampler, opset):
        return "converted"
    return "kept" if as_it_is else None


def _native_first(site: Site) -> bool:
    return bool(site.reading and operators.operator_of(site.reading.description).native_first)


def _gain(target: Target, block: Description) -> str | None:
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
    return divides and verdicts.judge_use(target, replace(sampler.use, opset=opset)).runs


def _native_samplers(target: Target, opset: int) -> NativeSamplers:
    """Where the standard node will not do, a target that leans on its own may know Microsoft's."""
    usable = ("runs", "cpu") if "GridSample" in target.profile.on_cpu else ("runs",)

    def runs(kind: NativeKind, domain: str) -> bool:
        use = Use("GridSample", {FLOAT32}, **kind._asdict(), domain=domain, opset=opset)
        return all(
            verdicts.judge_use(target, replace(use, aligned=a)).verdict in usable
            for a in (False, True)
        )

    found = {}
    kinds = itertools.product((4, 5), get_args(Mode), get_args(Padding), (False, True))
    for kind in itertools.starmap(NativeKind, kinds):
        if opset >= (16 if kind.rank == 4 else 20) and runs(kind, ""):
            found[kind] = "GridSample"
        elif target.prefers_native and kind.rank == 4 and runs(kind, "com.microsoft"):
            found[kind] = "com.microsoft::GridSample"
    return found


def _is_attention(description: Description) -> bool:
    if type(description) in LOWERINGS:
        return isinstance(description, AttentionBlock)
    return operators.operator_of(description).is_attention
