"""Element types, and sizes at which a float or an int32 stops being exact."""

import math

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import gsrewrite
from tests.support import (
    MODES,
    PADDINGS,
    assert_gives,
    make_model,
    need,
    rewritten,
    run,
    sampler_inputs,
    sampler_model,
)
from tests.support.models import in_turn
from tests.support.oracles import grid_sample
from tests.support.targets import MAIN_TARGETS, TWO_TARGETS


def sampled(x, grid, target, *options, **declared):
    model = rewritten(sampler_model(x, grid, *options, **declared), target)
    (actual,) = run(model, {"x": x, "grid": grid})
    assert actual.dtype == x.dtype
    return actual


@pytest.mark.parametrize("target", TWO_TARGETS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("pixels", "coordinates", "tolerance"),
    [
        (np.float16, np.float16, 2e-3),
        (np.float16, np.float32, 2e-3),
        (np.float32, np.float16, 1e-4),
        (np.float32, np.float64, 1e-5),
        (np.float64, np.float32, 1e-12),
        (np.float64, np.float64, 1e-12),
    ],
)
def test_float_types(pixels, coordinates, tolerance, mode, target):
    x, grid = sampler_inputs()
    x, grid = x.astype(pixels), grid.astype(coordinates)
    expected = grid_sample(x, grid, mode, "zeros", False)
    np.testing.assert_allclose(sampled(x, grid, target, mode), expected, 0, tolerance)


@pytest.mark.parametrize("target", MAIN_TARGETS)
def test_bfloat16(target):
    """NumPy has no such type, so the model casts to it and back."""
    x, grid = (array.view(np.uint32) & 0xFFFF0000 for array in sampler_inputs())
    feeds = {"x": x.view(np.float32), "grid": grid.view(np.float32)}
    expected = grid_sample(*feeds.values(), "linear", "zeros", False)
    nodes = [
        *(
            helper.make_node("Cast", [name], [f"{name}16"], to=TensorProto.BFLOAT16)
            for name in feeds
        ),
        helper.make_node("GridSample", ["x16", "grid16"], ["y16"]),
        helper.make_node("Cast", ["y16"], ["y"], to=TensorProto.FLOAT),
    ]
    model = make_model(nodes, feeds, {"y": (np.float32, expected.shape)}, opset=20)
    assert_gives(rewritten(model, target), feeds, expected, atol=2**-7)


@pytest.mark.parametrize("target", TWO_TARGETS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.int32, np.int64])
def test_integers(dtype, mode, target):
    _, grid = sampler_inputs()
    bounds = np.iinfo(dtype)
    top = bounds.max if mode == "nearest" else min(bounds.max, 2**31)
    x = np.random.default_rng(0).integers(max(bounds.min, -top), top, (2, 3, 5, 7), dtype)
    actual = sampled(x, grid, target, mode, "border")
    if mode == "nearest":  # float64 cannot hold an int64, so ask the reference where to look
        places = grid_sample(np.arange(x.size).reshape(x.shape), grid, mode, "border", False)
        np.testing.assert_array_equal(actual, x.ravel()[places.astype(int)])
    else:
        exact = grid_sample(x, grid, mode, "border", False).clip(bounds.min, bounds.max)
        clear = abs(exact - exact.round()) > 1e-3  # truncation is unstable next to a whole number
        np.testing.assert_array_equal(actual[clear], np.trunc(exact[clear]))
        np.testing.assert_allclose(actual, exact.round(), 0, 1)


@pytest.mark.parametrize("mode", MODES)
def test_a_flat_white_image_stays_white(mode):
    x, grid = np.full((2, 3, 5, 7), 255, np.uint8), sampler_inputs(points=(30, 30))[1]
    assert (sampled(x, grid, "generic", mode, "border") == 255).all()


@pytest.mark.parametrize("target", MAIN_TARGETS)
def test_float16_positions_are_computed_in_float32(target):
    x, grid = (a.astype(np.float16) for a in sampler_inputs((1, 1, 2, 1280), (20, 20), reach=1))
    expected = grid_sample(x, grid, "linear", "zeros", False)
    np.testing.assert_allclose(sampled(x, grid, target), expected, 0, 3e-3)


def to_float16(model):
    """What a careless converter does: every float32 becomes float16."""
    for attribute in (a for node in model.graph.node for a in node.attribute):
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
        elif attribute.t.data_type == TensorProto.FLOAT:
            half = numpy_helper.to_array(attribute.t).clip(-65504, 65504).astype(np.float16)
            attribute.t.CopyFrom(numpy_helper.from_array(half))
    return model


