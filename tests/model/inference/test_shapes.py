"""What may be believed about the shapes of a sampler's inputs."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from onnx.numpy_helper import from_array

import gsrewrite
from tests.support import make_model, rewritten, run, sampler_inputs, tensor_type
from tests.support.inference import inferred
from tests.support.models import ANY, COUNT, FEEDS, FLAG, GRID, IMAGE, X, sampler
from tests.support.oracles import linear
from tests.support.running import assert_equivalent, assert_gives_all
from tests.support.scopes import STALE, branches, loop


def test_branches_of_different_sizes_leave_the_size_open():
    choice = branches([sampler(y="a")], [make_node("Relu", ["x"], ["b"])], "c")
    model = make_model([choice, sampler("c")], {**FEEDS, "flag": FLAG}, {"y": IMAGE})
    assert_equivalent(model, *({**FEEDS, "flag": np.array(flag)} for flag in (True, False)))


@pytest.mark.parametrize("update", ["resampled", "growing"])
def test_loop_state_may_change_its_shape(update):
    step = {
        "resampled": make_node("Identity", ["each"], ["next"]),
        "growing": make_node("Concat", ["state", "state"], ["next"], axis=3),
    }[update]
    nodes = [loop([sampler("state", "each"), step]), sampler("y", "z")]
    outputs = {"z": IMAGE, "all": (np.float32, [None] * 5)}
    model = make_model(nodes, {**FEEDS, "trips": COUNT}, outputs)
    assert_equivalent(model, *({**FEEDS, "trips": np.array(trips)} for trips in (1, 3)))


def test_a_counter_is_not_taken_for_its_first_value():
    nodes = [
        make_node("Slice", ["image", "zero", "state", "axis"], ["part"]),
        sampler("part", "each"),
        make_node("Add", ["state", "one"], ["next"]),
    ]
    constants = {"x": [2], "one": [1], "zero": [0], "axis": [3], "trips": 3}
    feeds = {"image": X, "grid": GRID}
    outputs = {"all": (np.float32, [None] * 5)}
    model = make_model([loop(nodes, (np.int64, [1]))], feeds, outputs, constants=constants)
    assert_gives_all(rewritten(model), feeds, [np.stack([linear(X[..., :n]) for n in (2, 3, 4)])])


def test_assume_rank_is_asked_for_and_used_only_where_the_rank_is_unknown():
    volume, points = sampler_inputs((1, 2, 3, 4, 5), (2, 3, 2))
    nodes = [sampler("v", "z", "p", name="blind"), sampler()]
    model = make_model(nodes, {**FEEDS, "v": ANY, "p": ANY}, {"y": ANY, "z": ANY}, opset=20)
    with pytest.raises(gsrewrite.RewriteError, match=r"'blind'.*--assume-rank"):
        gsrewrite.rewrite(model)
    result = gsrewrite.rewrite(model, assume_rank=5)
    assert_gives_all(
        result, {**FEEDS, "v": volume, "p": points}, [linear(), linear(volume, points)]
    )


@pytest.mark.parametrize("outputs", ["z", "yz"])
@pytest.mark.parametrize("case", STALE)
def test_a_batch_made_dynamic_by_editing_the_inputs(case, outputs):
    options = {"flag": np.array(True), "trips": np.array(2)}
    inputs = {"x": X[:1], "grid": GRID[:1], **options}
    fresh = make_model(STALE[case], inputs, dict.fromkeys(outputs, IMAGE))
    model = onnx.shape_inference.infer_shapes(fresh)
    for info in model.graph.input[:2]:
        info.type.tensor_type.shape.dim[0].dim_param = "batch"
    one_by_one = [run(fresh, {"x": x[None], "grid": g[None], **options}) for x, g in zip(X, GRID)]
    assert_gives_all(rewritten(model), FEEDS | options, list(map(np.concatenate, zip(*one_by_one))))


def test_wrong_value_info_is_not_believed_and_is_reported(tmp_path):
    model = make_model(STALE["plain"], FEEDS, {"z": IMAGE})
    model.graph.value_info.append(tensor_type("y", (np.float32, (2, 3, 7, 5))))
    onnx.save(model, tmp_path / "in.onnx")
    report = gsrewrite.rewrite_file(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert any("declared shape" in note for note in report.notes)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert_gives_all(tmp_path / "out.onnx", FEEDS, [linear(X.clip(0))])


def test_an_initializer_that_is_also_an_input_is_no_constant():
    nodes = [make_node("Reshape", ["x", "shape"], ["image"]), sampler("image")]
    inputs = {**FEEDS, "shape": (np.int64, [4])}
    model = make_model(nodes, inputs, {"y": IMAGE}, constants={"shape": X.shape, "grid": GRID})
    assert_equivalent(model, {"x": X}, {"x": X, "grid": -GRID, "shape": np.array([2, 3, 7, 5])})


POOL = {"kernel_shape": [2, 3], "strides": [2, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1}


@pytest.mark.parametrize(
    ("node", "size", "as_in_pytorch"),
    [
        (make_node("Resize", ["x", "", "scales"], ["image"]), (10, 5), (7, 7)),
        (make_node("MaxPool", ["x"], ["image"], **POOL), (5, 8), (3, 3)),
        (make_node("AveragePool", ["x"], ["image"], **POOL), (6, 9), (4, 4)),
    ],
)
def test_sizes_that_onnx_infers_wrongly(node, size, as_in_pytorch):
    feeds = {"x": sampler_inputs((2, 3, *size))[0], "grid": GRID}
    constants = {"scales": np.float32([1, 1, 0.7, 1.4])}
    (image,) = run(make_model([node], feeds, {"image": ANY}, constants=constants), feeds)
    if image.shape[2:] != as_in_pytorch:
        pytest.skip("this ONNX Runtime keeps a pooling window that PyTorch drops")
    model = make_model([node, sampler("image")], feeds, {"y": IMAGE}, constants=constants)
    assert_gives_all(rewritten(onnx.shape_inference.infer_shapes(model)), feeds, [linear(image)])


@pytest.mark.parametrize("zero", [[], ["zero"]])
def test_types_and_sizes_pass_through_onnx_runtimes_own_quantizers(zero):
    nodes = [
        make_node("QuantizeLinear", ["x", "step", *zero], ["q"], domain="com.microsoft"),
        make_node("DequantizeLinear", ["q", "step", *zero], ["d"], domain="com.microsoft"),
        sampler("d"),
    ]
    constants = {"step": np.float32(0.01), "zero": np.int16(0)}
    model = make_model(nodes, FEEDS, {"y": IMAGE}, constants=constants)
    tensors = inferred(model)
    assert (tensors["d"].dtype, tensors["d"].shape) == (onnx.TensorProto.FLOAT, X.shape)
    assert tensors["q"].dtype == (onnx.TensorProto.INT16 if zero else onnx.TensorProto.UINT8)
    assert_gives_all(gsrewrite.rewrite(model, target="opencv"), FEEDS, run(model, FEEDS))


@pytest.mark.parametrize("batch", [2, 0])
def test_a_size_that_runtimes_dispute_is_each_ones_own(batch):
    """ONNX Runtime gives another than onnx infers, and would fold a Shape node into onnx's."""
    nodes = [
        make_node("AveragePool", ["x"], ["a"], count_include_pad=1, **POOL),
        make_node("Neg", ["a"], ["image"]),
    ]
    feeds = {"x": sampler_inputs((batch, 3, 5, 8))[0], "grid": GRID[:batch]}
    inputs = feeds if batch else {"x": (np.float32, ["n", 3, 5, 8]), "grid": IMAGE}
    model = make_model([*nodes, sampler("image")], inputs, {"y": IMAGE})
    assert inferred(model)["image"].static(2) is None
    assert_equivalent(model, feeds)


