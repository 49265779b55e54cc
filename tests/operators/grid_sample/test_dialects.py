"""What is particular to the grid samplers. The shared cases run one folder up."""

import numpy as np
from onnx import helper

from tests.support import assert_gives, make_model, rewritten


def test_nearest_ties_go_to_even_as_in_pytorch_and_unlike_the_plugin():
    x = np.arange(5, dtype=np.float32).reshape(1, 1, 1, 5)
    grid = np.array([[[[-0.75, 0], [-0.25, 0], [0.25, 0], [0.75, 0]]]], np.float32)
    expected = np.array([[[[0, 2, 2, 4]]]], np.float32)
    options = {"interpolation_mode": 1, "align_corners": 1}
    node = helper.make_node("grid_sampler", ["x", "grid"], ["y"], domain="mmdeploy", **options)
    feeds = {"x": x, "grid": grid}
    assert_gives(rewritten(make_model([node], feeds, {"y": expected})), feeds, expected)
