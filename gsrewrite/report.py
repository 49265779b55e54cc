"""What was found, done and compared. docs/cli.md describes each field."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

SCHEMA_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Sampler:
    name: str
    op: str
    scope: str  # "" in the main graph
    kind: str
    action: str  # found, replaced, fused, kept, converted or refused
    native: str  # what the target does with the node as it is: runs, rejected, cpu, wrong, unproven
    reason: str  # why it is refused, or else why the target does not run it
    method: str = ""
    block: str | None = None  # the node whose output a fusion took over
    nodes: int = 0
    largest_intermediate_bytes: int | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CustomNode:
    name: str
    op: str
    scope: str
    sampler_like: bool
    advice: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    kind: str  # output or sampler
    name: str
    ran: str
    against: str
    error: float | None  # the largest absolute difference; None if there is no such number
    atol: float
    rtol: float
    passed: bool
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Verification:
    passed: bool
    comparisons: tuple[Comparison, ...]
    diagnosis: str = ""  # why it did not pass
    notes: tuple[str, ...] = ()
    milliseconds_before: float | None = None
    milliseconds_after: float | None = None

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, **_plain(asdict(self))}


@dataclass(frozen=True, kw_only=True)
class Blocker:
    op: str
    kind: str = "model"  # or replacement, for the nodes that an earlier rewrite has written
    verdict: str  # rejected, cpu, wrong or unproven
    reason: str  # with --load, the runtime's own error
    nodes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Loading:
    ok: bool
    ran: str  # the runtime
    error: str  # its own, for the whole model
    blockers: tuple[Blocker, ...]


@dataclass(frozen=True, kw_only=True)
class Trial:
    method: str
    nodes: int  # for a region, the new ones
    milliseconds: float | None = None  # the median; None if it was not timed
    reason: str = ""  # why it cannot be chosen
    chosen: bool = False


@dataclass(frozen=True, kw_only=True)
class TunedRegion:
    name: str  # of its last node
    count: int  # of the equal regions that it stands for
    trials: tuple[Trial, ...]


@dataclass(frozen=True, kw_only=True)
class Tuned:
    ran: str  # the runtime
    regions: tuple[TunedRegion, ...]
    models: tuple[Trial, ...]
    milliseconds_before: float | None  # None if the runtime cannot run the original
    milliseconds_after: float | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Report:
    ok: bool
    target: str
    samplers: tuple[Sampler, ...]
    custom_nodes: tuple[CustomNode, ...]
    blockers: tuple[Blocker, ...] = ()  # the other nodes that `check` finds fault with
    notes: tuple[str, ...] = ()
    nodes_before: int
    nodes_after: int | None = None
    bytes_before: int | None = None
    bytes_after: int | None = None
    verification: Verification | None = None
    load: Loading | None = None
    tuning: Tuned | None = None

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, **_plain(asdict(self))}


def place(node: Sampler | CustomNode) -> str:
    return f"{node.op} '{node.name}'" + (f" in {node.scope}" if node.scope else "")


def grouped(faults: Iterable[tuple[Sampler | CustomNode, str]]) -> Iterator[str]:
    """One line for all nodes of an operator that have the same fault."""
    equal: dict[tuple[str, str], list[Sampler | CustomNode]] = defaultdict(list)
    for node, fault in faults:
        equal[node.op, fault].append(node)
    for (_, fault), (first, *rest) in equal.items():
        yield f"{place(first)}{and_more(len(rest))}{fault}"


def and_more(count: int) -> str:
    return f" and {count} more" if count else ""


def some(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:3]) + and_more(len(names[3:]))


def _plain(value: Any) -> Any:
    """Only what JSON has: lists for tuples, and null for numbers that are not finite."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
