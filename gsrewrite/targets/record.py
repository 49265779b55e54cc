"""What a target consists of. Each has a row in the table of `profiles`."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Literal

from gsrewrite.emit.profile import Profile
from gsrewrite.operators.record import Use
from gsrewrite.targets.versions import Span

Verdict = Literal["runs", "rejected", "cpu", "wrong", "unproven"]


@dataclass(frozen=True)
class Runs:
    """Sampler nodes that a runtime is known to run, where no gap says otherwise."""

    op_type: str
    ranks: Set[int]
    types: Set[int]  # of any one input
    domains: Set[str] | None = frozenset({""})  # None: it goes by the name alone

    def covers(self, use: Use) -> bool:
        known = self.domains is None or use.domain in self.domains
        return (
            known
            and use.op_type == self.op_type
            and use.rank in self.ranks
            and use.types <= self.types
        )


@dataclass(frozen=True)
class Gap:
    """Sampler nodes that some versions of a runtime do not run correctly."""

    verdict: Verdict
    what: str
    applies: Callable[[Use], bool]
    versions: Span = Span()


@dataclass(frozen=True)
class Product:
    """What is known of one runtime's own samplers. All else is unproven."""

    title: str
    oldest: str  # the first version that a target without one covers
    newest: str  # the last that is known
    runs: tuple[Runs, ...] = ()
    gaps: tuple[Gap, ...] = ()
    miscompiles_attention: Span | None = None  # users report it of these versions


@dataclass(frozen=True)
class Target:
    profile: Profile
    covers: str
    evidence: str  # how it is known
    products: tuple[Product, ...]  # a version selects the first; without one, all must run a node
    runtime: str | None = None  # the adapter that can try a model on it
    prefers_native: bool = False  # as if --keep-native were always given
    newest_opset: int | None = None  # a model above it is lowered to it
    version: str | None = None  # as the user wrote it

    @property
    def name(self) -> str:
        return self.profile.name
