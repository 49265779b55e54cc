"""Fixtures for the export tests."""

from contextlib import suppress
from functools import cache

import pytest

from tests.support import need


@pytest.fixture(scope="package", autouse=True)
def one_operator_library():
    """The dynamo exporter parses its library of operators anew for each export, which is slow."""
    with pytest.MonkeyPatch.context() as patch:
        with suppress(ImportError):  # each test says what it needs
            from torch.onnx._internal.exporter._registration import onnxscript_apis as library

            patch.setattr(library, "get_torchlib_ops", cache(library.get_torchlib_ops))
        yield


@pytest.fixture
def torch():
    return need("torch")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"
