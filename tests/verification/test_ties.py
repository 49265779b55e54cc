"""Near-ties and random nodes fail no right model, and excuse no wrong one."""

import numpy as np
import pytest
from onnx import helper, parser

import gsrewrite
from tests.support import need, sampler_model
from tests.support.dialects.case import Case
from tests.support.models import GRID, X
from tests.support.verifying import passed

# All pixels are 1 and all points inside, so every value of `t` is a near-tie.
FLAT = {"x": np.ones_like(X), "grid": GRID / 4}
NOISY = {"x": X, "grid": GRID}
ROUNDED = np.float32(1 + 1e-5 * np.arange(-2, 4))
TEXT = """<ir_version: 9, opset_import: ["": 20, "my": 1]>
g (float[2,3,5,7] x, float[2,4,6,2] grid) => (float[] out, float[] apart)
<float one = {1}, float more = {1.00002}, int64[1] k = {2}, bool yes = {1}, float half = {0.5}> {
  s = GridSample(x, grid)
  t = Mul(s, scale)
  %s
  f = Cast<to = 1>(u)
  out = %s
  apart = %s
}
<domain: "my", opset_import: ["": 20]>
Best (a) => (b) { n = Neg(a)  b = ArgMin<axis = -1>(n) }
"""


def model(middle, scale=1, behind="Mul(f, half)", apart="Neg(s)"):
    result = parser.parse_model(TEXT % (middle, behind, apart))
    scale = np.broadcast_to(np.float32(scale), 6)
    result.graph.initializer.append(helper.make_tensor("scale", 1, [6], scale))
    if "my." not in middle:
        del result.functions[:]
    return result


def branching(node):
    branch = "%s_branch = b () => (float[] v) { w = " + node + " v = Cast<to = 1>(w) }"
    return f"u = If(yes) <{branch % 'then'}, {branch % 'else'}>"


def verify(original, other, inputs=FLAT, **options):
    return gsrewrite.verify(original, gsrewrite.rewrite(other), inputs=inputs, **options)


TIES = {
    "TopK": "v, u = TopK(t, k)",
    "ArgMax": "u = ArgMax<axis = -1>(t)",
    "Greater": "u = Greater(t, one)",
    "Floor": "u = Floor(t)",
    "Cast": "u = Cast<to = 6>(t)",
    "two in a row": "c = Ceil(t) d = Mul(c, t) u = ArgMax<axis = -1>(d)",
    "in a function": "u = my.Best(t)",
    "in a branch": branching("ArgMax<axis = -1>(t)"),
}
RANDOM = {
    "RandomNormalLike": "r = RandomNormalLike(t) u = Add(t, r)",
    "RandomUniform": "r = RandomUniform<shape = [6]>() u = Add(t, r)",
    "Bernoulli": "p = Sigmoid(t) u = Bernoulli(p)",
    "in a branch": branching("RandomUniformLike(t)"),
}


@pytest.mark.parametrize("name", TIES)
def test_a_near_tie_passes_and_is_said(name):
    result = verify(model(TIES[name]), model(TIES[name], ROUNDED))
    assert (result.diagnosis, passed(result, "output")) == ("", [True, True])
    assert result.notes[0].startswith("not compared: which way a near-tie falls at")
    assert result.notes[0].endswith("to compare 'out'")


def test_a_near_tie_may_change_a_shape():
    middle = "p = Greater(t, one) u = NonZero(p)"
    assert verify(model(middle), model(middle, ROUNDED)).diagnosis == ""


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_node_passes_and_is_said(name):
    result = verify(model(RANDOM[name]), model(RANDOM[name]), NOISY)
    assert (result.diagnosis, result.notes[0][:32]) == ("", "not compared: the random numbers")


@pytest.mark.parametrize("middle", [TIES["TopK"], TIES["Greater"], RANDOM["RandomNormalLike"]])
@pytest.mark.parametrize(
    ("fault", "outputs", "place"),
    [
        ({"scale": 1 + 1e-2 * np.arange(-2, 4)}, [False, True], "Mul 't'"),
        ({"behind": "Add(f, half)"}, [False, True], "Mul 'out'"),
        ({"apart": "Abs(s)"}, [True, False], "Neg 'apart'"),
    ],
    ids=["before", "behind", "beside"],
)
def test_a_fault_elsewhere_is_not_excused(middle, fault, outputs, place):
    result = verify(model(middle), model(middle, **{"scale": ROUNDED} | fault))
    assert passed(result, "output") == outputs
    assert f"the first difference is at {place}" in result.diagnosis


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (TIES["TopK"], "v, u = TopK<largest = 0>(t, k)"),
        (TIES["ArgMax"], "u = ArgMin<axis = -1>(t)"),
        (TIES["Greater"], "u = Greater(t, more)"),
        (TIES["Floor"], "u = Ceil(t)"),
        (TIES["in a branch"], branching("ArgMin<axis = -1>(t)")),
        (RANDOM["RandomNormalLike"], "r = RandomNormalLike<scale = 2.0>(t) u = Add(t, r)"),
        (RANDOM["in a branch"], branching("RandomNormalLike(t)")),
    ],
    ids=range(7),
)
def test_a_fault_in_the_node_itself_is_not_excused(right, wrong):
    diagnosis = verify(model(right), model(wrong, ROUNDED[::-1])).diagnosis
    assert diagnosis.endswith("does not account for it") or "difference is at If" in diagnosis


