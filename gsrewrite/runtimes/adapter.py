"""What an adapter offers. Adapters need only NumPy and their runtime, and run on Python 3.8."""

from __future__ import annotations

import importlib
import shutil
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence  # noqa: UP035


@dataclass(frozen=True)
class NodeInfo:
    op_type: str
    name: str
    outputs: Sequence[str]
    mode: str  # the attribute of that name, or ""
    sizes_only: bool  # it reads nothing but shapes and constants


@dataclass(frozen=True)
class Job:
    """A model to load, and what an adapter must know of it. `runner.job_for` fills it in."""

    path: Path
    outputs: Mapping[str, int | None]  # each one's rank, in the graph's order
    samples: Sequence[Mapping[str, Any]] = ()  # the inputs to come, for a runtime that compiles
    threads: int = 0  # 0: the runtime's choice
    timeout: float | None = None  # in seconds, for loading and for each run in a subprocess
    inputs: Sequence[str] = ()  # those that must be fed, in order
    nodes: Sequence[NodeInfo] = ()  # of the main graph and its subgraphs
    data_files: Sequence[str] = ()  # the external weights, beside the model

    def copy_to(self, folder: Path) -> Path:
        """Copy the model, for a converter that writes beside it or over it."""
        for name in self.data_files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.path.parent / name, folder / name)
        return Path(shutil.copyfile(self.path, folder / "model.onnx"))


@dataclass(frozen=True)
class Session:
    """A loaded model."""

    where: str  # what really runs
    run: Callable[[Mapping[str, Any]], list[Any]] | None  # None if it can only be built here
    on_cpu: tuple[str, ...] = ()  # the operators that the device left to the CPU
    version: str = ""  # of the product that the target's version names, such as "10.13.2"
    fell_back: bool = False  # the device is absent, so the CPU stands in for all of it
    half: bool = False  # it computes in float16, whatever the model says
    simulated: bool = False  # its times say nothing about the real device
    device_error: str = ""  # why it fell back, or was only built
    bind: Callable[[Mapping[str, Any]], Callable[[], object]] | None = None  # see `bound`
    clock: Callable[[], float] = time.perf_counter  # times a run, less any trip to another process

    def bound(self, feeds: Mapping[str, Any]) -> Callable[[], object]:
        """Put the inputs on the device, and return a function that runs the model on them."""
        assert self.run is not None
        return self.bind(feeds) if self.bind else partial(self.run, feeds)

    def unloaded(self) -> Session:
        """The facts alone, so that the runtime's memory can be freed."""
        return replace(self, run=None, bind=None, clock=time.perf_counter)


Adapter = Callable[[Job], Session]  # raises Unavailable, or else the runtime's own error


class Unavailable(Exception):
    """Loading needs a package or a device that is not here. The message says what to install."""


class Misread(RuntimeError):
    """The runtime accepts the model, but has been seen to take it for another."""


class Crashed(RuntimeError):
    """The runtime's process died."""


class TimedOut(Crashed):
    """The runtime's process was stopped for taking too long."""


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
