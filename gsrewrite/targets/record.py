"""What a target consists of. Each has a row in the table of `profiles`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gsrewrite.emit.profile import Profile
from gsrewrite.operators.record import Use

Verdict = Literal["runs", "rejected", "cpu", "wrong", "unproven"]


@dataclass(frozen=True)
class Gap:
    """Standard nodes that a runtime does not run correctly, in some version that is covered."""

    verdict: Verdict
    reason: str
    applies: Callable[[Use], bool]


@dataclass(frozen=True)
class Target:
    profile: Profile
    versions: str  # what the profile covers
    evidence: str  # how it is known
    runs: tuple[str, ...]  # the standard samplers that it runs, gaps aside; all else is unproven
    gaps: tuple[Gap, ...]
    runtime: str | None = None  # the adapter that can try a model on it
    domains: tuple[str, ...] = ("",)  # whose GridSample it knows

    @property
    def name(self) -> str:
        return self.profile.name
