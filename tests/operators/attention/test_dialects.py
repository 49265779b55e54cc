"""What is particular to the attention nodes. The shared cases run one folder up."""

import numpy as np
from onnx import numpy_helper

from tests.support import assert_gives, build_engine, make_model, rewritten
from tests.support.dialects import cached_case
from tests.support.independent import torch_sample


def test_level_shapes_that_can_be_overridden_are_not_baked_in():
    traced, other = cached_case("attention-mmdeploy"), cached_case("attention-mmdeploy", 1)
    model = traced.model(other=other)
    for name in ("shapes", "starts"):
        model.graph.initializer.append(numpy_helper.from_array(traced.inputs[name], name))
    assert_gives(rewritten(model), other.feeds, other.expected)


def test_attention_feeds_a_second_attention():
    """The first one's queries are the second one's values, which takes NVIDIA's rank of 4."""
    first, second = cached_case("attention-nvidia-constant"), cached_case("attention-one-level")
    feeds = first.feeds | {"at": second.inputs["locations"], "by": second.inputs["weights"]}
    constants = {name: first.inputs[name] for name in first.constants}
    constants |= {"row": np.array([[1, 5]]), "zero": np.array([0])}
    names = {"value": "mid", "shapes": "row", "starts": "zero", "locations": "at", "weights": "by"}
    nodes = [first.node("mid", "first"), second.node("y", "second", **names)]
    model = make_model(nodes, feeds, {"y": (np.float32, [None] * 3)}, constants=constants)

    images = first.expected.transpose(0, 2, 3, 1).reshape(4, 4, 1, 5)
    points = feeds["at"].transpose(0, 2, 1, 3, 4, 5).reshape(4, 5, 2, 2)
    sampled = torch_sample(images, 2 * points - 1).reshape(2, 2, 4, 5, 2)
    expected = np.einsum("nmdqp,nqmp->nqmd", sampled, feeds["by"][:, :, :, 0]).reshape(2, 5, 8)
    assert_gives(rewritten(model), feeds, expected)


def test_tensorrt_builds_attention_with_level_shapes_as_inputs():
    assert build_engine(rewritten(cached_case("attention-nvidia").model(), "tensorrt"))
