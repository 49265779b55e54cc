"""GridSample, rewritten and run on ONNX Runtime, against the float64 reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from tests.support import (
    MODES,
    NEWEST_OPSET,
    build_engine,
    newest_opset_that_runs,
    op_types,
    rewritten,
    run,
    sampler_inputs,
    sampler_model,
)
from tests.support.models import OPTIONS, in_turn
from tests.support.oracles import grid_sample
from tests.support.running import assert_matches
from tests.support.targets import GATHER_TARGETS, MAIN_TARGETS, TWO_TARGETS

SHAPES = {"4d": ((2, 3, 5, 7), (4, 6)), "5d": ((2, 3, 4, 5, 7), (3, 4, 6))}
EVERY_AXIS = (0, 1, 2, 3, 4, "points")


def check_sampler(x, grid, options, target, **declared):
    model = rewritten(sampler_model(x, grid, *options, **declared), target)
    assert_matches(model, x, grid, *options)
    return model


@pytest.mark.parametrize(("options", "target"), in_turn(OPTIONS, MAIN_TARGETS), ids=str)
@pytest.mark.parametrize("rank", SHAPES)
def test_the_mode_matrix(rank, options, target):
    x, grid = sampler_inputs(*SHAPES[rank], reach=2.5)
    static = check_sampler(x, grid, options, target)
    assert not op_types(static) & {"Shape", "Range"}

    dynamic = check_sampler(x, grid, options, target, dynamic=EVERY_AXIS)
    shape, points = SHAPES[rank]
    other = sampler_inputs((3, 2, 1, *shape[:2:-1]), points[::-1], seed=1)
    assert_matches(dynamic, *other, *options)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_shape_mode_opset_and_target(data):
    def sizes(count, low=1):
        return data.draw(st.tuples(*[st.integers(low, 5)] * count))

    rank, target = data.draw(st.integers(1, 3)), data.draw(st.sampled_from(GATHER_TARGETS))
    channels = data.draw(st.sampled_from([1, 2, 3, 32]))
    x, grid = sampler_inputs((*sizes(1), channels, *sizes(rank)), sizes(rank), reach=2)
    dynamic = () if target == "opencv" else data.draw(st.sets(st.sampled_from(EVERY_AXIS)))
    opset = data.draw(st.integers(11, newest_opset_that_runs()))
    check_sampler(
        x, grid, data.draw(st.sampled_from(OPTIONS)), target, opset=opset, dynamic=dynamic
    )


@pytest.mark.parametrize(
    ("opset", "target", "mode", "dynamic"),
    in_turn(range(11, NEWEST_OPSET + 1), MAIN_TARGETS, MODES, [(), EVERY_AXIS, (0,)]),
    ids=str,
)
def test_every_opset(opset, target, mode, dynamic):
    x, grid = sampler_inputs(*SHAPES["5d"])
    model = rewritten(sampler_model(x, grid, mode, opset=opset, dynamic=dynamic), target)
    if opset <= newest_opset_that_runs():
        assert_matches(model, x, grid, mode, "zeros", False)


@pytest.mark.parametrize("opset", [16, 20])
@pytest.mark.parametrize("written", ["linear", "bilinear", "cubic", "bicubic"])
def test_either_spelling_at_any_opset(written, opset):
    x, grid = sampler_inputs()
    model = sampler_model(x, grid, opset=opset)
    del model.graph.node[0].attribute[:]
    model.graph.node[0].attribute.append(helper.make_attribute("mode", written))
    assert_matches(rewritten(model), x, grid, written.removeprefix("bi"), "zeros", False)


def test_four_spatial_axes():
    check_sampler(*sampler_inputs((2, 2, 3, 4, 2, 5), (2, 3, 2, 2)), OPTIONS[0], "generic")


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("target", TWO_TARGETS)
def test_ties_and_edges(options, target):
    x, _ = sampler_inputs((1, 1, 4 + options[2], 8 + options[2]))
    grid = np.stack(np.meshgrid(*[np.arange(-48, 49, dtype=np.float32) / 16] * 2), -1)[None]
    check_sampler(x, grid, options, target)


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize(
    ("dynamic", "channels", "target"),
    in_turn([(), (0,), EVERY_AXIS] * 2, (3, 1, 32), MAIN_TARGETS),
    ids=str,
)
def test_an_empty_batch(dynamic, channels, target, opset):
    x, grid = sampler_inputs((0, channels, 5, 7))
    check_sampler(x, grid, OPTIONS[0], target, opset=opset, dynamic=dynamic)


@pytest.mark.parametrize("target", MAIN_TARGETS)
@pytest.mark.parametrize("dynamic", [(), ("points",), EVERY_AXIS], ids=str)
def test_no_points(dynamic, target):
    check_sampler(*sampler_inputs(points=(0, 6)), OPTIONS[0], target, dynamic=dynamic)


@pytest.mark.parametrize(("options", "target"), in_turn(OPTIONS, MAIN_TARGETS), ids=str)
def test_a_wild_coordinate_disturbs_no_other_point(options, target):
    x, grid = sampler_inputs(points=(7, 6))
    wild = [np.nan, np.inf, -np.inf, 1e30, -1e30, 3e38]
    grid[0, 0, :, 0] = grid[1, 0, :, 1] = wild
    model = rewritten(sampler_model(x, grid, *options), target)
    (actual,) = run(model, {"x": x, "grid": grid})
    np.testing.assert_allclose(actual[:, :, 1:], grid_sample(x, grid[:, 1:], *options), 0, 1e-4)
    assert np.isfinite(actual).all()
    assert options[1] != "zeros" or not actual[:, :, 0].any()


@pytest.mark.parametrize("target", MAIN_TARGETS)
@pytest.mark.parametrize("channels", [1, 3, 32])
@pytest.mark.parametrize("mode", MODES)
def test_pixels_that_are_not_finite_reach_only_the_points_that_read_them(mode, channels, target):
    x, grid = sampler_inputs((2, channels, 9, 11), (20, 20), reach=2)
    x[:, :, 0], x[:, :, :, -1] = np.nan, np.inf
    (actual,) = run(rewritten(sampler_model(x, grid, mode), target), {"x": x, "grid": grid})
    expected = grid_sample(x, grid, mode, "zeros", False)
    finite = np.isfinite(expected)
    assert 0.3 < finite.mean() < 1
    np.testing.assert_allclose(actual[finite], expected[finite], 0, 1e-4)
    assert not np.isfinite(actual[~finite]).any()


@pytest.mark.parametrize("dynamic", [(), (0, 2, 3, 4, "points")], ids=["static", "dynamic"])
@pytest.mark.parametrize("mode", MODES[:2])
def test_tensorrt_builds_a_volume_only_after_the_rewrite(mode, dynamic):
    x, grid = sampler_inputs(*SHAPES["5d"])
    model = sampler_model(x, grid, mode, dynamic=dynamic)
    shapes = dynamic and {
        "x": ((1, 3, 1, 1, 1), x.shape, (4, 3, 16, 16, 16)),
        "grid": ((1, 1, 1, 1, 3), grid.shape, (4, 16, 16, 16, 3)),
    }
    assert not build_engine(model, shapes)
    assert build_engine(rewritten(model, "tensorrt"), shapes)
