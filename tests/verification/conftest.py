"""Fixtures for the gate's tests."""

import sys

import pytest


@pytest.fixture(params=["ONNX Runtime", "reference evaluator"])
def runtime(request, monkeypatch):
    """Part of the name of what is left to run on."""
    if request.param == "reference evaluator":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    return request.param
