"""The lookups on all levels of a pyramid become one, for the targets that ask for it."""

import itertools

import numpy as np
import pytest
from onnx import compose, helper, numpy_helper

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


@pytest.mark.parametrize("order", ["aAbBcC", "ABCabc", "*ab**ABC*c"])
@pytest.mark.parametrize("batch", [2, "n"])
def test_a_concat_of_two_pyramids_and_other_tensors(rewrite, order, batch):
    """IGEV takes turns between two, which differ in their channels."""
    model, feeds = pyramids.plain((1, 16), 1, batch=batch)
    second, second_feeds = pyramids.plain((1, 12), 3, batch=batch)
    second = compose.add_prefix(second, "second_")
    concat = model.graph.node.pop()
    parts = dict(zip("abcABC*", [*concat.input, *second.graph.node.pop().input, "others"]))
    concat.input[:] = map(parts.get, order)
    model.graph.node.extend([*second.graph.node, concat])
    model.graph.input.extend(second.graph.input)
    model.graph.initializer.extend(second.graph.initializer)
    feeds |= {f"second_{name}": x for name, x in second_feeds.items()}
    assert_pyramids(rewrite, model, feeds, 2)


def test_centres_that_are_partly_folded_into_a_table_for_each_level(rewrite):
    model, feeds = pyramids.plain()
    columns = np.arange(24, dtype=np.float32).reshape(24, 1, 1, 1)
    for level, node in enumerate([x for x in model.graph.node if x.op_type == "Reshape"][::2]):
        table = numpy_helper.from_array(columns / 2**level + level, f"columns{level}")
        model.graph.initializer.append(table)
        add = helper.make_node("Add", [f"scaled{level}", table.name], node.output)
        node.output[0] = add.input[0]
        model.graph.node.insert(list(model.graph.node).index(node) + 1, add)
    assert_pyramids(rewrite, model, feeds, 1)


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


@pytest.mark.slow
def test_the_dynamo_exporter_with_dynamic_shapes(rewrite):
    model = pyramids.export(pyramids.raft, dynamo=True, dynamic=True)
    assert_pyramids(rewrite, model, pyramids.frames(3, 26, 20), 2)
