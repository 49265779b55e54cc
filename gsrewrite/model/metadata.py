"""What a rewrite records in the model, and how its nodes are found again."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from onnx import ModelProto

from gsrewrite.model import walk
from gsrewrite.model.scopes import Scope

MARK = "/gsrewrite/"  # in the name of every new node and tensor, in every release


@dataclass(frozen=True)
class Replacements:
    """The nodes that earlier rewrites have written."""

    # By scope and index: whether a GridSample's grid is prepared, or None if no record says.
    nodes: dict[Scope, dict[int, bool | None]] = field(default_factory=dict)
    lost: list[str] = field(default_factory=list)  # outputs of regions that cannot be found
    target: str = ""
    workarounds: frozenset[str] = frozenset()


def recorded(model: ModelProto, key: str) -> str:
    return next((str(x.value) for x in model.metadata_props if x.key == f"gsrewrite.{key}"), "")


def recorded_regions(model: ModelProto) -> list[dict[str, Any]]:
    """Those of earlier rewrites. There are none if another tool has damaged the record."""
    try:
        regions = json.loads(recorded(model, "regions"))
    except (ValueError, RecursionError):
        return []
    return [x for x in regions if _is_region(x)] if isinstance(regions, list) else []


def _is_region(entry: Any) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("inputs"), list):
        return False
    return all(isinstance(name, str) for name in (entry.get("output"), *entry["inputs"]))


def find_replacements(model: ModelProto, scopes: Iterable[Scope]) -> Replacements:
    """By the recorded regions, and by tensor names where the record is missing or stale."""
    regions = recorded_regions(model)
    nodes: dict[Scope, dict[int, bool | None]] = {}
    lost = {x["output"] for x in regions if x.get("form") != "a constant"}
    for scope in scopes:
        found: dict[int, bool | None] = dict.fromkeys(_marked(scope))
        if found:
            lost.clear()
        own = [x for x in regions if x.get("scope") == " > ".join(scope.path)]
        ends = {name for x in own for name in (x["output"], *x["inputs"])}
        for region in own:
            if between := _between(scope, ends, region["output"]):
                found |= dict.fromkeys(between, region.get("prepared") is True)
                lost.discard(region["output"])
        if found:
            nodes[scope] = found
    workarounds = frozenset(recorded(model, "workarounds").split())
    return Replacements(nodes, sorted(lost), recorded(model, "target"), workarounds)


def _between(scope: Scope, ends: set[str], output: str) -> set[int]:
    """The nodes back from an output to the regions' ends, or none if the walk gets past those."""
    if (last := scope.producers.get(output)) is None:
        return set()
    found = {last} | scope.ancestors(walk.reads(scope.body.node[last]), stop=ends)
    read = {name for index in found for name in scope.body.node[index].input}
    return set() if (read - ends) & set(walk.names(scope.body.input)) else found


def _marked(scope: Scope) -> set[int]:
    """Constants do not count, since a simplifier may share them with the model's own nodes."""
    computed = {
        name
        for node in scope.body.node
        if node.op_type != "Constant"
        for name in node.output
        if MARK in name
    }
    nodes = enumerate(scope.body.node if computed else ())
    return {index for index, x in nodes if not computed.isdisjoint([*x.input, *x.output])}
