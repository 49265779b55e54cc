"""Each replacement is compared with its region's original nodes, at points of every kind."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, parser

import gsrewrite
from gsrewrite.patterns import tracing
from gsrewrite.patterns.expressions import Arithmetic
from tests.support import all_nodes, need, pyramids
from tests.support.verifying import passed

# Three fixtures, and what two earlier releases wrote for them with --target onnxruntime.
RELEASES = Path(__file__).with_name("releases")


def renamed(model):
    for number, node in enumerate(all_nodes(model)):
        node.name = f"n{number}"
    return model


def without_inner_names(model, but=""):
    """As if one replacement had taken the place of the whole graph."""
    inner = {name for node in model.graph.node for name in node.output}
    inner -= {but, *(output.name for output in model.graph.output)}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"new_{name}" if name in inner else name for name in names]
    del model.graph.value_info[:]
    return model


def graph(text):
    return parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + text)


WARP = """g (float[1,2,%(size)s,24] x, float[1,2,8,8] flow) => (float[1,2,8,8] y, float[] also)
<float base = {100}, float scale = {400}, float one = {1}, float small = {1e-6},
 float at = {%(at)s}> {
  moved = Add(flow, base)
  also = Neg(%(also)s)
  scaled = Div(moved, scale)
  u, v = Split<axis = 1, num_outputs = 2>(scaled)
  w = Sub(v, one)
  planes = Concat<axis = 1>(u, w)
  grid = Transpose<perm = [0, 2, 3, 1]>(planes)
  %(sample)s
  damped = Mul(s, small)
  y = Add(damped, flow)
}"""


def warp(sample="s = GridSample(x, grid)", size="20", also="flow", at=0):
    """Random flows stay near one corner, and a layer scale hides the sampler from the output."""
    return graph(WARP % {"sample": sample, "size": size, "also": also, "at": at})


def test_a_fault_in_a_matcher_does_not_vouch_for_itself(monkeypatch):
    assert gsrewrite.verify(warp(), gsrewrite.rewrite(warp())).diagnosis == ""

    def misread(self, op_type, *operands, init=Arithmetic.__init__):
        init(self, "Sub" if op_type == "Add" else op_type, *operands)

    monkeypatch.setattr(tracing.Arithmetic, "__init__", misread)
    result = gsrewrite.verify(warp(), gsrewrite.rewrite(warp()))
    assert (passed(result, "sampler"), passed(result, "output")) == ([False], [True, True])
    assert not result.passed


@pytest.mark.parametrize("size", ["20", "h"])
@pytest.mark.parametrize("also", ["moved", "scaled"])
def test_a_bypassed_tensor_that_others_still_read_is_no_free_input(also, size):
    result = gsrewrite.verify(model := warp(also=also, size=size), gsrewrite.rewrite(model))
    assert (result.diagnosis, result.notes, passed(result, "sampler")) == ("", (), [True])


@pytest.mark.parametrize("at", [-2, -1, 0.4, 1, 2], ids=str)
def test_the_probes_reach_inside_the_edges_and_far_outside(at):
    """The wrong model differs only within a pixel of `at`."""
    sample = """d = Sub(grid, at)  a = Abs(d)  band = Constant<value_float = 0.05>()
        near = Less(a, band)  other = Where(near, band, grid)  s = GridSample(x, other)"""
    wrong = without_inner_names(warp(sample, at=at), but="s")
    result = gsrewrite.verify(warp(), wrong, target="onnxruntime")
    assert (passed(result, "sampler"), passed(result, "output")) == ([False], [True, True])


@pytest.mark.parametrize("release", ["c058760", "65a05de"])
@pytest.mark.parametrize("name", ["raft_lookup", "volume_warp", "attention_legacy"])
def test_earlier_releases_verify_whatever_their_nodes_are_called(name, release):
    rewritten = renamed(onnx.load(RELEASES / f"{name}.{release}.onnx"))
    result = gsrewrite.verify(RELEASES / f"{name}.onnx", rewritten, target="onnxruntime")
    assert (result.diagnosis, result.notes) == ("", ())
    assert passed(result, "sampler")

    original = {
        name for node in onnx.load(RELEASES / f"{name}.onnx").graph.node for name in node.output
    }
    for node in rewritten.graph.node:
        if node.op_type == "Sub" and node.output[0] not in original:
            node.op_type = "Add"
    result = gsrewrite.verify(RELEASES / f"{name}.onnx", rewritten, target="onnxruntime")
    assert set(passed(result, "sampler")) == {False}


def test_a_subgraph_is_found_after_its_node_is_renamed():
    branch = "%s_branch = b () => (float[] s) { s = GridSample(x, grid) }"
    model = graph(
        "g (float[1,2,5,7] x, float[1,3,3,2] grid, bool c) => (float[] y) "
        f"{{ y = If(c) <{branch % 'then'}, {branch % 'else'}> }}"
    )
    result = gsrewrite.verify(model, renamed(gsrewrite.rewrite(model)))
    assert (result.notes, passed(result, "sampler")) == ((), [True, True])


@pytest.mark.parametrize("options", [{}, {"batch": "n"}, {"dtype": np.float16}], ids=str)
@pytest.mark.parametrize("last", [None, {"padding": "border"}, {"divisors": 1.1}], ids=str)
def test_a_pyramid_is_one_region(last, options):
    original, feeds = pyramids.plain(**options)
    rewritten = gsrewrite.rewrite(pyramids.plain(last=last, **options)[0])
    result = gsrewrite.verify(original, without_inner_names(rewritten), inputs=feeds)
    assert (passed(result, "sampler"), result.passed) == ([last is None], last is None)


BY_HAND = """g (float[1,1,1,50] x, float[1,1,1,40] at) => (float[1,1,1,40] y)
<float one = {1}, float zero = {0}, float last = {49}, float half = {24.5}> { %s }"""
GATHERS = """shifted = Add(at, one)  u = Mul(shifted, half)  low = Floor(u)  high = Add(low, one)
  a = Clip(low, zero, last)  b = Clip(high, zero, last)  i = Cast<to = 7>(a)  j = Cast<to = 7>(b)
  left = GatherElements<axis = 3>(x, i)  right = GatherElements<axis = 3>(x, j)
  t = Sub(u, low)  rise = Sub(right, left)  part = Mul(rise, t)  y = Add(left, part)"""
LIFTED = """column = Transpose<perm = [0, 1, 3, 2]>(at)  row = Mul(column, zero)
  grid = Concat<axis = 3>(column, row)
  y = GridSample<align_corners = 1, padding_mode = "%s">(x, grid)"""


@pytest.mark.parametrize("padding", ["border", "zeros", "reflection"])
def test_a_sampler_that_was_written_by_hand_is_a_region(padding):
    feeds = {"x": np.ones((1, 1, 1, 50), np.float32), "at": np.zeros((1, 1, 1, 40), np.float32)}
    lifted = gsrewrite.rewrite(graph(BY_HAND % (LIFTED % padding)))
    result = gsrewrite.verify(graph(BY_HAND % GATHERS), lifted, inputs=feeds)
    assert (passed(result, "sampler"), passed(result, "output")) == ([padding == "border"], [True])


SPECIAL = {
    "a dynamic field that warps itself": """g (float[1,2,h,w] x) => (float[] y) <float k = {0.1}> {
        a = Mul(x, k)  u, v = Split<axis = 1, num_outputs = 2>(a)  b = Concat<axis = 1>(v, u)
        grid = Transpose<perm = [0, 2, 3, 1]>(b)  s = GridSample(x, grid)  y = Add(x, s) }""",
    "a scalar that moves the points far": """g (float[1,1,256,256] x, float[1] s,
        float[1,64,64,1] u) => (float[] y) <float k = {100}> {
        d = Mul(s, k)  a = Add(u, d)  grid = Concat<axis = 3>(a, u)
        y = GridSample<padding_mode = "reflection">(x, grid) }""",
    "a bypassed tensor whose size is read": """g (float[1,1,9,9] x, float[1,2,h,w] f) => (float[] y)
        <int64 last = {2}> { a = Neg(f)  t = Transpose<perm = [0, 2, 3, 1]>(a)  s = Shape(t)
        n = Gather(s, last)  c = Cast<to = 1>(n)  d = Div(t, c)
        u, v = Split<axis = 3, num_outputs = 2>(d)  grid = Concat<axis = 3>(v, u)
        y = GridSample(x, grid) }""",
    "a projection": """g (float[1,1,9,9] x, float[1,3,6,6] p) => (float[] y) {
        a, b, z = Split<axis = 1, num_outputs = 3>(p)  u = Div(a, z)  v = Div(b, z)
        c = Concat<axis = 1>(u, v)  grid = Transpose<perm = [0, 2, 3, 1]>(c)
        y = GridSample(x, grid) }""",
}


@pytest.mark.parametrize("name", SPECIAL)
def test_unusual_grids_pass(name, runtime):
    result = gsrewrite.verify(model := graph(SPECIAL[name]), gsrewrite.rewrite(model))
    assert (result.diagnosis, passed(result, "sampler")) == ("", [True])


def test_a_transposed_affine_grid_of_dynamic_size():
    model = graph("""g (float[n,3,32,w] x, float[n,2,3] t) => (float[] y) { s = Shape(x)
        a = AffineGrid(t, s)  grid = Transpose<perm = [0, 2, 1, 3]>(a)  y = GridSample(x, grid)
    }""")
    model.opset_import[0].CopyFrom(helper.make_opsetid("", 20))
    result = gsrewrite.verify(model, gsrewrite.rewrite(model))
    assert (result.diagnosis, result.notes, set(passed(result, "sampler"))) == ("", (), {True})


HALF = """g (float[1,1,8,640] image, float[1,8,640,2] flow) => (float[] y) <float k = {%s}> {
  x = Cast<to = 10>(image)  f = Cast<to = 10>(flow)  h = Cast<to = 10>(k)
  grid = Sin(f)  s = GridSample(x, grid)  t = Add(s, h)  y = Cast<to = 1>(t) }"""


def half_warp(bias=0.02):
    return graph(HALF % bias)


def test_float16_positions_pass_and_excuse_nothing_else():
    """ONNX Runtime does not round between its own float16 nodes, but does before a replacement."""
    assert gsrewrite.verify(half_warp(), gsrewrite.rewrite(half_warp())).diagnosis == ""
    assert not gsrewrite.verify(half_warp(), gsrewrite.rewrite(half_warp(0.1)))


DIVIDED = """g (float16[1,1,32,32] x, float16[1,24,24,2] a, float16[1,24,24,2] b)
  => (float16[] y, float16[] also) { square = Mul(a, a)  near = Mul(square, b)
  gap = Sub(square, near)  also = Neg(near)  grid = %s(a, gap)
  y = GridSample<padding_mode = "reflection">(x, grid) }"""


@pytest.mark.parametrize("op", ["Div", "Mul"])
def test_ill_conditioned_float16_arithmetic_is_compared_in_float64(op):
    rewritten = without_inner_names(gsrewrite.rewrite(graph(DIVIDED % op)))
    result = gsrewrite.verify(graph(DIVIDED % "Div"), rewritten)
    assert passed(result, "sampler") == [op == "Div"]


def test_a_float16_cast_that_the_runtime_skips_does_not_hide_a_near_tie():
    model = graph("""g (float[1,1,64,64] image, float[1,64,64,2] flow) => (int64[] best)
      <float gain = {300}, int64[1] k = {2000}> {
      x = Cast<to = 10>(image)  grid = Cast<to = 10>(flow)  g = Cast<to = 10>(gain)
      a = Mul(x, g)  b = Sin(a)  s = GridSample(b, grid)  f = Flatten(s)  top, best = TopK(f, k)
    }""")
    assert gsrewrite.verify(model, gsrewrite.rewrite(model)).diagnosis == ""


def test_a_runtime_may_skip_the_rounding_between_two_casts():
    need("openvino")
    model = graph("""g (float[1,1,8,8,8] x, float[1,6,6,6,3] flow) => (float[] y) {
      a = Cast<to = 10>(x)  image = Cast<to = 1>(a)  b = Cast<to = 10>(flow)  grid = Cast<to = 1>(b)
      s = GridSample(image, grid)  c = Cast<to = 10>(s)  y = Cast<to = 1>(c) }""")
    model.opset_import[0].version = 20  # OpenVINO cannot run this original itself
    rewritten = gsrewrite.rewrite(model, target="openvino")
    assert gsrewrite.verify(model, rewritten, target="openvino").diagnosis == ""
