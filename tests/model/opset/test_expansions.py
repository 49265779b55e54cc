"""Nodes that need others to be written at a lower opset, and the check of the result."""

import math

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import gsrewrite
from tests.support import assert_gives, make_model, need, newest_opset_that_runs, op_types, run
from tests.support.models import IMAGE

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 4, 5, 6), np.float32)
CONSTANTS = {
    "four": RNG.standard_normal(4, np.float32),
    "six": RNG.standard_normal(6, np.float32),
    "angles": RNG.standard_normal((2, 5, 3), np.float32),
    "mask": np.tri(5, k=1, dtype=bool),
    "signal": RNG.standard_normal((2, 4, 6, 2), np.float32),
    "one": 1,
}
NEWER = [
    (20, make_node("Gelu", ["x"], ["y"])),
    (20, make_node("Gelu", ["x"], ["y"], approximate="tanh")),
    (20, make_node("DFT", ["signal"], ["y"])),
    (20, make_node("DFT", ["signal", "", "one"], ["y"])),
    (21, make_node("GroupNormalization", ["x", "four", "four"], ["y"], num_groups=2, epsilon=0.1)),
    (22, make_node("MaxPool", ["x"], ["y"], kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)),
    (23, make_node("RMSNormalization", ["x", "six"], ["y"])),
    (23, make_node("Attention", ["x", "x", "x"], ["y"], scale=0.3)),
    (23, make_node("Attention", ["x", "x", "x"], ["y"], is_causal=1)),
    (23, make_node("Attention", ["x", "x", "x", "mask"], ["y"])),
    (23, make_node("RotaryEmbedding", ["x", "angles", "angles"], ["y"])),
]


@pytest.mark.parametrize(("opset", "node"), NEWER, ids=[node.op_type for _, node in NEWER])
def test_a_newer_node_at_opset_19(opset, node):
    if opset > newest_opset_that_runs():
        pytest.skip("this onnx or ONNX Runtime is older than the node")
    inputs = {"x": (np.float32, ["n", 4, 5, "w" if "Pool" in node.op_type else 6])}
    model = make_model([node], inputs, {"y": IMAGE}, opset=opset, constants=CONSTANTS)
    result = gsrewrite.rewrite(model, opset=19)
    onnx.checker.check_model(result, full_check=True)
    np.testing.assert_allclose(run(result, {"x": X}), run(model, {"x": X}), atol=1e-5)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_gelu_at_opset_11(dtype, approximate):
    x = X.astype(dtype)
    node = make_node("Gelu", ["x"], ["y"], approximate=approximate)
    result = gsrewrite.rewrite(make_model([node], {"x": x}, {"y": x}, opset=20), opset=11)
    exact = x.astype(float)
    curves = {
        "none": np.vectorize(math.erf)(exact / math.sqrt(2)),
        "tanh": np.tanh(math.sqrt(2 / math.pi) * (exact + 0.044715 * exact**3)),
    }
    expected = exact * (1 + curves[approximate]) / 2
    np.testing.assert_allclose(run(result, {"x": x})[0], expected, atol=10 * np.finfo(dtype).eps)


def at_opset_11(node, feeds, expected, opset=17, dynamic=False):
    def declared(x):
        return x.dtype, [f"size{size}" if dynamic and size != 1 else size for size in x.shape]

    inputs = {name: declared(x) for name, x in feeds.items()}
    outputs = {name: (expected.dtype, [None] * expected.ndim) for name in node.output}
    result = gsrewrite.rewrite(make_model([node], inputs, outputs, opset=opset), opset=11)
    onnx.checker.check_model(result, full_check=True)
    return result


SIX = CONSTANTS["six"]
WHOLE = (X * 3).astype(np.int64)
OLDER = [
    (make_node("HardSwish", ["x"], ["y"]), X * np.clip(X / 6 + 0.5, 0, 1)),
    (make_node("Mish", ["x"], ["y"]), X * np.tanh(np.log1p(np.exp(X)))),
    (make_node("Celu", ["x"], ["y"], alpha=2.0), np.where(X > 0, X, 2 * np.expm1(X / 2))),
    (make_node("GreaterOrEqual", ["x", "six"], ["y"]), X >= SIX),
    (make_node("LessOrEqual", ["x", "x"], ["y"]), np.ones(X.shape, bool)),
    (make_node("CastLike", ["x", "k"], ["y"]), X.astype(np.int64)),
    (make_node("Trilu", ["x"], ["y"]), np.triu(X)),
    (make_node("Trilu", ["x", "k"], ["y"], upper=0), np.tril(X, -1)),
    (make_node("Trilu", ["mask", "k"], ["y"]), np.triu(X > 0, -1)),
    (make_node("Clip", ["whole", "k", "two"], ["y"]), WHOLE.clip(-1, 2)),
    (make_node("Clip", ["whole", "", "k"], ["y"]), np.minimum(WHOLE, -1)),
    (make_node("Max", ["k", "whole", "two"], ["y"]), np.maximum(WHOLE, 2)),
    (make_node("Min", ["two", "whole"], ["y"]), np.minimum(WHOLE, 2)),
    (make_node("Relu", ["whole"], ["y"]), np.maximum(WHOLE, 0)),
    (make_node("LogSoftmax", ["x"], ["y"], axis=-3), X - np.log(np.exp(X).sum(1, keepdims=True))),
]


