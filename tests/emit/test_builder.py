"""What the builder shares between samplers."""

from collections import Counter

import numpy as np
from onnx import helper

from tests.support import make_model, rewritten, run, sampler_inputs
from tests.support.oracles import grid_sample


def count_operators(pairs):
    """Rewrite one sampler for each (image, grid), check the results, and count the new nodes."""
    (x, g), (y, h) = (sampler_inputs((2, 16, 5, 7), seed=seed) for seed in (0, 1))
    feeds = {"x": x, "y": y, "g": g, "h": h}
    nodes = [
        helper.make_node("GridSample", list(pair), [f"out{i}"]) for i, pair in enumerate(pairs)
    ]
    outputs = {node.output[0]: (np.float32, (2, 16, 4, 6)) for node in nodes}
    model = rewritten(make_model(nodes, feeds, outputs), "tensorrt")
    for (image, grid), actual in zip(pairs, run(model, feeds)):
        expected = grid_sample(feeds[image], feeds[grid], "linear", "zeros", False)
        np.testing.assert_allclose(actual, expected, 0, 1e-4)
    return Counter(node.op_type for node in model.graph.node)


def test_samplers_share_the_work_on_a_grid():
    assert count_operators(["xg", "yg"])["Floor"] == count_operators(["xg"])["Floor"] == 2


def test_samplers_share_the_table_of_an_image():
    apart, shared = count_operators(["xg", "yh"]), count_operators(["xg", "xh"])
    assert (apart - shared)["Transpose"] == 1


def test_two_equal_samplers_both_keep_their_outputs():
    assert count_operators(["xg", "xg"]) - count_operators(["xg"]) == {"Reshape": 1}
