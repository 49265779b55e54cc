"""Fixtures for the gate's tests."""

import sys
from dataclasses import replace

import onnx
import pytest

from gsrewrite.runtimes.runner import RUNTIMES
from tests.support import all_nodes


@pytest.fixture(params=["ONNX Runtime", "reference evaluator"])
def runtime(request, monkeypatch):
    """Part of the name of what is left to run on."""
    if request.param == "reference evaluator":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    return request.param


@pytest.fixture
def fake_runtime(monkeypatch, tmp_path):
    """Put ONNX Runtime in another's place. `edit` sees each node first, and `noise` each output."""
    real = RUNTIMES["onnxruntime"]

    def install(name, edit=lambda node: None, noise=lambda array: array, **session):
        def load(job):
            model = onnx.load(job.path)
            for node in all_nodes(model):
                edit(node)
            onnx.save(model, path := tmp_path / "fake.onnx")
            loaded = real(replace(job, path=path))

            def run(feeds):
                return list(map(noise, loaded.run(feeds)))

            return replace(loaded, **{"where": "Fake", "run": run, **session})

        monkeypatch.setitem(RUNTIMES, name, load)

    return install
