"""A module as an exporter sees it: all that the checks need to know about that exporter."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from gsrewrite.pytorch.patching import tensors_in

PLACEHOLDERS = "the module writes nodes of its own, and computes placeholders for them"


class Inputs(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Subject:
    module: Any
    example: Inputs
    exporting: Callable[[], AbstractContextManager[Any]]  # the mode and flags of an export
    feeds: Callable[[Inputs], Sequence[Any]] = lambda _: ()  # the file's inputs, in its order
    results: Callable[[Any], Sequence[Any]] = tensors_in  # likewise, of what the module returns
    torchscript: bool = False  # that exporter, which freezes what it cannot see
    keeps: Callable[[Any], bool] = lambda _: False  # whether a Function is a node, not inlined
    dynamic_axes: Mapping[int, Sequence[int]] = field(default_factory=dict)  # by example tensor
    excuse: str = ""  # why the file is meant to differ from the module, if it is
    advice: str = ""  # what to do if it differs, where the cause can be guessed

    @property
    def traceable(self) -> bool:
        """Whether a trace of the module shows what the exporter saw."""
        return self.torchscript and not is_script(self.module)


def is_script(module: Any) -> bool:
    return isinstance(module, torch.jit.ScriptModule | torch.jit.ScriptFunction)
