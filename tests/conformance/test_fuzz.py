"""A share of the random graphs. `python -m tests.conformance.fuzz` runs any number of them."""

from dataclasses import replace

import numpy as np
import pytest

import gsrewrite
from tests.conformance.bench import Bench
from tests.conformance.fuzz import graphs, oracles
from tests.conformance.runtimes import RUNTIMES
from tests.support import MODES, PADDINGS, need, run, sampler_model


def slow(name, seeds):
    return pytest.param(name, seeds, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "seeds"),
    [
        ("onnxruntime", range(12)),
        slow("onnxruntime", range(12, 200)),
        slow("openvino", range(200, 250)),
        slow("opencv", range(300, 400)),
        slow("tract", range(400, 450)),
        slow("tensorrt", range(500, 508)),
    ],
    ids=str,
)
def test_a_random_graph_is_right_or_refused(name, seeds):
    need(RUNTIMES[name].module)
    findings = list(graphs.findings(Bench(name), seeds))
    assert [str(finding) for finding in findings if finding.failed] == []
    assert sum(finding.result.passed for finding in findings) >= 0.8 * len(findings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "seeds"),
    [
        ("rknn", (1, 11, 13, 26)),
        ("ncnn", (18, 22, 31, 45, 46)),
        ("mnn", (8096, 8122, 8470)),
        ("tflite", (8041, 8052, 8056, 8122, 8207, 8286, 8360)),
    ],
    ids=str,
)
def test_graphs_that_meet_a_converters_faults_are_right(name, seeds):
    """They have axes of size 1 or of equal sizes, constant grids, and integer Wheres."""
    findings = graphs.findings(Bench(name), seeds, [RUNTIMES[name].target])
    assert [str(finding) for finding in findings if not finding.result.passed] == []


def test_a_wrong_rewrite_is_found():
    need("onnxruntime")
    bench = Bench("onnxruntime")
    for seed in range(4):
        case = graphs.draw(seed, bench.runtime)[0].case()
        model = gsrewrite.rewrite(case.model)
        assert bench.judge(replace(case, model=model)).passed
        for node in model.graph.node:
            if node.op_type == "Floor":
                node.op_type = "Abs"
        assert not bench.judge(replace(case, model=model)).passed


def test_the_nodes_around_the_samplers_run_alone():
    """Otherwise their failure would excuse that of any rewrite."""
    need("onnxruntime")
    bench = Bench("onnxruntime")
    controls = [graphs.draw(seed, bench.runtime)[0].without_samplers() for seed in range(60)]
    verdicts = [bench.judge(control).verdict for control in controls if control]
    assert len(verdicts) > 15
    assert not {"rejected", "crashed"} & set(verdicts)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", MODES)
def test_the_oracle_agrees_with_onnx_runtime(mode, padding):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2, 3, 5, 7)).astype(np.float32)
    grid = rng.uniform(-2, 2, (2, 4, 6, 2)).astype(np.float32)
    (expected,) = run(sampler_model(x, grid, mode, padding, opset=16), {"x": x, "grid": grid})
    np.testing.assert_allclose(oracles.grid_sample(x, grid, mode, padding), expected, atol=1e-4)
