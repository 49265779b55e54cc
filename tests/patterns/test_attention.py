"""Exported deformable attention is fused when, and only when, the whole pattern is proven."""

from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import gsrewrite
from tests.support import assert_gives, build_engine, make_model, need, run
from tests.support.attention import attention_inputs, attention_module, export_attention
from tests.support.idioms import answer, export
from tests.support.targets import FUSING_TARGETS

LEVELS = [(4, 6), (6, 4), (2, 3)]


@pytest.fixture
def fuse(rewrite):
    def to_model_and_actions(model, target="onnxruntime"):
        result, samplers = rewrite(model, target)
        return result, {sampler.action for sampler in samplers}

    return to_model_and_actions


def inputs(queries=5, batch=2, depth=32):
    return attention_inputs(LEVELS, queries, batch=batch, heads=3, depth=depth)


@cache
def exported_block(dynamo=False, dynamic=False, **sizes):
    return export_attention(LEVELS, inputs(**sizes), dynamo=dynamo, dynamic=dynamic)


def assert_gives_pytorchs_output(model, feeds):
    expected = attention_module(LEVELS)(*map(need("torch").from_numpy, feeds.values()))
    assert_gives(model, feeds, expected.numpy())


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("dynamo", [False, True], ids=["legacy", "dynamo"])
@pytest.mark.slow
def test_transformers_own_module(fuse, dynamo, dynamic):
    for target in FUSING_TARGETS:
        model, actions = fuse(exported_block(dynamo, dynamic), target)
        assert actions == {"fused"}
        left = {node.op_type for node in model.graph.node if "/gsrewrite/" not in node.name}
        assert not left & {"GridSample", "ReduceSum"}
        for feeds in [inputs(), *([inputs(7, 3), inputs(1, 1)] if dynamic else [])]:
            assert_gives_pytorchs_output(model, feeds)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_long_block_is_tiled(fuse, batch):
    model, actions = fuse(exported_block(queries=401, batch=batch))
    assert actions == {"fused"}
    assert sum(node.op_type == "MatMul" for node in model.graph.node) > 1
    assert_gives_pytorchs_output(model, inputs(401, batch))


@pytest.mark.parametrize(("target", "depth"), [("onnxruntime", 4), ("opencv", 32)])
def test_no_fusion_where_it_does_not_pay(fuse, target, depth):
    model, actions = fuse(exported_block(depth=depth), target)
    assert actions == {"replaced"}
    assert_gives_pytorchs_output(model, inputs(depth=depth))


def test_tensorrt_builds_a_fused_block(fuse):
    assert build_engine(fuse(exported_block(), "tensorrt")[0])


def block(change=None):
    """The pattern at sizes that are all equal where they can be, so that a mix-up still runs."""
    size, rng = 24, np.random.default_rng(0)
    shapes = {"value": (2, 2 * size, 2, size), "weights": (4, 1, 2, 4)}
    shapes |= {"grid0": (4, 2, 2, 2), "grid1": (4, 2, 2, 2)}
    feeds = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    constants = {
        "sizes": [size, size],
        "flat": [2, size, -1],
        "image": [4, size, 4, 6],
        "last": [-1],
    }
    make = helper.make_node
    nodes = [make("Split", ["value", "sizes"], ["cut0", "cut1"], axis=1)]
    for i in "01":
        nodes += [
            make("Reshape", [f"cut{i}", "flat"], [f"flat{i}"]),
            make("Transpose", [f"flat{i}"], [f"turned{i}"], perm=[0, 2, 1]),
            make("Reshape", [f"turned{i}", "image"], [f"image{i}"]),
            make("GridSample", [f"image{i}", f"grid{i}"], [f"samples{i}"]),
        ]
    nodes += [
        make("Concat", ["samples0", "samples1"], ["stack"], axis=-1),
        make("Mul", ["stack", "weights"], ["weighted"]),
        make("ReduceSum", ["weighted", "last"], ["y"], keepdims=0),
    ]
    outputs = {"y": (np.float32, [None] * 3)}
    model = make_model(
        nodes, feeds, outputs, constants={k: np.int64(v) for k, v in constants.items()}
    )
    if change:
        change(model)
    return model, feeds


def writer(model, name):
    return next(node for node in model.graph.node if name in node.output)


def attribute(name, **values):
    def change(model):
        node = writer(model, name)
        del node.attribute[:]
        node.attribute.extend(helper.make_attribute(*item) for item in values.items())

    return change


def constant(name, value):
    def change(model):
        tensor = next(each for each in model.graph.initializer if each.name == name)
        tensor.CopyFrom(numpy_helper.from_array(np.int64(value), name))

    return change


def reads(name, *sources):
    def change(model):
        writer(model, name).input[:] = sources

    return change


def operator(name, op_type):
    return lambda model: setattr(writer(model, name), "op_type", op_type)


def also_output(name, rank):
    info = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * rank)
    return lambda model: model.graph.output.append(info)


def overridable(name):
    info = helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [1])
    return lambda model: model.graph.input.append(info)