@pytest.mark.parametrize(("node", "expected"), OLDER, ids=[node.op_type for node, _ in OLDER])
def test_a_node_that_opset_11_lacks(node, expected):
    arrays = {"x": X, "six": SIX, "k": np.array(-1, np.int64), "mask": X > 0}
    arrays |= {"whole": WHOLE, "two": np.array(2, np.int64)}
    feeds = {name: arrays[name] for name in node.input if name}
    assert_gives(at_opset_11(node, feeds, expected, opset=18), feeds, expected, expected.dtype)


@pytest.mark.skipif(newest_opset_that_runs() < 23, reason="the node is too new")
def test_rms_normalization_at_opset_11():
    node = make_node("RMSNormalization", ["x", "six"], ["y"], axis=2, epsilon=0.1)
    feeds, expected = {"x": X, "six": SIX}, X / np.sqrt((X**2).mean((2, 3), keepdims=True) + 0.1)
    assert_gives(at_opset_11(node, feeds, X, opset=23), feeds, expected * SIX)


@pytest.mark.parametrize(
    ("dtype", "mean", "axis", "names"),
    [
        (np.float32, 0, -1, ["x", "scale", "bias"]),
        (np.float32, 3000, 2, ["x", "scale"]),  # E[x^2] - E[x]^2 has no digit left
        (np.float16, 300, -3, ["x", "scale", "bias"]),  # x^2 overflows
    ],
)
def test_layer_normalization(dtype, mean, axis, names):
    arrays = {"x": X + mean, "scale": SIX, "bias": SIX[::-1]}
    feeds = {name: arrays[name].astype(dtype) for name in names}
    x, axes = feeds["x"].astype(float), tuple(range(axis % 4, 4))
    normal = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.01)
    expected = (normal * feeds["scale"] + feeds.get("bias", 0)).astype(dtype)
    node = make_node("LayerNormalization", names, ["y"], axis=axis, epsilon=0.01)
    result = at_opset_11(node, feeds, expected, dynamic=True)
    np.testing.assert_allclose(run(result, feeds)[0], expected, atol=1e-2)


def test_layer_normalization_with_its_mean():
    node, feeds = make_node("LayerNormalization", ["x", "six"], ["y", "mean"]), {"x": X, "six": SIX}
    mean = run(at_opset_11(node, feeds, X), feeds)[1]
    np.testing.assert_allclose(mean, X.mean(-1, keepdims=True), atol=1e-6)


EINSUMS = {
    "i,j->ij": [(3,), (4,)],
    "bqc, bchw -> bqhw": [(2, 3, 4), (2, 4, 5, 6)],
    "bhid,bhjd->bhij": [(1, 3, 4, 5), (2, 1, 6, 5)],
    "abcd,dcx->xa": [(2, 3, 4, 5), (5, 4, 6)],
    "...ij,...jk": [(3, 4, 5), (2, 1, 5, 6)],
    "bA,bA->": [(2, 3), (2, 3)],
    "ja,Bj": [(2, 3), (4, 2)],
    "nc,chw->nhw": [(0, 3), (3, 4, 5)],
    "ij,jk,kl->li": [(2, 3), (3, 4), (4, 5)],
    "ijk->ki": [(2, 3, 4)],
    "ij->ij": [(2, 3)],
    ",i->i": [(), (3,)],
}


@pytest.mark.parametrize(
    ("equation", "shapes", "dynamic"),
    [
        *((*case, dynamic) for case in EINSUMS.items() for dynamic in (False, True)),
        ("ij,jk->ik", [(2, 1), (3, 4)], False),
    ],
)
def test_einsum(equation, shapes, dynamic):
    if equation in ("ja,Bj", "nc,chw->nhw") and need("onnxruntime").__version__.startswith("1.19."):
        pytest.skip("ONNX Runtime 1.19 crashes on the original node")
    feeds = {f"x{i}": RNG.standard_normal(shape, np.float32) for i, shape in enumerate(shapes)}
    expected = np.asarray(np.einsum(equation, *feeds.values()))
    node = make_node("Einsum", list(feeds), ["y"], equation=equation)
    result = at_opset_11(node, feeds, expected, opset=12, dynamic=dynamic)
    assert_gives(result, feeds, expected)
    assert dynamic or "Shape" not in op_types(result)


