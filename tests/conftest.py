"""Fixtures that several test modules share."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.support.caps import under_caps


@pytest.fixture(scope="module")
def capped():
    """Call a function in another process, which dies if it passes the caps."""
    if os.name != "posix":
        pytest.skip("needs resource limits")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(under_caps, *call).result()
