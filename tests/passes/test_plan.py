"""Each region is planned by itself, a pattern falls back to its samplers, and the file says so."""

import numpy as np
import pytest
from onnx.helper import make_node

import gsrewrite
from gsrewrite.errors import Refusal
from gsrewrite.passes import lower
from tests.support import assert_gives, make_model, pyramids, rewritten, run, sampler_inputs
from tests.support.models import FEEDS, IMAGE, SAMPLED, model_of, sampler
from tests.support.oracles import linear
from tests.support.paths import load_fixture
from tests.support.written import new_nodes, regions


@pytest.mark.parametrize("target", ["generic", "tflite", "onnxruntime", "openvino"])
def test_one_sampler_never_changes_the_nodes_of_another(target):
    """The others are large, or read a tensor whose shape onnx gets wrong.

    Their tables have other shapes, or `distinct_gather_tables` would have to set them apart.
    """
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    others = [
        make_node("MaxPool", ["small"], ["pooled"], **window),
        sampler("pooled", "a", "few"),
        sampler("frame", "b", "flow"),
    ]
    shapes = {"small": [1, 5, 5, 5], "few": [1, 4, 4, 2], "x": ["n", 3, 5, 7]}
    shapes |= {"frame": [1, 3, 720, 1280], "flow": [1, 720, 1280, 2], "grid": ["n", 4, 6, 2]}
    inputs = {name: (np.float32, shape) for name, shape in shapes.items()}

    def written(*nodes):
        outputs = {node.output[0]: IMAGE for node in nodes if node.op_type == "GridSample"}
        result = gsrewrite.rewrite(make_model(nodes, inputs, outputs), target=target)
        return [node.op_type for node in new_nodes(result) if node.name.startswith("own/")]

    own = sampler(name="own")
    assert written(own) and written(own) == written(*others, own) == written(own, *others)


def test_a_pattern_that_needs_an_operator_which_the_target_lacks_falls_back():
    x, grid = sampler_inputs((1, 2, 8, 8), (4, 5))
    feeds = {"x": x, "u": grid[..., :1], "v": grid[:, :, :1, 1:]}
    nodes = [
        make_node("Tile", ["v", "repeats"], ["tiled"]),
        make_node("Concat", ["u", "tiled"], ["grid"], axis=-1),
        sampler(padding_mode="reflection"),
    ]
    model = make_model(nodes, feeds, {"y": IMAGE}, constants={"repeats": [1, 1, 5, 1]})
    assert_gives(gsrewrite.rewrite(model, target="ncnn"), feeds, run(model, feeds)[0])


@pytest.mark.parametrize("name", ["attention", "pyramid"])
def test_any_pattern_that_cannot_be_built_leaves_lone_samplers(name, monkeypatch):
    model, feeds, *_ = pyramids.plain() if name == "pyramid" else load_fixture("attention_legacy")
    count = sum(node.op_type == "GridSample" for node in model.graph.node)
    assert len(regions(rewritten(model, "tensorrt"))) < count

    def refuse(*_):
        raise Refusal("it cannot be built")

    for kind in lower.patterns.LOWERINGS:
        monkeypatch.setitem(lower.patterns.LOWERINGS, kind, refuse)
    result = rewritten(model, "tensorrt")
    assert len(regions(result)) == count
    assert_gives(result, feeds, run(model, feeds)[0])


def test_the_metadata_names_the_version_the_target_and_the_regions():
    result = rewritten(model_of(sampler()), "opencv")
    facts = {entry.key: entry.value for entry in result.metadata_props}
    assert facts["gsrewrite.version"] == gsrewrite.__version__
    assert facts["gsrewrite.target"] == "opencv"
    (region,) = regions(result)
    assert (sorted(region["inputs"]), region["output"]) == (["grid", "x"], "y")


def test_a_second_rewrite_adds_its_regions_to_the_record():
    nodes = sampler(name="first"), sampler(y="z", name="second", padding_mode="border")
    model = model_of(*nodes, outputs={"y": SAMPLED, "z": SAMPLED})
    result = gsrewrite.rewrite(gsrewrite.rewrite(model, keep=["second"]))
    assert [region["output"] for region in regions(result)] == ["y", "z"]
    assert len({entry.key for entry in result.metadata_props}) == len(result.metadata_props)
    np.testing.assert_allclose(run(result, FEEDS)[0], linear(), 0, 1e-4)
