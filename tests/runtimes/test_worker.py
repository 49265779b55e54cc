"""An adapter in another process behaves as it would in this one, and does no harm."""

import ast
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gsrewrite.runtimes.adapter import Crashed, Job, TimedOut, Unavailable
from gsrewrite.runtimes.worker import Worker, in_subprocess
from tests.conformance.adapters import worker as foreign
from tests.runtimes import unruly
from tests.support import ROOT

JOB = Job(Path("model.onnx"), {"y": 1})
ADAPTERS = sorted(path for path in ROOT.glob("gsrewrite/runtimes/*.py") if path.stem != "runner")
ADAPTERS += sorted(ROOT.glob("tests/conformance/adapters/*.py"))
ARRAYS = [
    np.arange(24, dtype=np.float16).reshape(2, 3, 4).T[::2],
    np.zeros((0, 3), np.int64),
    np.array(True),
    np.array(["a", "bc"], object),
]


@pytest.mark.parametrize("kind", [Worker, foreign.Worker])
def test_arrays_travel_and_nothing_else_does(kind, capfd, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    worker = kind(unruly.echo)
    session = worker.load(JOB)
    assert (session.on_cpu, session.version, session.half) == (("Floor",), "1.2", True)
    assert worker.log.split() == ["chatter", "more", "chatter"]
    for got, sent in zip(session.run(dict(enumerate(ARRAYS))), ARRAYS):
        assert (got.dtype, got.shape, got.tolist()) == (sent.dtype, sent.shape, sent.tolist())
    start = session.clock()
    session.bound({})()
    assert session.clock() > start > 0
    worker.close()
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir()) and not Path(session.where).parent.exists()


def test_an_exit_a_crash_and_a_hang_are_errors_and_the_next_model_loads():
    worker = Worker(unruly.echo)
    session = worker.load(JOB)
    with pytest.raises(RuntimeError, match="gave up"):
        session.run({"exit": 1})
    with pytest.raises(Crashed, match="crashes while it runs the model"):
        session.run({"die": 1})
    session = worker.load(JOB)
    session = worker.load(replace(JOB, timeout=1))
    with pytest.raises(TimedOut, match="stopped for taking too long"):
        session.run({"hang": 1})


@pytest.mark.parametrize(
    ("adapter", "kind", "words"),
    [
        (unruly.dies_loading, Crashed, "last words"),
        (unruly.absent, Unavailable, "is not installed: pip install no-such-runtime"),
    ],
)
def test_the_cause_is_told(adapter, kind, words):
    with pytest.raises(kind, match=words):
        in_subprocess(adapter)(JOB)


def test_a_process_serves_again_only_once_its_session_is_dropped():
    load = in_subprocess(unruly.echo)
    first, second = load(JOB).run, load(JOB).run
    process = first({})
    assert second({}) != process
    del first
    assert load(JOB).run({}) == process


@pytest.mark.parametrize("path", ADAPTERS, ids=lambda p: p.name)
def test_adapters_need_only_numpy_and_python_3_8(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"), feature_version=(3, 8))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", node.names[0].name)
            allowed = module.partition(".")[0] in {*sys.stdlib_module_names, "numpy"}
            assert allowed or module.startswith(
                ("gsrewrite.runtimes", "tests.conformance.adapters")
            )
