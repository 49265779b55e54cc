"""A worker in another environment, which may have only NumPy and the runtime, on Python 3.8."""

import os
import pickle
import sys
import time
from pathlib import Path

import numpy as np

from gsrewrite.runtimes import worker

ROOT = Path(__file__).resolve().parents[3]
# Empty modules stand in for the packages whose __init__ would import onnx.
START = """
import sys, types
sys.path[:1] = sys.argv[3:]
for name, folder in zip(["gsrewrite", "tests"], sys.argv[1:]):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [folder]
from tests.conformance.adapters.worker import PortablePickler, worker
worker.serve(PortablePickler)
"""


class PortablePickler(pickle.Pickler):
    """The two sides may have other versions of NumPy and Python, whose own pickles differ."""

    def reducer_override(self, item):
        if isinstance(item, Path):
            return _path, (str(item),)
        if isinstance(item, (np.ndarray, np.generic)) and not item.dtype.hasobject:
            data = pickle.PickleBuffer(item.flatten().view(np.uint8).data)
            return np.ndarray, (item.shape, item.dtype.str, data)
        return NotImplemented


def _path(text):
    return Path(text)


class Worker(worker.Worker):
    pickler = PortablePickler

    def __init__(self, adapter, python=None, variables=None):
        super().__init__(adapter)
        self._python, self._variables = python, variables or {}
        self.deadline = None  # on the monotonic clock: work that is still going on is stopped

    def command(self):
        packages = [str(Path(worker.__file__).resolve().parents[1]), str(ROOT / "tests")]
        paths = [] if self._python else list(map(os.path.abspath, sys.path))
        command = [self._python or sys.executable, "-u", "-c", START, *packages, *paths]
        return command, {**os.environ, **self._variables}

    def seconds_allowed(self):
        return None if self.deadline is None else max(self.deadline - time.monotonic(), 0)
