"""What the user asked for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from onnx import ModelProto

from gsrewrite.model.functions import standard_opset
from gsrewrite.model.scopes import Scope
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

    def opset_of(self, scope: Scope) -> int:
        return min(scope.opset, self.opset or scope.opset)

    def for_model(self, model: ModelProto) -> "Options":
        """With the opset that the target needs, unless the user asked for one as low."""
        newest = self.target.newest_opset
        if newest is None or (self.opset or standard_opset(model.opset_import, 0)) <= newest:
            return self
        return replace(self, opset=newest)


def is_named(name: str, patterns: Iterable[str]) -> bool:
    """A name with brackets in it also matches itself."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)