def test_an_einsum_of_a_diagonal_blocks():
    node, feeds = make_node("Einsum", ["x"], ["y"], equation="ii->i"), {"x": X[0, 0, :, :5]}
    with pytest.raises(gsrewrite.RewriteError, match=r"12 or above(.|\n)*diagonal"):
        at_opset_11(node, feeds, SIX)


def test_a_window_that_opset_22_drops_blocks():
    pool = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    model = make_model([make_node("MaxPool", ["x"], ["y"], "n", **pool)], {"x": X}, {}, opset=22)
    with pytest.raises(gsrewrite.RewriteError, match="'n': this MaxPool may mean something else"):
        gsrewrite.rewrite(model, opset=19)


def through_a_sequence():
    nodes = [
        make_node("Add", ["x", "weights"], ["a"]),
        make_node("Reshape", ["a", "shape"], ["b"]),
        make_node("SequenceConstruct", ["b", "b"], ["s"]),
        make_node("Identity", ["s"], ["passed"]),
        make_node("ConcatFromSequence", ["passed"], ["y"], axis=0),
    ]
    constants = {"weights": np.ones((2, *X.shape), np.float32), "shape": [4, 4, 5, 6]}
    return make_model(nodes, {"x": X}, {"y": IMAGE}, constants=constants)


def test_a_sequence_blocks_a_node_that_took_only_tensors():
    with pytest.raises(
        gsrewrite.RewriteError, match=r"14 or above(.|\n)*'passed': Identity has no"
    ):
        gsrewrite.rewrite(through_a_sequence(), opset=13)


@pytest.mark.parametrize("external", [False, True])
def test_onnxs_checker_is_the_last_net(external, monkeypatch, tmp_path):
    monkeypatch.setattr("gsrewrite.model.opset.nodes._lacking_type", lambda *_: None)
    path = str(tmp_path / "in.onnx")
    onnx.save(through_a_sequence(), path, save_as_external_data=external, size_threshold=0)
    with pytest.raises(gsrewrite.RewriteError, match=r"fails onnx's checker(.|\n)*passed"):
        gsrewrite.rewrite_file(path, tmp_path / "out.onnx", opset=13)
    assert not (tmp_path / "out.onnx").exists()


def reshape_to(*entries):
    """Reshape x, of the shape (n, k, 4), to a vector of these sizes."""
    nodes = [
        make_node("Shape", ["x"], ["n"], end=1),
        make_node("Shape", ["x"], ["k"], start=1, end=2),
        make_node("Mul", ["n", "k"], ["nk"]),
        make_node("Concat", entries, ["to"], axis=0),
        make_node("Reshape", ["x", "to"], ["y"], allowzero=1),
    ]
    inputs, outputs = {"x": (np.float32, ["n", "k", 4])}, {"y": (np.float32, [None] * len(entries))}
    constants = {str(size): [size] for size in (-1, 1, 2, 4)}
    return make_model(nodes, inputs, outputs, opset=18, constants=constants)


@pytest.mark.parametrize(
    ("entries", "expands"),
    [
        ("n k 2 2", False),
        ("-1 4", False),
        ("1 nk 4", False),
        ("1 n k 4", True),
        ("k n 4", True),
        ("4 k n", True),
    ],
)
def test_allowzero_keeps_its_meaning(entries, expands):
    result = gsrewrite.rewrite(reshape_to(*entries.split()), opset=11)
    onnx.checker.check_model(result, full_check=True)
    assert ("Expand" in op_types(result)) == expands
    for n, k in [(2, 3), (2, 0), (0, 3), (0, 0)]:
        x = RNG.standard_normal((n, k, 4), np.float32)
        sizes = [{"n": n, "k": k, "nk": n * k}.get(each, each) for each in entries.split()]
        assert_gives(result, {"x": x}, x.reshape([int(size) for size in sizes]))


def test_openvino_reads_the_stand_in_for_allowzero_rightly():
    core, result = need("openvino").Core(), gsrewrite.rewrite(reshape_to("4", "k", "n"), opset=13)
    compiled = core.compile_model(core.read_model(result.SerializeToString()), "CPU")
    for n, k in [(2, 3), (2, 0), (0, 3)]:
        assert compiled({"x": np.ones((n, k, 4), np.float32)})[0].shape == (4, k, n)
