"""Get between PyTorch and the autograd Functions of a model, without touching their classes."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

import torch
from torch.autograd.function import Function, FunctionMeta

from gsrewrite.pytorch.patching import shadowed


@dataclass(frozen=True)
class Application:
    """One call of an autograd Function."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.function.__name__)

    @property
    def built_in(self) -> bool:
        """PyTorch's own, such as a checkpoint, is no kernel."""
        return bool(self.function.__module__.startswith("torch."))

    def arguments(self) -> tuple[Any, ...]:
        """All of them by position, with the Function's own defaults."""
        context = [None] * _takes_context(self.function)
        bound = inspect.signature(self.function.forward).bind(*context, *self.args, **self.kwargs)
        bound.apply_defaults()
        return bound.args[len(context) :]

    def apply(self) -> Any:
        return self.function.apply(*self.args, **self.kwargs)


Forward = Callable[[], Any]


@contextmanager
def intercepted(
    handle: Callable[[Application, Forward], Any],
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
            if torch.compiler.is_dynamo_compiling():  # it reads this code, and does not run it
                return forward(*args, **kwargs)
            application = Application(function, args[start:], kwargs)
            return handle(application, lambda: forward(*args, **kwargs))

        return wrapper

    def look_up(function: Any, name: str) -> Any:
        if name == "symbolic" and (symbolic := symbolic_of(function)):
            return symbolic
        found = type.__getattribute__(function, name)
        return wrapped(function, found) if name == "forward" else found

    with shadowed(FunctionMeta, "__getattribute__", look_up):
        yield


def _takes_context(function: Any) -> bool:
    return function.setup_context is Function.setup_context
