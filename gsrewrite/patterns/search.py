"""The table of patterns, and the search for them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gsrewrite import operators
from gsrewrite.model import walk
from gsrewrite.model.scopes import Scope
from gsrewrite.operators import lookup
from gsrewrite.operators.base import Description
from gsrewrite.operators.unknown import is_custom
from gsrewrite.patterns import attention, grids, pyramid, warp, window
from gsrewrite.patterns.matcher import Match, Matcher, Mismatch

# Each has a TITLE, the ROOTS that it may end in (None: a sampler), and match(matcher, root). An
# earlier pattern has the first claim on a sampler.
PATTERNS = (attention, pyramid, window, warp)


# By the type of a description that no single node has.
LOWERINGS: dict[type, Callable[..., Any]] = {
    attention.AttentionBlock: attention.lower,
    lookup.Lookup: lookup.lower,
    pyramid.Pyramids: grids.lower_pyramids,
    warp.Warp: grids.lower_warp,
}


@dataclass(frozen=True)
class Found:
    matches: list[Match] = field(default_factory=list)  # every sampler is in one
    misses: dict[int, str] = field(default_factory=dict)  # why a sampler is not what it looks like


def find_matches(
    scope: Scope,
    samplers: Mapping[int, Description],
    objection: Callable[[Match], str | None],
    pyramids: bool = True,
) -> Found:
    """A sampler that is in no pattern gets the trivial match."""
    matches, misses = list[Match](), dict[int, str]()
    for pattern in (each for each in PATTERNS if pyramids or each is not pyramid):
        taken, new = {index for match in matches for index in match.samplers}, []
        for root in _roots(scope, samplers, pattern.ROOTS):
            matcher = Matcher(scope, samplers)
            try:
                if root not in taken:
                    match = pattern.match(matcher, root)
                    if against := objection(match):
                        raise Mismatch(against)
                    new.append(match)
            except Mismatch as reason:
                miss = f"not fused as {pattern.TITLE}: {reason}"
                misses = dict.fromkeys(matcher.suspects, miss) | misses
        # Matches may share the nodes that they bypass, so dropping one can keep another's alive.
        while still_read := _still_read(scope, matches, new):
            for match in [match for match in new if match.root in still_read]:
                miss = f"not fused as {pattern.TITLE}: other nodes read '{still_read[match.root]}'"
                misses = dict.fromkeys(match.samplers, miss) | misses
                new.remove(match)
        matches += new

    dead = dead_nodes(scope, matches)
    taken = {match.root for match in matches} | dead
    alone = [Match(each, index, (index,)) for index, each in samplers.items() if index not in taken]
    return Found(matches + alone, misses)


def in_attention(scope: Scope, samplers: Mapping[int, Description]) -> set[int]:
    """The samplers whose results are weighted and summed, whether or not that can be fused."""
    found: set[int] = set()
    for root in _roots(scope, samplers, attention.ROOTS):
        with suppress(Mismatch):
            attention.match(Matcher(scope, samplers, suspects=found), root)
    return found


def _roots(scope: Scope, samplers: Iterable[int], op_types: set[str] | None) -> list[int]:
    if op_types is None:
        return list(samplers)
    return [index for index in scope.order if scope.body.node[index].op_type in op_types]


def _still_read(scope: Scope, accepted: list[Match], new: list[Match]) -> dict[int, str]:
    """By the root of a new match, a tensor that should go with it and that others read."""
    if not new:
        return {}
    dead = unread = dead_nodes(scope, accepted + new)
    if any(match.exclusive for match in new):
        unread = dead_nodes(scope, accepted + new, but_shapes=True)
    found = {}
    for match in new:
        names = set(match.bypassed).difference(match.inputs)  # a constant grid holds its centres
        bypassed = {scope.producers[name] for name in names if name in scope.producers}
        if alive := (bypassed - dead) | (match.inner - unread if match.exclusive else set()):
            found[match.root] = scope.body.node[max(alive)].output[0]
    return found


def dead_nodes(scope: Scope, matches: list[Match], but_shapes: bool = False) -> set[int]:
    """The nodes that only these matches read, their roots included."""
    if not matches:
        return set()
    nodes = scope.body.node
    reads = [[] if but_shapes and node.op_type == "Shape" else walk.reads(node) for node in nodes]
    readers = Counter(name for names in reads for name in names)
    readers.update(walk.output_names(scope.body))
    readers.update(name for match in matches for name in match.inputs)
    roots, inner = {m.root for m in matches}, {index for m in matches for index in m.inner}
    dead, released = set(), set[str]()
    for index in reversed(scope.order):
        node = nodes[index]
        if index not in roots:
            if released.isdisjoint(node.output) or any(readers[name] for name in node.output):
                continue
            special = is_custom(node) or operators.may_be_sampler(node) or any(walk.subgraphs(node))
            if special and index not in inner:
                continue
        dead.add(index)
        readers.subtract(reads[index])
        released.update(node.input)
    return dead