@pytest.mark.parametrize("opset", [9, 10])
def test_a_detector_at_an_old_opset_has_fixed_sizes_throughout(opset):
    def moved(op, x, y, **options):
        """The options were attributes at opset 9."""
        if opset == 9:
            return [make_node(op, [x], y.split(), **options)]
        values = [from_array(np.array(value).reshape(-1)) for value in options.values()]
        names = [f"{y} {name}" for name in options]
        constants = [make_node("Constant", [], [n], value=v) for n, v in zip(names, values)]
        return [*constants, make_node(op, [x, *names], y.split())]

    nodes = [
        make_node("Conv", ["x", "w"], ["a"], strides=[2, 2], pads=[1] * 4),
        make_node("BatchNormalization", ["a", *["ones"] * 4], ["b"]),
        make_node("MaxPool", ["b"], ["c"], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        make_node("ConvTranspose", ["c", "w"], ["d"], strides=[2, 2], output_padding=[1, 0]),
        make_node("Upsample" if opset == 9 else "Resize", ["d", "scales"], ["e"]),
        make_node("Pad", ["e"], ["f"], pads=[0, 0, 1, 2] * 2),
        make_node("Clip", ["f"], ["g"], min=0.0),
        make_node("Concat", ["g", "g"], ["h"], axis=1),
        make_node("Split", ["h"], ["i", "j"], axis=1, split=[2, 4]),
        make_node("Sigmoid", ["j"], ["k"]),
        make_node("Shape", ["k"], ["shape"]),
        *moved("Slice", "shape", "leading", starts=[0], ends=[2]),
        make_node("Concat", ["leading", "rest"], ["to"], axis=0),
        make_node("Reshape", ["k", "to"], ["m"]),
        *moved("TopK", "m", "y where", k=5),
    ]
    constants = {
        "w": np.ones((3, 3, 3, 3), np.float32),
        "ones": np.ones(3, np.float32),
        "scales": np.float32([1, 1, 2, 1.5]),
        "rest": [-1],
    }
    names = [*"abcdefghijkmy"]
    model = make_model(nodes, {"x": X}, dict.fromkeys(names, ANY), opset=opset, constants=constants)
    tensors = inferred(model)
    assert [tensors[name].shape for name in names] == [a.shape for a in run(model, {"x": X})]