@pytest.mark.parametrize(
    ("width", "target"), in_turn([1280, 2046, 2052, 4096, 70000], MAIN_TARGETS)
)
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", MODES)
def test_a_float16_copy_never_indexes_out_of_range(mode, padding, width, target):
    x, grid = sampler_inputs((1, 1, 2, width), (2, width), reach=1.01)
    grid[0, 0, :7] = np.array([1, -1, 1.01, np.nan, np.inf, -np.inf, 6e4])[:, None]
    model = rewritten(sampler_model(x, grid, mode, padding), target)
    infos = onnx.shape_inference.infer_shapes(model).graph.value_info
    sizes = {i.name: math.prod(d.dim_value for d in i.type.tensor_type.shape.dim) for i in infos}
    reads = [node.input[:] for node in model.graph.node if node.op_type.startswith("Gather")]
    assert reads

    coordinates = [node for node in to_float16(model).graph.node if "/coords/" in node.name]
    feeds = {"grid": grid.astype(np.float16)}
    evaluator = ReferenceEvaluator(make_model(coordinates, feeds, {}, opset=20))
    with np.errstate(all="ignore"):  # unlike ONNX Runtime on a CPU, it really computes in float16
        indices = evaluator.run([index for _, index in reads], feeds)
    for (table, _), index in zip(reads, indices):
        assert 0 <= index.min() <= index.max() < sizes[table]


def test_coordinate_nodes_share_a_name_pattern():
    model = rewritten(sampler_model(*sampler_inputs()), "tensorrt")
    from_pixels = {"x"}
    for node in model.graph.node:
        assert node.name.startswith("sampler/gsrewrite/")
        touches_pixels = not from_pixels.isdisjoint(node.input)
        assert ("/gsrewrite/coords/" in node.name) != touches_pixels
        from_pixels.update(node.output if touches_pixels else ())


def corners_of(shape):
    """A blank image, which costs no memory, whose last pixels are 1 to 4; and a grid on those."""
    x = np.zeros(shape, np.uint8)
    x[-1, -1, -2:, -2:] = [[1, 2], [3, 4]]
    centres = [(2 * np.array([size - 2, size - 1]) + 1) / size - 1 for size in shape[:1:-1]]
    return x, np.stack(np.meshgrid(*centres), -1)[None].repeat(len(x), 0).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "target"),
    [((1, 1, 4099, 4101), target) for target in MAIN_TARGETS]
    + [((3, 3, 1501, 1503), target) for target in MAIN_TARGETS]
    + [((1, 1, 46349, 46351), "generic"), ((3, 3, 15451, 15453), "generic")]
    + [((1, 1, 46349, 46351), "onnxruntime"), ((9, 1, 15451, 15453), "onnxruntime")],
)
@pytest.mark.parametrize("dynamic", [(), (0, 2, 3)], ids=["static", "dynamic"])
def test_more_entries_than_a_float32_or_an_int32_can_count(shape, target, dynamic):
    actual = sampled(*corners_of(shape), target, "nearest", dynamic=dynamic)
    assert actual[-1, -1].tolist() == [[1, 2], [3, 4]]
    assert actual.sum() == 10


@pytest.mark.parametrize(("target", "side"), [("tensorrt", 46349), ("opencv", 4099)])
def test_a_table_that_the_target_cannot_index_is_refused(target, side):
    model = sampler_model(*corners_of((1, 1, side, side)))
    with pytest.raises(gsrewrite.RewriteError, match="entries to index"):
        gsrewrite.rewrite(model, target=target)


@pytest.mark.parametrize("target", ["generic", "openvino"])
@pytest.mark.parametrize("aligned", [False, True])
def test_near_ties_on_a_long_axis_fall_as_in_pytorchs_order(aligned, target):
    """Half of 3839 is not a float16, so these targets store it in two parts."""
    width = 3840 - (not aligned)
    x = np.arange(width, dtype=np.float32).reshape(1, 1, 1, width)
    midway = (np.arange(width - 1) - (width - 2) / 2) * 2 / (width - aligned)
    grid = np.float32(np.stack([midway, 0 * midway], -1)).reshape(1, 1, -1, 2)
    position = (grid[..., 0] + np.float32(1)) * np.float32((width - aligned) / 2)
    expected = np.round(position - np.float32(0 if aligned else 0.5))
    assert (sampled(x, grid, target, "nearest", "zeros", aligned)[0] == expected).all()


@pytest.mark.parametrize(("mode", "width"), [("linear", 1280), ("nearest", 3840)])
def test_positions_survive_openvinos_float16_constants(mode, width, tmp_path):
    ov = need("openvino")
    x, _ = sampler_inputs((1, 1, 6, width))
    feeds = {"x": x, "theta": np.float32([[[0.9, 0.1, 0.013], [-0.1, 0.9, 0.02]]])}
    nodes = [
        helper.make_node("AffineGrid", ["theta", "size"], ["grid"]),
        helper.make_node("GridSample", ["x", "grid"], ["y"], mode=mode, align_corners=1),
    ]
    model = make_model(nodes, feeds, {"y": x}, opset=20, constants={"size": list(x.shape)})
    onnx.save(gsrewrite.rewrite(model, target="openvino"), tmp_path / "m.onnx")
    ov.save_model(ov.convert_model(tmp_path / "m.onnx"), tmp_path / "m.xml")
    saved = ov.Core().compile_model(tmp_path / "m.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert (abs(saved(feeds)[0] - run(model, feeds)[0]) > 5e-3).mean() < 1e-3  # ties may differ
