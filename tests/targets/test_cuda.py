"""The real CUDA provider places every node of a replacement on the GPU. Nothing is computed."""

import numpy as np
import pytest

import gsrewrite
from tests.conformance import suite
from tests.conformance.trials import attempt
from tests.support import MODES, sampler_inputs, sampler_model

pytestmark = pytest.mark.slow
# Before 1.24 it has no Cast or Reshape from opset 21 on, and no model can do without them.
VERSIONS = [("cuda@1.23", n) for n in range(11, 21)] + [("cuda", n) for n in range(11, 24)]


def on_cpu(model, name):
    trial = attempt(model, [], name)
    assert trial.error is None
    return trial.on_cpu


@pytest.mark.parametrize(("name", "opset"), VERSIONS)
def test_every_operator_is_placed_on_the_gpu(name, opset):
    checks = [*suite.matrix(opset), *suite.shapes(opset), *suite.other_families(opset)]
    # A ninth of the checks at each opset: most operators keep a version for several opsets.
    for check in checks[opset % 9 :: 9]:
        assert on_cpu(gsrewrite.rewrite(check.make().model, target="cuda"), name) == (), str(check)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.uint8, np.int32])
@pytest.mark.parametrize(("name", "opset"), VERSIONS[::3])
def test_every_type_is_placed_on_the_gpu(name, opset, dtype):
    x, grid = sampler_inputs()
    x, grid = x.astype(dtype), grid.astype(dtype if np.dtype(dtype).kind == "f" else np.float32)
    for mode, dynamic in zip(MODES, [(0, 1, 2, 3, "points"), (), ()]):
        model = sampler_model(x, grid, mode, opset=opset, dynamic=dynamic)
        assert on_cpu(gsrewrite.rewrite(model, target="cuda"), name) == ()


@pytest.mark.parametrize(("name", "left"), [("cuda@1.23", ("GridSample",)), ("cuda", ())])
def test_a_node_on_the_cpu_is_seen(name, left):
    assert on_cpu(sampler_model(*sampler_inputs(), opset=20), name) == left
