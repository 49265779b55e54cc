"""Coordinate nodes survive a quantizer that is told of them, and `check` sees when they did not."""

import numpy as np
import onnx
import pytest
from onnx import helper

import gsrewrite
from tests.support import make_model, need, run, sampler_inputs, sampler_model
from tests.support.oracles import grid_sample

X, GRID = sampler_inputs((1, 3, 40, 600), (20, 30), reach=1)
FEEDS = {"x": X.clip(-1, 1), "grid": GRID}


def error(model):
    return np.abs(
        run(model, FEEDS)[0] - grid_sample(*FEEDS.values(), "linear", "zeros", False)
    ).max()


def quantized(model, folder, **options):
    quantization = need("onnxruntime.quantization")

    class Reader(quantization.CalibrationDataReader):
        def __init__(self):
            self.left = [FEEDS]

        def get_next(self):
            return self.left.pop() if self.left else None

    onnx.save(model, path := folder / "model.onnx")
    quantization.quantize_static(path, folder / "int8.onnx", Reader(), **options)
    return onnx.load(folder / "int8.onnx")


@pytest.mark.parametrize("target", ["generic", "tensorrt", "onnxruntime"])
def test_quantizing_after_the_rewrite(target, tmp_path):
    model = gsrewrite.rewrite(sampler_model(X, GRID, opset=17), target=target)
    spared = quantized(model, tmp_path, nodes_to_exclude=gsrewrite.sensitive_nodes(model))
    assert error(spared) < 0.05
    assert gsrewrite.check(spared, target=target).ok

    report = gsrewrite.check(quantized(model, tmp_path), target=target)
    assert not report.ok
    assert "were quantized" in report.notes[-1]


def test_converting_to_float16_after_the_rewrite():
    convert = need("onnxruntime.transformers.float16").convert_float_to_float16

    def halved(spare):
        model = gsrewrite.rewrite(sampler_model(X, GRID, opset=17), target="tensorrt")
        names = gsrewrite.sensitive_nodes(model) if spare else None
        return convert(model, keep_io_types=False, node_block_list=names)

    # This converter leaves a pair of Casts between any two nodes that it spares.
    assert "Casts between" in gsrewrite.check(halved(spare=True)).notes[-1]
    assert "float16" in gsrewrite.check(halved(spare=False)).notes[-1]


def test_the_users_own_grid_arithmetic_is_sensitive_too():
    nodes = [
        helper.make_node("Tanh", ["grid"], ["flow"], "network"),
        helper.make_node("Mul", ["flow", "scale"], ["scaled"], "scaling"),
        helper.make_node("Relu", ["x"], ["features"], "activation"),
        helper.make_node("GridSample", ["features", "scaled"], ["y"], "sampler"),
    ]
    outputs = {"y": (np.float32, (1, 3, 20, 30))}
    model = make_model(nodes, FEEDS, outputs, constants={"scale": np.float32(0.5)})
    assert gsrewrite.sensitive_nodes(model) == ["scaling", "sampler"]
