"""Intercept a model's autograd Functions without touching their classes, and hook the kernels."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any

import torch
from torch.autograd.function import Function, FunctionMeta

from gsrewrite.errors import Refusal
from gsrewrite.pytorch import kernels
from gsrewrite.pytorch.context import Inputs, patched

Forward = Callable[[], Any]


@dataclass(frozen=True)
class FunctionCall:
    """One call of an autograd Function."""

    function: Any
    inputs: Inputs

    @property
    def name(self) -> str:
        return str(self.function.__name__)

    @property
    def built_in(self) -> bool:
        """PyTorch's own Functions, such as a checkpoint, hide no kernel."""
        return bool(self.function.__module__.startswith("torch."))

    def arguments(self) -> tuple[Any, ...]:
        """All the arguments by position, with the Function's own defaults."""
        context = [None] if _takes_context(self.function) else []
        signature = inspect.signature(self.function.forward)
        bound = signature.bind(*context, *self.inputs.args, **self.inputs.kwargs)
        bound.apply_defaults()
        return bound.args[len(context) :]


@dataclass
class Hooks:
    """What one export has learnt about the Functions that it met.

    A Function that only shares a kernel's name is rejected, and left to PyTorch like any other.
    """

    rejected: dict[str, str] = field(default_factory=dict)  # the reason, by `identity`
    written: set[str] = field(default_factory=set)  # the identities that the latest attempt hooked
    origins: dict[str, set[str]] = field(default_factory=dict)  # the user's names for a custom op
    failed: str = ""  # the name of the Function that the dynamo exporter could not trace

    def accepts(self, function: Any) -> bool:
        return bool(kernels.signatures(function)) and identity(function) not in self.rejected

    def reject(self, function: Any, reason: str) -> None:
        self.rejected[identity(function)] = reason

    def objection(self, name: str) -> str:
        return next((why for each, why in self.rejected.items() if each.endswith(f" {name}")), "")

    def node_for(self, call: FunctionCall) -> kernels.KernelNode | None:
        if not self.accepts(call.function):
            return None
        try:
            node = kernels.parse(call.function, call.arguments())
        except Refusal as refusal:
            rows = kernels.signatures(call.function)
            usage = " or ".join(f"apply({', '.join(row.split())})" for row in rows)
            self.reject(call.function, f"it must be called as {usage}, but {refusal}")
            return None
        self.record_origin(node.op, call.name)
        return node

    def record_origin(self, op: str, name: str) -> None:
        self.origins.setdefault(op, set()).add(name)

    def in_users_terms(self, text: str) -> str:
        """Replace the names of the custom nodes, which the user never wrote."""
        for op, names in self.origins.items():
            text = text.replace(op, " or ".join(sorted(names)))
        return text


def identity(function: Any) -> str:
    """A key that is the same for a class that is defined anew in every run of the module."""
    return f"{function.__module__}.{function.__qualname__} {function.__name__}"


@contextmanager
def intercepted(
    handle: Callable[[FunctionCall, Forward], Any],
    symbolic_of: Callable[[Any], Any] = lambda _: None,
) -> Iterator[None]:
    """Call `handle` in place of every `forward`, and lend classes a `symbolic`.

    PyTorch asks the class for both at each use. So this reaches aliases of `apply` that were taken
    earlier, which is compiled code since PyTorch 2.14, and classes that are defined later.
    """

    @cache
    def wrapped(function: Any, forward: Any) -> Any:
        start = int(_takes_context(function))

        @wraps(forward)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():  # dynamo reads this code, and does not run it
                return forward(*args, **kwargs)
            call = FunctionCall(function, Inputs(args[start:], kwargs))
            return handle(call, lambda: forward(*args, **kwargs))

        return wrapper

    def look_up(function: Any, name: str) -> Any:
        if name == "symbolic" and (symbolic := symbolic_of(function)):
            return symbolic
        found = type.__getattribute__(function, name)
        return wrapped(function, found) if name == "forward" else found

    with patched(FunctionMeta, "__getattribute__", look_up):
        yield


def _takes_context(function: Any) -> bool:
    return function.setup_context is Function.setup_context
