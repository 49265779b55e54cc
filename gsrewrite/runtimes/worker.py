"""Hold an adapter in another process, whose crashes, prints and files harm nobody.

The process may belong to another environment, with only NumPy and the runtime in it.
"""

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
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from gsrewrite.runtimes import logs
from gsrewrite.runtimes.adapter import Adapter, Crashed, Job, Misread, Session, Unavailable

# An empty module stands in for the package, whose __init__ would import onnx.
_START = """
import sys, types
sys.path[:1] = sys.argv[2:]
sys.modules["gsrewrite"] = types.ModuleType("gsrewrite")
sys.modules["gsrewrite"].__path__ = [sys.argv[1]]
from gsrewrite.runtimes.worker import serve
serve()
"""


class Worker:
    """Holds one model at a time. Its process starts on demand, and again after a crash."""

    def __init__(
        self,
        adapter: Adapter,
        python: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._adapter, self._python, self._variables = adapter, python, variables or {}
        self._process: subprocess.Popen[bytes] | None = None
        self._spent = 0.0
        self.deadline: float | None = None  # on the monotonic clock: work still going on is stopped
        self.log = ""  # what the last load or run printed

    def load(self, job: Job) -> Session:
        samples = [dict(feeds) for feeds in job.samples]
        job = replace(job, path=job.path.resolve(), outputs=dict(job.outputs), samples=samples)
        if self._process is None:
            self._start()
        session, runs = self._ask((self._adapter, job), "reads")
        return replace(session, run=self._run if runs else None, clock=lambda: self._spent)  # type: ignore[no-any-return]

    def close(self) -> None:
        if self._process:
            self._process = None
            self._stop()

    def _run(self, feeds: Mapping[str, Any]) -> list[Any]:
        outputs, seconds = self._ask(dict(feeds), "runs")
        self._spent += seconds
        return list(outputs)

    def _start(self) -> None:
        folder = Path(tempfile.mkdtemp(prefix="gsrewrite-"))
        paths = [] if self._python else [os.path.abspath(entry) for entry in sys.path]
        package = str(Path(__file__).resolve().parents[1])
        scratch = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))
        with (folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [self._python or sys.executable, "-u", "-c", _START, package, *paths],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env={**os.environ, **scratch, **self._variables},
            )
        self._printed = (folder / "log").open("rb")
        self._stop = weakref.finalize(self, _end, self._process, self._printed, folder, os.getpid())

    def _ask(self, request: object, doing: str) -> Any:
        process = self._process
        if process is None or process.stdin is None or process.stdout is None:
            raise Crashed("the runtime has crashed since it read the model")
        timer = threading.Timer((self.deadline or 0) - time.monotonic(), process.kill)
        try:
            if self.deadline is not None:
                timer.start()
            _send(request, process.stdin)
            answer = pickle.load(process.stdout)
        except BaseException as error:
            self.log = logs.plain(self._printed.read())
            self.close()  # also on Ctrl-C: the next request must not get this one's answer
            if not isinstance(error, (EOFError, OSError, pickle.UnpicklingError)):
                raise
            if self.deadline is not None and time.monotonic() >= self.deadline:
                raise Crashed("the runtime was stopped for taking too long") from None
            cause = logs.last_lines(self.log) or f"exit status {process.returncode}"
            raise Crashed(f"the runtime crashes while it {doing} the model: {cause}") from None
        finally:
            timer.cancel()
        self.log = logs.plain(self._printed.read())
        if isinstance(answer, Exception):
            raise answer
        return answer


def apart(adapter: Adapter) -> Adapter:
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


class _Pickler(pickle.Pickler):
    """The two sides may have other versions of NumPy and Python, whose own pickles differ."""

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Path):
            return _path, (str(item),)
        if isinstance(item, (np.ndarray, np.generic)) and not item.dtype.hasobject:
            data = pickle.PickleBuffer(item.flatten().view(np.uint8).data)
            return np.ndarray, (item.shape, item.dtype.str, data)
        return NotImplemented


def _path(text: str) -> Path:
    return Path(text)


def _send(message: object, pipe: IO[bytes]) -> None:
    _Pickler(pipe, protocol=5).dump(message)
    pipe.flush()


def serve() -> None:
    """The worker's side. A request is an adapter with a job, or inputs for the last job's model."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    home, run = Path.cwd(), None
    while requests.peek(1):
        answer: object
        try:
            request = pickle.load(requests)
            if isinstance(request, dict) and run:
                start = time.perf_counter()
                answer = run(request), time.perf_counter() - start
            else:
                run, (adapter, job) = None, request
                _enter_empty(home / "work")
                session = adapter(job)
                run = session.run
                answer = replace(session, run=None), run is not None
        except (Unavailable, Misread) as error:
            answer = error
        except (Exception, SystemExit) as error:  # of classes that the other side may lack
            answer = RuntimeError(str(error) or type(error).__name__)
        _send(answer, answers)


def _enter_empty(folder: Path) -> None:
    os.chdir(folder.parent)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
