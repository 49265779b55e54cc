"""What the user asked for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from gsrewrite.targets import Target

Progress = Callable[[Sequence[Any], str], Iterable[Any]]  # wraps the items of a long task


def silent(items: Sequence[Any], _label: str) -> Iterable[Any]:
    return items


@dataclass(frozen=True)
class Options:
    target: Target
    keep_native: bool = False
    opset: int | None = None
    assume_rank: int | None = None
    keep: tuple[str, ...] = ()  # globs on the names of nodes to leave and accept


def is_named(name: str, patterns: Iterable[str]) -> bool:
    """A name with brackets in it also matches itself."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)
