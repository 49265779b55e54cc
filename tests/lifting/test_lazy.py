"""Evaluation at chosen elements gives what ONNX Runtime gives for the whole tensor."""

import numpy as np
import pytest
from onnx import numpy_helper

from gsrewrite.lifting.lazy import FAILURES, Lazy, evaluator
from gsrewrite.passes.find import survey
from tests.support import run
from tests.support.by_hand import FLOAT, INT, Graph

X = np.random.default_rng(0).uniform(-9, 9, (2, 3, 4)).astype(np.float32)
CASES = {
    "slice backwards": lambda x: x.to("Slice", [-1, 1], [-9, 9], [2, 1], [-2, 1]),
    "pad with a value": lambda x: x.to("Pad", [0, 1, 0, 1, 0, 2], 0.5),
    "pad by reflection": lambda x: x.to("Pad", [0, 1, 2, 0, 2, 1], mode="reflect"),
    "pad with the edge": lambda x: x.to("Pad", [0, 0, 2, 0, 1, 0], mode="edge"),
    "tile": lambda x: x.to("Tile", [1, 2, 3]),
    "concat": lambda x: x.to("Concat", x.to("Slice", [0], [1], [1]) * 2, x, axis=-2),
    "flatten": lambda x: x.to("Transpose").to("Flatten", axis=2),
    "reshape": lambda x: x.to("Reshape", [0, -1, 1]).to("Squeeze", [-1]).to("Unsqueeze", [0, 3]),
    "expand": lambda x: x.to("Gather", [1], axis=1).to("Expand", [2, 1, 5, 1]),
    "gather": lambda x: x.to("Gather", [[-1, 0], [2, 1]], axis=1),
    "gather elements": lambda x: x.to("GatherElements", x.cast(INT).to("Mod", 3), axis=1),
    "gather nd": lambda x: x.to("GatherND", [[[2], [0]], [[-1], [1]]], batch_dims=1),
    "sum": lambda x: x.to("ReduceSum", [0, -1], keepdims=0),
    "integer division": lambda x: (x.cast(INT) / -4).cast(FLOAT),
    "narrow cast": lambda x: x.cast(10).cast(FLOAT),
    "matmul": lambda x: x.to("MatMul", x.to("Gather", 1).to("Transpose") / 9),
    "clip": lambda x: x.to("Clip", -2.0, 3.0),
    "range": lambda x: x + x.graph.op("Range", 1.0, 8.0, 2.0),
}


def evaluate(model):
    (scope,) = survey(model, numpy_helper.to_array).inferred.scopes
    result = evaluator(scope, {"x": Lazy(X.shape, X.astype(float).reshape(-1).__getitem__)}, int)
    return np.reshape(result("y").tolist(), result("y").shape)


def model_of(function):
    g = Graph({"x": X})
    model = g.model(function(g.input("x")), 0)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_onnx_runtime(name):
    model = model_of(CASES[name])
    (expected,), actual = run(model, {"x": X}), evaluate(model)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_an_index_out_of_range_gives_nan():
    result = evaluate(model_of(lambda x: x.to("Gather", [1, 2])))
    assert np.isnan(result).all(axis=(1, 2)).tolist() == [False, True]


@pytest.mark.parametrize(
    "function",
    [lambda x: x.to("Reshape", [5, -1]), lambda x: x + [1.0, 2.0], lambda x: x.to("Sin")],  # noqa: RUF005
)
def test_what_cannot_run_fails(function):
    with pytest.raises(FAILURES):
        evaluate(model_of(function))
