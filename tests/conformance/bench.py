"""Judge cases on one runtime, and try none twice."""

import hashlib
import json
from dataclasses import astuple, replace
from pathlib import Path

import gsrewrite.runtimes
from tests.conformance import environments, trials
from tests.conformance.judge import Result, judge
from tests.conformance.runtimes import find_runtime
from tests.support import op_types

# A change to any of these may change a result.
SOURCES = [
    *sorted(Path(gsrewrite.runtimes.__file__).parent.glob("*.py")),
    *sorted(Path(__file__).with_name("adapters").glob("*.py")),
    *(Path(__file__).with_name(name) for name in ("judge.py", "browser.py", "browser.html")),
]


class Bench:
    """With `resume`, results are kept on disk, and a later run tries only what changed."""

    def __init__(self, name, resume=False, worker=None, limit=trials.SECONDS_PER_MODEL):
        self.name, self.runtime = name, find_runtime(name)
        self.worker = worker or trials.worker_of(name)
        self.stand_ins = self.runtime.stand_ins and not worker
        self.limit = limit  # seconds for one model
        self.session = trials.identify(self.worker, limit)
        self._seed = b"".join([self.session.where.encode(), *map(Path.read_bytes, SOURCES)])
        self._file = environments.HOME / f"{name}.results" if resume else None
        self._results = {}
        if self._file and self._file.exists():
            lines = map(json.loads, self._file.read_text("utf-8").splitlines())
            self._results = {key: Result(*result) for key, *result in lines}

    def judge(self, case, coarse=False):
        key = self._key(case, coarse and self.session.half)
        if key not in self._results:
            self._results[key] = result = judge(case, self._attempt(case), coarse)
            if self._file and result.verdict != "crashed":  # which may be the machine's fault
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with self._file.open("a", encoding="utf-8") as file:
                    print(json.dumps([key, *astuple(result)]), file=file)
        return self._results[key]

    def _attempt(self, case):
        # Stand-ins compute nothing, which upsets any node that reads another's result. But a
        # sampler on its own still checks its arguments.
        compute = not self.stand_ins or op_types(case.model) == {"GridSample"}
        feeds = [run.feed for run in case.runs]
        trial = trials.attempt_with(self.worker, case.model, feeds, self.limit, compute)
        return replace(trial, runs=[]) if self.stand_ins or self.runtime.quantizes else trial

    def _key(self, case, coarse):
        digest = hashlib.sha256(self._seed + case.model.SerializeToString())
        digest.update(repr((coarse, case.extent, case.tolerance, case.half_tolerance)).encode())
        for run in case.runs:
            for array in (*run.feed.values(), *run.expected.values()):
                digest.update(array.tobytes())
        return digest.hexdigest()
