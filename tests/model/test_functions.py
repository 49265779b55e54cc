"""A function that nothing calls has no say, and stays."""

import onnx
import pytest
from onnx.helper import make_node

import gsrewrite
from tests.support import make_model
from tests.support.models import FEEDS, IMAGE, sampler
from tests.support.oracles import linear
from tests.support.running import assert_gives_all
from tests.support.scopes import branches, call, function

IDLE = {
    "a sampler of unknown rank": [function("Idle", [sampler()])],
    "a wrong mode": [function("Idle", [sampler(mode="lanczos")])],
    "an unknown sampler": [function("Idle", [call("MyWarp")])],
    "through another": [function("Idle", [call("Inner")]), function("Inner", [sampler()])],
    "a caller of the used one": [function("Idle", [call("Used")])],
    "in a branch": [
        function("Idle", [branches([sampler(y="a")], [sampler(y="b")])], ["x", "grid", "flag"])
    ],
    "nodes to lower": [
        function(
            "Idle",
            [make_node("Shape", ["x"], ["s"], start=1), make_node("Bernoulli", ["x"], ["y"])],
        )
    ],
}


def with_idle(case):
    functions = [function("Used", [sampler()]), *IDLE[case]]
    return make_model([call("Used")], FEEDS, {"y": IMAGE}, functions=functions)


@pytest.mark.parametrize("case", IDLE)
def test_it_is_ignored_and_left_as_it_is(case):
    model = with_idle(case)
    report = gsrewrite.check(model, target="onnxruntime")
    assert (report.ok, len(report.samplers), report.custom_nodes) == (True, 1, ())
    result = gsrewrite.rewrite(model)
    assert result.functions[1:] == IDLE[case]
    assert gsrewrite.check(result).ok
    assert_gives_all(result, FEEDS, [linear()])


@pytest.mark.parametrize("case", IDLE)
def test_it_stays_valid_at_a_lower_opset(case):
    result = gsrewrite.rewrite(with_idle(case), opset=13)
    assert [f.name for f in result.functions[1:]] == [f.name for f in IDLE[case]]
    onnx.checker.check_model(result, full_check=True)
    assert_gives_all(result, FEEDS, [linear()])
