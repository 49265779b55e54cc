"""The gather-free form, and the one through a target's own GridSample, on ONNX Runtime."""

import numpy as np
import onnx
import pytest

import gsrewrite
from tests.support import assert_gives, op_types, sampler_inputs, sampler_model
from tests.support.dialects import cached_case
from tests.support.models import OPTIONS, in_turn
from tests.support.running import assert_matches
from tests.support.targets import NPU_TARGETS

SHAPES = {"4-D": ((2, 3, 5, 7), (4, 6)), "5-D": ((2, 3, 4, 5, 7), (3, 4, 6))}


@pytest.fixture
def rewrite(tmp_path):
    def to_model_and_sampler(model, target, **options):
        onnx.save(model, path := tmp_path / "model.onnx")
        (sampler,) = gsrewrite.rewrite_file(path, path, target=target, **options).samplers
        onnx.checker.check_model(path, full_check=True)
        assert gsrewrite.check(path, target=target).ok or "CPU" in str(sampler.notes)
        return onnx.load(path), sampler

    return to_model_and_sampler


@pytest.mark.parametrize(("options", "target"), in_turn(OPTIONS, NPU_TARGETS), ids=str)
@pytest.mark.parametrize("rank", SHAPES)
def test_the_mode_matrix(rewrite, rank, options, target):
    x, grid = sampler_inputs(*SHAPES[rank], reach=5.5)
    model, _ = rewrite(sampler_model(x, grid, *options, opset=19), target)
    assert not op_types(model) & {"Gather", "Cast"}
    assert_matches(model, x, grid, *options)


@pytest.mark.parametrize("target", NPU_TARGETS)
@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_a_tie_goes_to_the_even_pixel(rewrite, padding, target):
    x = np.arange(1, 9, dtype=np.float32).reshape(1, 1, 1, 8)
    grid = np.float32([[[(k / 4, 0) for k in range(-3, 4)]]])
    model, _ = rewrite(sampler_model(x, grid, "nearest", padding, opset=16), target)
    assert_gives(model, {"x": x, "grid": grid}, np.reshape([1, 3, 3, 5, 5, 7, 7], (1, 1, 1, 7)))


def test_nearest_mode_never_blends_next_to_a_tie(rewrite):
    """A computed grid is often 1e-8 or 6e-17 where it should be 0."""
    x = np.float32([0, 10, 20, 30]).reshape(1, 1, 1, 4)
    grid = np.float32([[[(-near, 0) for near in (0, 6e-17, 1e-12, 1e-8, 2e-8, 1e-6)]]])
    model, _ = rewrite(sampler_model(x, grid, "nearest", opset=16), "npu")
    assert_gives(model, {"x": x, "grid": grid}, np.reshape([20] * 5 + [10], (1, 1, 1, 6)))


@pytest.mark.parametrize(
    ("shape", "points"),
    [((1, 2, 16, 16), (96, 128)), ((40, 1, 1, 9), (1, 9)), ((1, 37, 6, 5), (7, 5))],
    ids=["tiles", "lines", "odd sizes"],
)
def test_rknn_gets_no_integer_and_no_sampler(rewrite, shape, points):
    x, grid = sampler_inputs(shape, points)
    model, sampler = rewrite(sampler_model(x, grid), "rknn")
    assert not op_types(model) & {"GridSample", "Gather", "Cast", "Floor", "Where"}
    assert (model.opset_import[0].version, sampler.notes) == (19, ())
    assert_matches(model, x, grid, "linear", "zeros", False)


def test_the_report_owns_up_to_a_reshape_that_rknn_may_leave_to_the_cpu(rewrite):
    _, sampler = rewrite(sampler_model(*sampler_inputs(*SHAPES["5-D"])), "rknn")
    assert "Reshape on the CPU" in sampler.notes[0]


def test_past_the_bound_of_ramps_the_report_names_what_runs_on_the_cpu(rewrite):
    x, grid = np.zeros((1, 3, 720, 1280), np.float32), np.zeros((1, 720, 1280, 2), np.float32)
    _, sampler = rewrite(sampler_model(x, grid, opset=16), "rknn")
    assert "GridSample on the CPU" in sampler.notes[0]


@pytest.mark.parametrize(
    ("options", "target"), in_turn(OPTIONS[:6], ["tensorrt", "openvino"]), ids=str
)
@pytest.mark.parametrize("dynamic", [(), (0, 2, 3, 4, "points")], ids=["static", "dynamic"])
def test_keep_native_reads_a_volume_through_the_4d_node(rewrite, dynamic, options, target):
    x, grid = sampler_inputs(*SHAPES["5-D"], reach=2.5)
    model = sampler_model(x, grid, *options, opset=19, dynamic=dynamic)
    model, sampler = rewrite(model, target, keep_native=True)
    assert "4-D GridSample" in sampler.method
    assert_matches(model, x, grid, *options)


@pytest.mark.parametrize("target", ["openvino", "webgpu", "qnn", "ncnn"])
@pytest.mark.parametrize(
    "name", ["corr-radius4", "attention-nvidia-constant", "conv-mmcv", "plugin-dcnv3"]
)
def test_plugins_reduce_to_the_native_node(rewrite, name, target):
    case = cached_case(name)
    model, _ = rewrite(case.model(), target, keep_native=True)
    assert "GridSample" in op_types(model)
    assert_gives(model, case.feeds, case.expected)
