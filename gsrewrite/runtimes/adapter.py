"""What an adapter offers. Adapters need only NumPy and their runtime, and run on Python 3.8."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence  # noqa: UP035


@dataclass(frozen=True)
class Job:
    path: Path
    outputs: Mapping[str, int | None]  # each one's rank, in the graph's order
    samples: Sequence[Mapping[str, Any]] = ()  # the inputs to come, for a runtime that compiles
    threads: int = 0  # 0: the runtime's choice


@dataclass(frozen=True)
class Session:
    """A loaded model. Loading and running raise the runtime's own error."""

    where: str  # what really runs
    run: Callable[[Mapping[str, Any]], list[Any]] | None  # None if it can only be built here
    on_cpu: tuple[str, ...] = ()  # the operators that the device left to the CPU
    version: str = ""  # of the product that the target's version names, such as "10.13.2"
    fell_back: bool = False  # the device is absent, so the CPU stands in for all of it
    half: bool = False  # it computes in float16, whatever the model says


class Unavailable(Exception):
    """Loading needs a package or a device that is not here. The message says what to install."""


@dataclass(frozen=True)
class Runtime:
    load: Callable[[Job], Session]  # raises Unavailable, or else the runtime's own error


def require(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except Exception as error:  # a broken install raises anything
        absent = isinstance(error, ModuleNotFoundError) and error.name == module
        cause = "is not installed" if absent else f"cannot be imported ({error})"
        raise Unavailable(f"{module} {cause}: pip install {package}") from None
