"""Run an adapter in a subprocess, which contains its crashes, hangs, prints and files."""

from __future__ import annotations

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from gsrewrite.runtimes import logs
from gsrewrite.runtimes.adapter import (
    Adapter,
    Crashed,
    Job,
    Misread,
    Session,
    TimedOut,
    Unavailable,
)


class Worker:
    """Holds one model at a time. Its process starts on demand, and again after a crash."""

    pickler: Any = pickle.Pickler

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._process: subprocess.Popen[bytes] | None = None
        self._timeout: float | None = None
        self._spent = 0.0
        self.log = ""  # what the last load or run printed

    def load(self, job: Job) -> Session:
        if self._process is None:
            self._start()
        self._timeout = job.timeout
        job = replace(job, path=job.path.resolve())
        answer: tuple[Session, bool] = self._ask("load", (self._adapter, job))
        session, runs = answer
        if not runs:
            return session
        return replace(session, run=self._run, bind=self._bind, clock=lambda: self._spent)

    def close(self) -> None:
        if self._process:
            self._process = None
            self._stop()

    def command(self) -> tuple[list[str], Mapping[str, str]]:
        """The command line of a process that calls `serve`, and its environment."""
        code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
        return [sys.executable, "-u", "-c", code, *map(os.path.abspath, sys.path)], os.environ

    def seconds_allowed(self) -> float | None:
        return self._timeout

    def _run(self, feeds: Mapping[str, Any]) -> list[Any]:
        return list(self._ask("run", dict(feeds)))

    def _bind(self, feeds: Mapping[str, Any]) -> Callable[[], object]:
        self._ask("bind", dict(feeds))
        return lambda: self._ask("step", None)

    def _start(self) -> None:
        folder = Path(tempfile.mkdtemp(prefix="gsrewrite-"))
        command, variables = self.command()
        with (folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env={**variables, **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))},
            )
        self._printed = (folder / "log").open("rb")
        self._stop = weakref.finalize(self, _end, self._process, self._printed, folder, os.getpid())

    def _ask(self, verb: str, argument: object) -> Any:
        process = self._process
        if process is None or process.stdin is None or process.stdout is None:
            raise Crashed("the runtime has crashed since it read the model")
        seconds, start = self.seconds_allowed(), time.monotonic()
        timer = threading.Timer(seconds or 0, process.kill)
        try:
            if seconds is not None:
                timer.start()
            _send(self.pickler, (verb, argument), process.stdin)
            answer, spent = pickle.load(process.stdout)
        except BaseException as error:
            self.log = logs.plain(self._printed.read())
            self.close()  # also on Ctrl-C: the next request must not get this one's answer
            if not isinstance(error, (EOFError, OSError, pickle.UnpicklingError)):
                raise
            doing = f"while it {'reads' if verb == 'load' else 'runs'} the model"
            if seconds is not None and time.monotonic() >= start + seconds:
                raise TimedOut(
                    f"the runtime was stopped for taking too long {doing} ({seconds:.0f} s)"
                ) from None
            cause = logs.last_lines(self.log) or f"exit status {process.returncode}"
            raise Crashed(f"the runtime crashes {doing}: {cause}") from None
        finally:
            timer.cancel()
        self.log = logs.plain(self._printed.read())
        self._spent += spent
        if isinstance(answer, Exception):
            raise answer
        return answer


def in_subprocess(adapter: Adapter) -> Adapter:
    """Each session has a worker to itself, which serves again once the session is dropped."""
    idle_in: dict[int, list[Worker]] = {}  # by process, since a fork must not share the pipes

    def load(job: Job) -> Session:
        idle = idle_in.setdefault(os.getpid(), [])
        worker = idle.pop() if idle else Worker(adapter)
        try:
            session = worker.load(job)
        except Exception:
            idle.append(worker)
            raise
        weakref.finalize(session.run or session, idle.append, worker)
        return session

    return load


def _end(process: subprocess.Popen[bytes], printed: IO[bytes], folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.wait()
        for stream in filter(None, (process.stdin, process.stdout, printed)):
            with suppress(OSError):
                stream.close()
        shutil.rmtree(folder, ignore_errors=True)


def _send(pickler: Any, message: object, pipe: IO[bytes]) -> None:
    pickler(pipe, protocol=5).dump(message)
    pipe.flush()


def serve(pickler: Any = pickle.Pickler) -> None:
    """The subprocess's side. It answers each request with a result and the seconds that it took."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    folder = Path.cwd() / "work"
    session: Any = None
    step: Any = None
    while requests.peek(1):
        answer: object = None
        start = time.perf_counter()
        try:
            verb, argument = pickle.load(requests)
            start = time.perf_counter()
            if verb == "load":
                session = step = None  # frees the last model first
                _enter_empty(folder)
                adapter, job = argument
                session = adapter(job)
                answer = session.unloaded(), session.run is not None
            elif verb == "run":
                answer = session.run(argument)
            elif verb == "bind":
                step = session.bound(argument)
            else:
                step()
        except (Unavailable, Misread) as error:
            answer = error
        except (Exception, SystemExit) as error:  # of classes that the other side may lack
            answer = RuntimeError(str(error) or type(error).__name__)
        _send(pickler, (answer, time.perf_counter() - start), answers)


def _enter_empty(folder: Path) -> None:
    os.chdir(folder.parent)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
