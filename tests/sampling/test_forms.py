"""Each way of gathering is chosen at its shapes, and agrees with the reference."""

import onnx
import pytest

import gsrewrite
from tests.support import sampler_inputs, sampler_model
from tests.support.models import OPTIONS
from tests.support.running import assert_matches

# Shapes at which each way of gathering is chosen: (target, X, points, words of the method).
FORMS = {
    "flat": ("generic", (2, 3, 5, 7), (4, 6), "flat Gather"),
    "flat, one image": ("generic", (1, 3, 5, 7), (4, 6), "flat Gather"),
    "rows": ("tensorrt", (2, 16, 5, 7), (4, 6), "row Gather"),
    "planes": ("onnxruntime", (2, 3, 30, 31), (2, 3), "GatherElements"),
    "planes, tiled": ("onnxruntime", (2, 3, 9, 8), (331, 301), "tiles"),
    "short runs, tiled": ("onnxruntime", (2503, 1, 3, 4), (9, 9), "tiles"),
    "narrow rows, tiled": ("onnxruntime", (2, 32, 9, 8), (131, 97), "tiles"),
    "wide rows": ("onnxruntime", (2, 96, 5, 7), (4, 6), "row Gather"),
    "flat, tiled": ("openvino", (2, 3, 9, 8), (331, 301), "tiles"),
    "volume, tiled": ("onnxruntime", (1, 2, 4, 5, 6), (53, 51, 49), "tiles"),
}


@pytest.mark.parametrize(("opset", "dynamic"), [(20, ()), (20, (0,)), (11, (0,))], ids=str)
@pytest.mark.parametrize("options", [OPTIONS[i] for i in (0, 3, 6, 12)], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_every_form(form, options, opset, dynamic, tmp_path):
    target, shape, points, words = FORMS[form]
    if dynamic:  # tiles are cut as for one image
        words = words.replace("tiles", "Gather")
    x, grid = sampler_inputs(shape, points)
    path = tmp_path / "model.onnx"
    onnx.save(sampler_model(x, grid, *options, opset=opset, dynamic=dynamic), path)
    (sampler,) = gsrewrite.rewrite_file(path, path, target=target).samplers
    assert words in sampler.method
    assert_matches(path, x, grid, *options)
    for batch in (0, 1) if dynamic else ():
        assert_matches(path, x[:batch], grid[:batch], *options)
