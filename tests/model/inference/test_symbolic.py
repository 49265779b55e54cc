"""Which dynamic sizes are known to be equal, and which small contents are known."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

from gsrewrite.model.tensors import nominal
from tests.support import make_model
from tests.support.inference import inferred

INPUTS = {
    "x": (np.float32, ["n", 3, "h", "w"]),
    "a": (np.float32, ["a", 1]),
    "b": (np.float32, ["b", 1]),
    "c": (np.float32, ["c", 1]),
    "row": (np.float32, [1, "w"]),
    "mask": (bool, ["h", 1]),
    "places": (np.int64, [5, 4]),
    "five": (np.float32, [5]),
    "k": (np.int64, [1]),
    "list": (np.int64, None),
    "any": (np.float32, None),
}
CONSTANTS = {
    "0": 0,
    "1": 1,
    "2": 2,
    "-1": -1,
    "5": 5,
    "[0]": [0],
    "[1]": [1],
    "[2]": [2],
    "[3]": [3],
    "[-1]": [-1],
    "end": [2**63 - 1],
    "start": [-(2**63)],
    "far": [1000],
    "big": [2**62],
    "twice": [1, 2, 1, 1],
    "scales": np.float32([1, 1, 2, 1]),
    "filters": np.ones((8, 3, 3, 3), np.float32),
    "real": np.float32([4, 1e20]),
}
ONES = {"value": numpy_helper.from_array(np.ones(1, np.int64))}


def result(*steps):
    """What is known after steps such as ("y = Add x x", attributes), and the inputs' sizes."""
    nodes = [make_node("Shape", ["x"], ["shape"]), make_node("Gather", ["shape", "2"], ["h"])]
    for text, attributes in (step if isinstance(step, tuple) else (step, {}) for step in steps):
        output, _, op, *inputs = text.split()
        nodes.append(make_node(op, [name.strip("_") for name in inputs], [output], **attributes))
    return inferred(make_model(nodes, INPUTS, {}, constants=CONSTANTS))


def spelled(sizes):
    return " ".join("?" if "?" in str(s) or s is None else str(s).replace("'", "") for s in sizes)


@pytest.mark.parametrize(
    ("steps", "sizes"),
    [
        (["y = Add x row"], "n 3 h w"),
        (["y = Where mask row x"], "n 3 h w"),
        (["y = Mul row five"], "1 5"),
        ([("m = Cast h", {"to": TensorProto.INT64}), "y = Range 0 m 1"], "h"),
        (["y = Range 1 h 1"], "?"),
        (["y = Range 0 h 2"], "?"),
        (["y = Slice x [0] end [2] [1]"], "n 3 h w"),
        (["y = Slice x [-1] start [3] [-1]"], "n 3 h w"),
        (["y = Slice x [0] far [2]"], "n 3 ? w"),
        (["y = Slice x [1] end [2]"], "n 3 ? w"),
        (["y = Slice x [0] end [2] [2]"], "n 3 ? w"),
        (["y = Slice x list list [2]"], "n 3 ? w"),
        (["y = Resize any _ _ shape"], "n 3 h w"),
        (["y = Slice x [0] end k"], "? ? ? ?"),
        ([("y = Concat x x", {"axis": 1})], "n 6 h w"),
        ([("y = Concat a b", {"axis": 0})], "? 1"),
        (["y = ScatterND x places five"], "n 3 h w"),
        (["y = Tile x twice"], "n 6 h w"),
        (["y = Expand row shape"], "n 3 h w"),
        (["y = ConstantOfShape shape"], "n 3 h w"),
        ([("y = Gather x 0", {"axis": 1})], "n h w"),
        (["u = Unsqueeze row [2]", "y = Squeeze u [0]"], "w 1"),
        ([("y = Conv x filters", {"pads": [1, 0, 1, 0]})], "n 8 h ?"),
        (["y = Resize x _ scales"], "n 3 2*h w"),
    ],
)
def test_dynamic_sizes_pass_through(steps, sizes):
    assert spelled(map(nominal, result(*steps)["y"].dims)) == sizes


