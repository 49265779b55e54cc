"""Fixtures for the export tests."""

import pytest

from tests.support import need


@pytest.fixture
def torch():
    return need("torch")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"
