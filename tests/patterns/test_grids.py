"""The arithmetic that builds a grid is lowered with its sampler, where that is proven."""

import copy
from functools import cache, partial

import numpy as np
import pytest
from onnx import helper

import gsrewrite
from tests.support import all_nodes, assert_gives, idioms, make_model, need, op_types, run
from tests.support.idioms import IDIOMS, answer, export
from tests.support.targets import GATHER_TARGETS, TARGETS

WINDOWS = [name for name in IDIOMS if "lookup" in name]
OPEN_SIZES = ["lookup", "frame warp", "stacked warp", "transformer"]


def drawn(name, batch=5, sizes=(11, 13)):
    batch = {"remap": 1, "feature warp": 2}.get(name, batch)
    return IDIOMS[name].draw(batch, *[7] * ("volume" in name), *sizes)


@cache
def exported(name, **options):
    return export(IDIOMS[name].function, drawn(name), **options)


def assert_lowered_whole(name, model, samplers):
    if name == "remap":  # constant folding leaves no arithmetic on positions
        assert "Floor" not in op_types(model)
    else:
        assert ("window" if name in WINDOWS else " grid") in samplers[-1].method
    assert not op_types(model) & {"GridSample", "AffineGrid", "ScatterND"}
    assert_gives(model, drawn(name), answer(IDIOMS[name].function, drawn(name)))


@pytest.mark.parametrize("dynamo", [False, True], ids=["legacy", "dynamo"])
@pytest.mark.parametrize("name", IDIOMS)
def test_each_idiom(rewrite, name, dynamo):
    original = exported(name, dynamo=dynamo)
    model, samplers = rewrite(original)
    assert_lowered_whole(name, model, samplers)
    assert gsrewrite.verify(original, model, target="onnxruntime").passed


@pytest.mark.parametrize("name", IDIOMS)
def test_after_a_simplifier(rewrite, name):
    assert_lowered_whole(name, *rewrite(need("onnxslim").slim(copy.deepcopy(exported(name)))))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["lookup", "feature warp", "volume warp"])
def test_on_every_target(rewrite, name, target):
    model, _ = rewrite(exported(name), target)
    assert_gives(model, drawn(name), answer(IDIOMS[name].function, drawn(name)))
    assert "ScatterND" not in op_types(model)


@pytest.mark.parametrize("target", ["generic", "onnxruntime"])
@pytest.mark.parametrize("name", OPEN_SIZES)
def test_open_sizes_stay_open(rewrite, name, target):
    original = exported(name, dynamic=(0, 2, 3))
    model, samplers = rewrite(original, target)
    assert_lowered_whole(name, model, samplers)
    other = drawn(name, 3, (14, 6))
    assert_gives(model, other, run(original, other)[0])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"stride": 0.5}, "not whole pixels"),
        ({"stride": 1.001}, "not whole pixels"),
        ({"align_corners": False}, "not whole pixels"),
        ({"stride": 3.0}, "share no pixels"),
        ({"mode": "bicubic"}, "only linear"),
        ({"padding_mode": "reflection"}, "reflection padding"),
    ],
    ids=str,
)
def test_what_is_nearly_a_window_is_right_and_says_why(rewrite, options, reason):
    function, feeds = partial(idioms.lookup, **options), drawn("lookup")
    model, (sampler,) = rewrite(export(function, feeds))
    assert "window" not in sampler.method
    assert reason in sampler.notes[0]
    assert_gives(model, feeds, answer(function, feeds))


def test_steps_that_are_whole_at_the_traced_size_alone(rewrite):
    """The scale is a constant, but the map's size is open."""
    original = exported("tracker lookup", dynamic=(2, 3))
    model, (sampler,) = rewrite(original)
    assert "window" not in sampler.method
    other = drawn("tracker lookup", sizes=(14, 6))
    assert_gives(model, other, run(original, other)[0])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("target", ["generic", "onnxruntime"])
def test_a_grid_that_is_shifted_far(rewrite, padding, target):
    def function(image, flow):
        grid = (flow * 0.3 + 7.25).permute(0, 2, 3, 1)
        return need("torch").nn.functional.grid_sample(image, grid, "bilinear", padding, False)

    feeds = drawn("frame warp")
    model, (sampler,) = rewrite(export(function, feeds), target)
    assert "traced grid" in sampler.method
    assert_gives(model, feeds, answer(function, feeds))


@pytest.mark.parametrize("name", ["frame warp", "feature warp", "stacked warp", "transformer"])
def test_a_float16_grid_is_computed_in_float32(rewrite, name):
    function, feeds = IDIOMS[name].function, drawn(name, 2, (6, 400))
    in_float32 = export(function, feeds)
    (expected,) = run(in_float32, feeds)
    original = idioms.to_float16(in_float32)
    model, samplers = rewrite(original)
    assert "traced grid" in samplers[-1].method
    before, after = (abs(run(x, feeds)[0] - expected).max() for x in (original, model))
    assert after < 1.1 * before + 2e-3


def test_nearest_mode_keeps_its_ties(rewrite):
    function, feeds = partial(idioms.feature_warp, mode="nearest"), drawn("feature warp")
    feeds["other"] = np.round(feeds["other"] * 2) / 2
    model, _ = rewrite(export(function, feeds))
    assert "ScatterND" not in op_types(model)
    assert_gives(model, feeds, answer(function, feeds), atol=0)


def test_an_assignment_to_part_of_a_plane_stays(rewrite):
    def function(image, flow):
        grid = flow.permute(0, 2, 3, 1) * 0.5
        grid[:, 1:, :, 0] = -grid[:, 1:, :, 0]
        return need("torch").nn.functional.grid_sample(image, grid, align_corners=False)

    feeds = drawn("frame warp")
    model, (sampler,) = rewrite(export(function, feeds))
    assert "whole coordinates" in sampler.notes[0]
    assert_gives(model, feeds, answer(function, feeds))


@pytest.mark.parametrize("name", ["lookup", "feature warp", "transformer", "remap"])
def test_a_grid_that_another_node_reads_stays(rewrite, name):
    original, feeds = copy.deepcopy(exported(name)), drawn(name)
    grid = next(node.input[1] for node in all_nodes(original) if node.op_type == "GridSample")
    original.graph.node.append(helper.make_node("Neg", [grid], ["negated"]))
    original.graph.output.append(helper.make_tensor_value_info("negated", 1, [None] * 4))
    for actual, expected in zip(
        run(rewrite(original)[0], feeds), run(original, feeds), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("target", GATHER_TARGETS)
@pytest.mark.parametrize("bend", [0.15, 0.6])
def test_a_constant_grid_grows_within_bounds(rewrite, bend, target):
    node = helper.make_node("GridSample", ["image", "grid"], ["y"], align_corners=1)
    image = drawn("remap", sizes=(120, 160))["image"]
    constants = {"grid": idioms.lens_grid(120, 160, bend)}
    original = make_model([node], {"image": image}, {"y": image}, constants=constants)
    # An index and a weight for each corner, and a mask, where OpenCV needs all of them folded.
    factor = 4.6 if target in ("generic", "opencv") else 2.1
    assert rewrite(original, target)[0].ByteSize() < factor * original.ByteSize()


@pytest.mark.parametrize("name", ["lookup", "feature warp"])
def test_verify_sees_a_fault_in_a_pattern(rewrite, name):
    model, _ = rewrite(exported(name), "generic")
    assert gsrewrite.verify(exported(name), model).passed
    for node in model.graph.node:
        if node.op_type == "Floor":
            node.op_type = "Ceil"
    assert not gsrewrite.verify(exported(name), model).passed
