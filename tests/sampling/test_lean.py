"""What a replacement costs to load, and what it does at sizes that it was not made for."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper

import gsrewrite
from tests.support import (
    PADDINGS,
    assert_gives,
    make_model,
    op_types,
    run,
    sampler_inputs,
    sampler_model,
)
from tests.support.models import in_turn
from tests.support.oracles import grid_sample
from tests.support.running import assert_matches
from tests.support.targets import GATHER_TARGETS, WIDER_TARGETS


def counted(model):
    return Counter(node.op_type for node in model.graph.node if node.op_type != "Constant")


BUDGETED = [
    *("cuda", "generic", "ncnn", "onnxruntime", "opencv", "openvino", "qnn", "rknn"),
    *("tensorrt", "tensorrt-rtx", "tflite", "webgpu"),
]
FOR_THE_BROWSER = {"generic": 1, "webgpu": 3}  # the nodes that its workarounds add


@pytest.mark.parametrize("target", BUDGETED)
@pytest.mark.parametrize(("sizes", "most"), [((14, 18), 55), ((6, 14, 18), 65)], ids=["4-D", "5-D"])
def test_linear_mode_keeps_to_its_budget_of_nodes(sizes, most, target):
    most += FOR_THE_BROWSER.get(target, 0)
    for channels in (3, 32):
        for padding in PADDINGS:
            x, grid = sampler_inputs((2, channels, *sizes), [size - 1 for size in sizes])
            model = sampler_model(x[..., :10], grid[..., :6, :], padding=padding, opset=19)
            assert counted(gsrewrite.rewrite(model, target=target)).total() <= most


@pytest.mark.parametrize("channels", [3, 32])
@pytest.mark.parametrize(("padding", "mode"), in_turn(PADDINGS, ["linear", "cubic", "nearest"]))
def test_generic_splits_no_integers_since_the_browser_gets_that_wrong(padding, mode, channels):
    model = sampler_model(*sampler_inputs((2, channels, 14, 18), (13, 17)), mode, padding)
    graph = onnx.shape_inference.infer_shapes(gsrewrite.rewrite(model)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    split = {types[node.output[0]] for node in graph.node if node.op_type == "Split"}
    assert split <= {onnx.TensorProto.FLOAT}


@pytest.mark.parametrize(("padding", "mode"), in_turn(PADDINGS, ["linear", "cubic", "nearest"]))
def test_each_where_for_the_browser_has_a_scalar(padding, mode):
    """Any other can share its shader with a Where of the same page that does not broadcast."""
    model = sampler_model(*sampler_inputs((3, 1, 8, 9), (11, 7)), mode, padding)
    nodes = gsrewrite.rewrite(model, target="webgpu").graph.node
    scalars = {n.output[0] for n in nodes if n.op_type == "Constant" and not n.attribute[0].t.dims}
    branches = [node.input[1:] for node in nodes if node.op_type == "Where"]
    assert branches and all(map(scalars.intersection, branches))


@pytest.mark.parametrize("target", ["generic", "onnxruntime", "tensorrt"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_one_gather_reads_all_corners_of_few_channels(mode, target):
    counts = counted(gsrewrite.rewrite(sampler_model(*sampler_inputs(), mode), target=target))
    assert counts["Gather"] + counts["GatherElements"] == 1


@pytest.mark.parametrize(("padding", "mode"), in_turn(PADDINGS, ["linear", "cubic"]))
def test_many_small_images_are_read_one_at_a_time(padding, mode):
    x, grid = sampler_inputs((900, 1, 46, 62), (2, 3))
    model = gsrewrite.rewrite(sampler_model(x, grid, mode, padding))
    assert counted(model)["Transpose"] == 3
    assert_gives(model, {"x": x, "grid": grid}, grid_sample(x, grid, mode, padding, False))


def warps(count, shape=(1, 3, 720, 1280)):
    names = [f"{index}" for index in range(count)]
    nodes = [helper.make_node("GridSample", ["x", f"grid{name}"], [f"y{name}"]) for name in names]
    inputs = {"x": (np.float32, shape)} | {
        f"grid{name}": (np.float32, (1, *shape[2:], 2)) for name in names
    }
    return make_model(nodes, inputs, {f"y{name}": (np.float32, shape) for name in names})


@pytest.mark.parametrize("target", WIDER_TARGETS)
def test_tiles_keep_a_large_warp_to_a_few_hundred_nodes(target):
    assert counted(gsrewrite.rewrite(warps(1), target=target)).total() < 500


def test_no_two_gathers_of_generic_read_tables_of_one_shape():
    """RKNN would take them for one Gather, whatever their indices."""
    graph = onnx.shape_inference.infer_shapes(gsrewrite.rewrite(warps(2))).graph
    types = {info.name: info.type.SerializeToString() for info in graph.value_info}
    tables = [types[node.input[0]] for node in graph.node if node.op_type == "Gather"]
    assert len(set(tables)) == len(tables) > 3


OPEN_AXES = [(0,), (0, "points"), (0, 1, 2, 3, "points")]


@pytest.mark.parametrize(
    ("dynamic", "opset", "target", "channels"),
    in_turn(OPEN_AXES * 8, (11, 13, 14, 20), WIDER_TARGETS, (3, 32)),
    ids=str,
)
def test_an_empty_batch_and_no_points(channels, dynamic, opset, target):
    x, grid = sampler_inputs((2, channels, 5, 7))
    model = gsrewrite.rewrite(sampler_model(x, grid, opset=opset, dynamic=dynamic), target=target)
    assert_gives(model, {"x": x[:0], "grid": grid[:0]}, np.zeros((0, channels, 4, 6)))
    if "points" in dynamic:
        assert_gives(model, {"x": x, "grid": grid[:, :0]}, np.zeros((2, channels, 0, 6)))
    assert_matches(model, x, grid, "linear", "zeros", False)


@pytest.mark.parametrize("target", WIDER_TARGETS)
@pytest.mark.parametrize("dynamic", [(), (0,)], ids=["static", "open batch"])
@pytest.mark.parametrize("name", ["x", "grid"])
def test_a_size_that_was_baked_in_fails_loudly_at_another(name, dynamic, target):
    """Someone opens an input's axes after the rewrite."""
    x, grid = sampler_inputs((1, 3, 5, 7))
    model = gsrewrite.rewrite(sampler_model(x, grid, dynamic=dynamic), target=target)
    for info in (*model.graph.input, *model.graph.output):
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_param = f"{info.name}{axis}"
    feeds = {"x": x, "grid": grid}
    with pytest.raises(Exception, match="Reshape"):
        run(model, feeds | {name: feeds[name].repeat(2, axis=2)})


@pytest.mark.parametrize("target", GATHER_TARGETS)
def test_a_flat_image_of_large_integers_stays_flat(target):
    x, grid = np.full((1, 2, 5, 7), 4_000_000, np.int32), sampler_inputs((1, 2, 5, 7), (30, 30))[1]
    model = gsrewrite.rewrite(sampler_model(x, grid, padding="border"), target=target)
    assert_gives(model, {"x": x, "grid": grid}, np.full((1, 2, 30, 30), 4_000_000), np.int32, 0)


def test_webgpu_has_no_node_that_the_browser_leaves_to_the_cpu():
    model = gsrewrite.rewrite(
        sampler_model(*sampler_inputs(), "cubic", "reflection"), target="webgpu"
    )
    assert not op_types(model) & {"Min", "Max", "Round"}
