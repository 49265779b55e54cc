"""The gate's own arrays stay within a small multiple of the model's."""

import tracemalloc

import numpy as np

import gsrewrite
from tests.support import sampler_model


def test_a_large_warp():
    """For 4K, 3.5 times the ends is 930 MB. The runtime's own memory is not traced."""
    x, grid = np.empty((1, 3, 1080, 1920), np.float32), np.empty((1, 1080, 1920, 2), np.float32)
    model = sampler_model(x, grid, "nearest", "border")
    rewritten = gsrewrite.rewrite(model)
    tracemalloc.start()
    try:
        assert gsrewrite.verify(model, rewritten).diagnosis == ""
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3.5 * (2 * x.nbytes + grid.nbytes)
