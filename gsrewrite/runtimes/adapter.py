"""What an adapter offers. Adapters need only NumPy and their runtime, and run on Python 3.8."""

from __future__ import annotations

import importlib
import time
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
    clock: Callable[[], float] = time.perf_counter  # times a run, less any trip to another process


Adapter = Callable[[Job], Session]


@dataclass(frozen=True)
class Runtime:
    load: Adapter  # raises Unavailable, or else the runtime's own error


class Unavailable(Exception):
    """Loading needs a package or a device that is not here. The message says what to install."""


class Misread(RuntimeError):
    """The runtime accepts the model, but has been seen to take it for another."""


class Crashed(RuntimeError):
    """The runtime's process died, or was stopped for taking too long."""


def require(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except Exception as error:  # a broken install raises anything
        absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(
            f"{error.name}."
        )
        cause = "is not installed" if absent else f"cannot be imported ({error})"
        raise Unavailable(f"{module} {cause}: pip install {package}") from None


def version_of(package: str) -> str:
    metadata = importlib.import_module("importlib.metadata")  # slow to import
    try:
        return str(metadata.version(package))
    except metadata.PackageNotFoundError:  # built from source
        return ""