NEAR_MISSES = {
    "nearest": attribute("samples1", mode="nearest"),
    "border": attribute("samples0", padding_mode="border"),
    "aligned": attribute("samples1", align_corners=1),
    "not transposed": attribute("turned1", perm=[0, 1, 2]),
    "batch and channels swapped": attribute("turned0", perm=[2, 0, 1]),
    "rows torn": constant("flat", [2, -1, 24]),
    "summed over queries": constant("last", [2]),
    "sum's axis is an input": overridable("last"),
    "levels in another order": reads("stack", "samples1", "samples0"),
    "a level read twice": reads("flat1", "cut0", "flat"),
    "weights added": operator("weighted", "Add"),
    "squared": reads("weighted", "stack", "stack"),
    "samples read elsewhere": also_output("samples0", 4),
    "an image read elsewhere": also_output("image1", 4),
    "the product read elsewhere": also_output("weighted", 4),
}


@pytest.mark.parametrize("name", ["the pattern", "factors swapped", *NEAR_MISSES])
def test_near_misses_are_lowered_node_by_node(fuse, name):
    changes = NEAR_MISSES | {"factors swapped": reads("weighted", "weights", "stack")}
    original, feeds = block(changes.get(name))
    model, actions = fuse(original)
    assert actions == {"replaced" if name in NEAR_MISSES else "fused"}
    for actual, expected in zip(run(model, feeds), run(original, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, 0, 1e-4)


def test_only_nodes_that_the_fusion_made_dead_are_removed(fuse):
    original, _ = block()
    unused = helper.make_node("Transpose", ["value"], ["unused"], "dead before")
    original.graph.node.append(unused)
    model, actions = fuse(original)
    assert actions == {"fused"}
    assert [node for node in model.graph.node if "/gsrewrite/" not in node.name] == [unused]


def open_batch(memory, grids):
    """D-FINE: Shape nodes outside the block read the value's first slice."""
    torch = need("torch")
    parts = memory.reshape(memory.shape[0], 36, 2, 32).permute(0, 2, 3, 1).split([30, 6], -1)
    batch, heads, depth, _ = parts[0].shape
    grids = grids.reshape(batch * heads, 5, 4, 3)
    levels = zip(parts, grids[..., :2].split(2, 2), [(5, 6), (2, 3)])
    samples = [
        torch.nn.functional.grid_sample(
            x.reshape(batch * heads, depth, *size), at, align_corners=False
        )
        for x, at, size in levels
    ]
    weights = grids[..., 2].reshape(batch * heads, 1, 5, 4)
    return (torch.cat(samples, -1) * weights).sum(-1).reshape(batch, heads * depth, 5)


def heads_later(memory, grids):
    """RF-DETR: one level, whose value is transposed before it is cut into heads."""
    torch, grids = need("torch"), grids.reshape(6, 5, 4, 3)
    (value,) = memory.transpose(1, 2).reshape(3, 2, 32, 36).split([36], 3)
    samples = torch.nn.functional.grid_sample(
        value.reshape(6, 32, 4, 9), grids[..., :2], align_corners=False
    )
    return (torch.stack([samples], -2).flatten(-2) * grids[..., 2].reshape(6, 1, 5, 4)).sum(-1)


@pytest.mark.parametrize(("spelling", "dynamic"), [(open_batch, (0,)), (heads_later, ())])
def test_other_spellings(fuse, spelling, dynamic):
    rng = np.random.default_rng(0)
    shapes = {"image": (3, 36, 64), "other": (3, 120)}
    feeds = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    model, actions = fuse(export(spelling, feeds, dynamic=dynamic), "tensorrt")
    assert actions == {"fused"}
    assert_gives(model, feeds, answer(spelling, feeds))


def test_a_cost_volume_is_not_taken_for_attention(rewrite):
    def function(image, grid):
        return (
            need("torch").nn.functional.grid_sample(image, grid, align_corners=True) * image
        ).sum(1)

    feeds = {"image": np.ones((1, 3, 4, 5), np.float32), "other": np.ones((1, 4, 5, 2), np.float32)}
    assert not rewrite(export(function, feeds))[1][0].notes


def test_a_product_channel_by_channel_is_not_taken_for_attention(rewrite):
    _, samplers = rewrite(block(NEAR_MISSES["squared"])[0])
    assert not any(each.notes for each in samplers)


def test_a_block_that_is_not_fused_says_why(rewrite):
    _, samplers = rewrite(exported_block(depth=4))
    assert all("not fused" in s.notes[0] and "head size is 4" in s.notes[0] for s in samplers)


@pytest.mark.parametrize(("target", "warns"), [("tensorrt@10.13", True), ("tensorrt@10.3", False)])
def test_check_warns_of_a_sampler_that_tensorrt_may_miscompile(target, warns):
    report = gsrewrite.check(exported_block(), target=target)
    assert {any("inside deformable attention" in n for n in s.notes) for s in report.samplers} == {
        warns
    }
