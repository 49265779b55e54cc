"""The lookups on all levels of a pyramid become one, for the targets that ask for it."""

import itertools

import numpy as np
import pytest
from onnx import helper

from tests.support import all_nodes, need, pyramids, run
from tests.support.idioms import to_float16


def assert_same(original, model, feeds, atol=1e-4):
    np.testing.assert_allclose(run(model, feeds)[0], run(original, feeds)[0], atol=atol)


def gathers(model):
    """The new Gathers that read pixels. Those of a size or a slice have a few constant indices."""
    nodes = [node for node in all_nodes(model) if "/gsrewrite/" in node.name]
    constants = {x.output[0]: x.attribute[0].t for x in nodes if x.op_type == "Constant"}
    constants |= {stored.name: stored for stored in model.graph.initializer}
    few = {name for name, stored in constants.items() if np.prod(stored.dims) < 16}
    return sum(node.op_type.startswith("Gather") and node.input[1] not in few for node in nodes)


def assert_pyramids(rewrite, original, feeds, count, atol=1e-4, target="tensorrt"):
    model, samplers = rewrite(original, target)
    assert not [note for each in samplers for note in each.notes if "not fused" in note]
    assert gathers(model) == count
    assert_same(original, model, feeds, atol)


@pytest.mark.parametrize(
    ("sizes", "channels", "batch"), list(itertools.product([(12, 16), (1, 16)], [1, 9], [1, "n"]))
)
def test_a_plain_pyramid(rewrite, sizes, channels, batch):
    assert_pyramids(rewrite, *pyramids.plain(sizes, channels, batch=batch), 1)


@pytest.mark.parametrize("target", ["cuda", "webgpu", "directml"])
def test_other_targets(rewrite, target):
    assert_pyramids(rewrite, *pyramids.plain(), 1, target=target)


def test_float16(rewrite):
    assert_pyramids(rewrite, *pyramids.plain(dtype=np.float16), 1, atol=0.05)


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ({"centres": "others"}, "share one centre"),
        ({"divisors": np.arange(1.0, 5).reshape(4, 1)}, "share one centre"),
        ({"radius": 1}, "differ in windows"),
        ({"padding": "border"}, "differ in padding"),
    ],
)
def test_what_is_nearly_a_pyramid_says_why(rewrite, last, reason):
    original, feeds = pyramids.plain(last=last)
    model, samplers = rewrite(original, "tensorrt")
    assert all(reason in each.notes[0] and "window" in each.method for each in samplers)
    assert_same(original, model, feeds)


@pytest.mark.parametrize("form", ["static", "dynamic", "simplified", "float16"])
@pytest.mark.parametrize("lookup", pyramids.LOOKUPS)
def test_each_spelling(rewrite, lookup, form):
    model = pyramids.export(lookup, dynamic=form == "dynamic")
    feeds = pyramids.frames(3, 26, 20) if form == "dynamic" else pyramids.frames()
    if form == "simplified":
        model = need("onnxslim").slim(model)
    if form == "float16":
        model = to_float16(model)
    assert_pyramids(rewrite, model, feeds, 2, 0.05 if form == "float16" else 1e-4)


def test_a_first_iteration_that_was_folded_into_constant_nodes(rewrite):
    model = need("onnxslim").slim(pyramids.export(pyramids.raft))
    while model.graph.initializer:
        stored = model.graph.initializer.pop()
        model.graph.node.insert(0, helper.make_node("Constant", [], [stored.name], value=stored))
    assert_pyramids(rewrite, model, pyramids.frames(), 2)


@pytest.mark.slow
@pytest.mark.parametrize("lookup", pyramids.LOOKUPS)
def test_the_dynamo_exporter(rewrite, lookup):
    assert_pyramids(rewrite, pyramids.export(lookup, dynamo=True), pyramids.frames(), 2)