def test_a_whole_step_is_no_near_tie_however_large_the_values():
    middle = "r = Round(t) base = Constant<value_float = 100000.0>() u = Sub(r, base)"
    assert not verify(model(middle, 1e5), model(middle, 1e5 + 1))


def test_a_runtime_may_break_exact_ties_in_its_own_way():
    need("openvino")
    original = model("m = Round(t) v, u = TopK<sorted = 1>(m, k)")
    assert verify(original, original, NOISY, target="openvino").diagnosis == ""


INTEGER = """<ir_version: 9, opset_import: ["": 20]>
g (uint8[2,3,5,7] x, float[2,4,6,2] grid) => (uint8[] s, int64[] label)
<float nudge = {%s}, int64 first = {%s}, bool yes = {1}> {
  %s
  f = Cast<to = 1>(s)
  best = ArgMax<axis = 1>(f)
  label = Add(best, first)
}"""
PIXELS = {"x": np.full(X.shape, 100, np.uint8), "grid": GRID / 4}


def integers(nudge=0.0, first=0, nested=False):
    """Its sampler is spelled out in floats if there is a nudge, which truncation then magnifies."""
    nodes = "a = Cast<to = 1>(x) b = GridSample(a, grid) c = Add(b, nudge) s = Cast<to = 2>(c)"
    nodes = nodes if nudge else "s = GridSample(x, grid)"
    if nested:
        branch = "%s_branch = b () => (uint8[] v) { " + nodes.replace("s =", "v =") + " }"
        nodes = f"s = If(yes) <{branch % 'then'}, {branch % 'else'}>"
    return parser.parse_model(INTEGER % (nudge, first, nodes))


@pytest.mark.parametrize("nested", [False, True])
def test_only_truncated_integers_may_be_off_by_one(nested):
    original = integers(nested=nested)
    result = verify(original, integers(-1e-4, nested=nested), PIXELS)
    assert (result.diagnosis, "near-tie" in result.notes[-1]) == ("", True)
    result = verify(original, integers(-1e-4, first=1, nested=nested), PIXELS)
    assert passed(result, "output") == [True, False]
    assert False in passed(verify(original, integers(0.5, nested=nested), PIXELS), "sampler")


def test_a_nearest_tie_that_the_runtime_breaks_otherwise_is_held_to_the_reference():
    """At the reflected ties -1.5 and 4.5, PyTorch reads 10 and 30, and ONNX Runtime 20 and 40."""
    x, grid = np.float32([[[[10, 20, 30, 40]]]]), np.float32([[[[-1.5, 0], [1.5, 0]]]])
    original = sampler_model(x, grid, "nearest", "reflection")
    assert verify(original, original, {"x": x, "grid": grid}).diagnosis == ""


@pytest.mark.parametrize(("place", "passes"), [(0, False), (-1e-7, True)])
def test_an_exact_tie_of_a_nearest_sampler_has_a_right_answer(place, passes):
    """The other model reads a hair further to the right, or to the left."""
    x, grid = np.float32([[[[10, 20, 30, 40]]]]), np.float32([[[[place, 0]] * 64]])
    original, other = (sampler_model(x, grid, "nearest") for _ in range(2))
    other.graph.node[0].input[1] = "moved"
    other.graph.node.insert(0, helper.make_node("Add", ["grid", "hair"], ["moved"]))
    other.graph.initializer.append(helper.make_tensor("hair", 1, [], [4e-7 if place else -4e-7]))
    assert passed(verify(original, other, {"x": x, "grid": grid}), "output") == [passes]


def test_a_large_rotation_in_nearest_mode():
    image = np.random.default_rng(0).uniform(-1, 1, (1, 600, 600)).astype(np.float32)
    feeds = {"image": image, "angle": np.float32([33.3]), "centre": np.float32([300, 300])}
    model = Case("RotateTRT", feeds, {"interpolation": 1}, image).model()
    assert gsrewrite.verify(model, gsrewrite.rewrite(model), inputs=feeds).passed

    other = Case("RotateTRT", feeds, {"interpolation": 0}, image).model()
    assert not gsrewrite.verify(model, gsrewrite.rewrite(other), inputs=feeds).passed
