"""What a test may have to do without."""

import importlib
import os
from contextlib import suppress

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

with suppress(ImportError):  # tests.gpu builds its models without it
    import pytest

    posix = pytest.mark.skipif(os.name != "posix", reason="needs links, signals and limits")


def missing(what):
    """Skip the test, except in CI, where everything must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


def need(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        return missing(module)
