"""What the user asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Final, Literal

from onnx import ModelProto

from gsrewrite.model.functions import standard_opset
from gsrewrite.model.scopes import Scope
from gsrewrite.sampling.forms import Form
from gsrewrite.targets import Target

Progress = Callable[[Sequence[Any], str], Iterable[Any]]  # wraps the items of a long task
ORIGINAL: Final = "original nodes"
Choice = Form | Literal["original nodes"]
Choices = Mapping[tuple[tuple[str, ...], str], Choice]  # by a region's scope and output


def silent(items: Sequence[Any], _label: str) -> Iterable[Any]:
    return items


@dataclass(frozen=True)
class Options:
    target: Target
    keep_native: bool = False
    opset: int | None = None
    assume_rank: int | None = None
    keep: tuple[str, ...] = ()  # globs on the names of nodes to leave and accept
    choices: Choices | None = None  # what --tune has found; other regions get their usual form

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
