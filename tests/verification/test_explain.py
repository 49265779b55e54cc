"""Outputs from outside ONNX may differ at a near-tie, and nowhere else."""

import numpy as np
import pytest
from onnx import parser

from gsrewrite.files.read import Source
from gsrewrite.verification import ties
from gsrewrite.verification.compare import Tolerance
from tests.support import run

VALUES = np.random.default_rng(0).uniform(1, 2, 192).astype(np.float32)
TIED = np.where(np.arange(192) < 4, 1.5, VALUES).astype(np.float32)
HEAD = """<ir_version: 9, opset_import: ["": 16, "mmdeploy": 1]>
g (float[192] x, float[192] v) => (float[] y)
<int64[1] k = {192}, float limit = {1.5}, float zero = {0}, float step = {1}> """
MASK = "{ m = Greater(x, limit) y = Where(m, v, zero) }"
SORT = "{ a = Identity(x) s, i = TopK(a, k) y = Gather(v, i) }"
SELECT = "{ m = Greater(x, limit) y = Compress(v, m) }"
QUANTIZE = "{ q = QuantizeLinear(x, step) y = DequantizeLinear(q, step) }"


def explain(model, feeds, expected):
    (actual,) = run(model, feeds)
    ends = {"y": actual}, {"y": np.asarray(expected, np.float32)}
    return ties.explain(Source(model), feeds, *ends, Tolerance().output)


@pytest.mark.parametrize(
    ("graph", "expected", "node"),
    [
        (MASK, np.where(TIED >= 1.5, VALUES, 0), "Greater 'm'"),
        (SORT, VALUES[np.argsort(TIED, kind="stable")[::-1]], "TopK 's'"),
        (SELECT, VALUES[TIED >= 1.5], "Greater 'm'"),
        (QUANTIZE, np.ceil(TIED - 0.5), "QuantizeLinear 'q'"),
    ],
    ids=["mask", "sort", "select", "quantize"],
)
def test_a_tie_excuses_only_the_values_that_it_moves(graph, expected, node):
    model, feeds = parser.parse_model(HEAD + graph), {"x": TIED, "v": VALUES}
    assert explain(model, feeds, expected) == {"y": node}
    assert explain(model, feeds, expected[:9] if graph == SELECT else expected * 1.1) == {}
    assert explain(model, {**feeds, "x": VALUES}, expected) == {}


def test_equal_scores_may_come_in_any_order():
    feeds = {"x": np.zeros(192, np.float32), "v": VALUES}
    assert explain(parser.parse_model(HEAD + SORT), feeds, VALUES[::-1]) == {"y": "TopK 's'"}


@pytest.mark.parametrize(
    "node", ['GridSample<mode = "nearest">', "mmdeploy.grid_sampler<interpolation_mode = 1>"]
)
def test_nearest_mode_at_half_pixels(node):
    model = parser.parse_model(
        '<ir_version: 9, opset_import: ["": 16, "mmdeploy": 1]> '
        f"g (float[1,1,8,8] x, float[1,7,7,2] grid) => (float[] y) {{ y = {node}(x, grid) }}"
    )
    x, line = VALUES[:64].reshape(1, 1, 8, 8), np.arange(1, 8, dtype=np.float32) / 4 - 1
    feeds = {"x": x, "grid": np.stack(np.meshgrid(line, line), -1)[None]}
    actual, bounds = {"y": x[..., :7, 1:]}, Tolerance().output
    assert ties.explain(Source(model), feeds, actual, {"y": x[..., 1:, 1:]}, bounds)
    feeds["grid"] += 0.1
    assert not ties.explain(Source(model), feeds, actual, {"y": x[..., 1:, 1:]}, bounds)


def test_only_outputs_behind_a_random_node_are_random():
    model = parser.parse_model(
        '<ir_version: 9, opset_import: ["": 16]> g (float[2] x) => (float[] y, float[] z) '
        "{ r = RandomNormalLike(x) y = Add(x, r) z = Dropout(x) }"
    )
    assert ties.random_outputs(Source(model)) == {"y"}