def test_two_axes_of_one_name_may_differ():
    found = result("w = Gather shape [3]", "s = Shape row", "v = Gather s [1]", "y = Equal w v")
    assert found["x"].dims[3] != found["row"].dims[1]
    assert found["y"].constant is None


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(3, 2, 1), (2, 2, 0), (3, 1, 0), (5, 3, 1)])
def test_a_size_that_nodes_compute_equals_the_one_that_pooling_gives(kernel, stride, pad):
    window = {"kernel_shape": [kernel, 1], "strides": [stride, 1], "pads": [pad, 0, pad, 0]}
    steps = [("once = MaxPool x", window), ("twice = MaxPool once", window)]
    for name, value in {"spare": kernel - 2 * pad, "stride": stride}.items():
        steps.append((f"{name} = Constant", {"value_int": value}))
    for old, new in ("h", "half"), ("half", "quarter"):  # PyTorch's formula
        steps += [f"{old}1 = Sub {old} spare", f"{old}2 = Div {old}1 stride"]
        steps += [f"{new} = Add 1 {old}2"]
    found = result(*steps)
    assert found["half"].content == found["once"].dims[2] != found["half2"].content
    assert found["quarter"].content == found["twice"].dims[2] != found["half"].content


def test_a_size_that_is_padded_to_a_multiple_is_known_again():
    steps = ["back = Mul -1 h", "more = Mod back 5", "padded = Add h more", "half = Div padded 2"]
    found = result(*steps, "one = Range 0 half 1", "other = Range 0 half 1", "all = Range 0 h 1")
    assert found["one"].dims == found["other"].dims != found["all"].dims


def test_the_expand_that_pytorch_exports():
    tensors = result(
        "tall = Unsqueeze h [0]",
        ("to = Concat k [2] tall [-1]", {"axis": 0}),
        "count = Shape to",
        ("ones = ConstantOfShape count", ONES),
        "marks = Mul ones -1",
        "open = Equal to marks",
        "sizes = Where open ones to",
        "y = Expand row sizes",
    )
    assert spelled(map(nominal, tensors["y"].dims)) == "? 2 h w"


def test_sizes_that_broadcast_give_one_size_that_absorbs_them():
    steps = ["ab = Add a b", "ba = Mul b a", "aba = Sub ab a", "bc = Div b c"]
    found = result(*steps, "left = Add ab c", "right = Add a bc", "twice = Add ab bc")
    size = {name: tensor.shape and tensor.shape[0] for name, tensor in found.items()}
    assert size["ab"] == size["ba"] == size["aba"]
    assert size["left"] == size["right"] == size["twice"]
    assert len({size[name] for name in ("a", "b", "ab", "bc", "left")}) == 5


@pytest.mark.parametrize(
    ("steps", "content"),
    [
        (["y = Neg twice"], "-1 -2 -1 -1"),
        (["y = Neg shape"], "? -3 ? ?"),
        (["y = Range 5 0 -1"], "5 4 3 2 1"),
        (["y = Tile shape [2]"], "n 3 h w n 3 h w"),
        (["y = Reciprocal scales"], "1.0 1.0 0.5 1.0"),
        (["m = Neg 5", "y = Div m [2]"], "-2"),
        (["y = Div [3] 0"], None),
        (["y = Mod [3] 0"], None),
        (["y = Mul big 2"], None),
        (["y = Neg start"], None),
        ([("y = Cast big", {"to": TensorProto.INT32})], None),
        ([("y = Cast real", {"to": TensorProto.INT64})], None),
        ([("y = Cast shape", {"to": TensorProto.BOOL})], None),
    ],
)
def test_small_contents(steps, content):
    found = result(*steps)["y"].content
    assert (None if found is None else spelled(found.tolist())) == content
