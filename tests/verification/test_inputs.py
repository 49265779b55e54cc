"""Given inputs are held to the model, and made-up ones follow --shape."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import gsrewrite
from tests.support import make_model, sampler_model
from tests.support.models import GRID, X, unary

MODEL = sampler_model(X, GRID, dynamic=(0,))
REWRITTEN = gsrewrite.rewrite(MODEL)
EXPECTED_X = "'x' float32 [x0, 3, 5, 7]"


def refusal(**options):
    with pytest.raises(gsrewrite.InputError) as caught:
        gsrewrite.verify(MODEL, REWRITTEN, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("arrays", "found"),
    [
        ({"image": X, "grid": GRID}, "['image', 'grid']"),
        ({"grid": GRID}, "['grid']"),
        ({"x": X, "grid": GRID, "extra": X}, "'extra'"),
        ({}, "[]"),
        ({"x": X.astype(np.float64), "grid": GRID}, "'x' float64"),
        ({"x": X[0], "grid": GRID}, "[3, 5, 7]"),
        ({"x": X[:, :2], "grid": GRID}, "[2, 2, 5, 7]"),
    ],
)
def test_wrong_arrays_are_told_what_was_expected(arrays, found, tmp_path):
    np.savez(path := tmp_path / "inputs.npz", **arrays)
    for message in (refusal(inputs=path), refusal(inputs=arrays)):
        fault, expected = message.split(", but the model expects ")
        assert found in fault
        assert EXPECTED_X in expected
    assert "inputs.npz" in refusal(inputs=path)


@pytest.mark.parametrize("inputs", [X, [X, GRID], 3])
def test_inputs_without_names_are_refused(inputs):
    assert EXPECTED_X in refusal(inputs=inputs)


class Witness:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Witness(witness := tmp_path / "unpickled")])
    np.savez(tmp_path / "objects.npz", x=objects, grid=GRID)
    objects.dump(tmp_path / "pickle.npz")
    assert "never unpickled" in refusal(inputs=tmp_path / "objects.npz")
    assert "not an .npz file" in refusal(inputs=tmp_path / "pickle.npz")
    assert not witness.exists()


@pytest.mark.parametrize("damage", ["missing", "folder", "empty", "npy", "cut", "flipped"])
def test_an_unreadable_file_is_named(damage, tmp_path):
    np.savez_compressed(good := tmp_path / "good.npz", x=X, grid=GRID)
    np.save(tmp_path / "x.npy", X)
    data, path = good.read_bytes(), tmp_path / "bad.npz"
    contents = {
        "empty": b"",
        "npy": (tmp_path / "x.npy").read_bytes(),
        "cut": data[:-40],
        "flipped": data[:100] + bytes(50) + data[150:],
    }
    if damage in contents:
        path.write_bytes(contents[damage])
    elif damage == "folder":
        path.mkdir()
    message = refusal(inputs=path)
    assert message.startswith(f"cannot read {path}: ")
    assert "numpy.savez" in message


def test_every_set_of_inputs_is_compared(tmp_path):
    np.savez(path := tmp_path / "negative.npz", x=np.float32([1, -1, 2]))
    models, positive = (unary("Relu", ["n"]), unary("Abs", ["n"])), {"x": np.float32([1, 2])}
    assert gsrewrite.verify(*models, inputs=positive)
    assert not gsrewrite.verify(*models, inputs=[positive, path, positive])


def test_an_npy_file_feeds_a_single_input(tmp_path):
    models = unary("Relu", ["n"]), unary("Abs", ["n"])
    for values in ([1, 2], [1, -2]):
        np.save(tmp_path / "x.npy", np.float32(values))
        assert gsrewrite.verify(*models, inputs=tmp_path / "x.npy").passed == (min(values) > 0)


@pytest.mark.parametrize("named", [False, True])
def test_test_data_sets(named, tmp_path):
    """Eleven inputs, so that input_10 must not come before input_2. Only the last one matters."""
    names = [f"i{number}" for number in range(11)]
    ends = dict.fromkeys(names, (np.float32, [1])), {"y": (np.float32, [1])}
    models = [make_model([helper.make_node(op, ["i10"], ["y"])], *ends) for op in ("Relu", "Abs")]
    for number, last in enumerate([1, -1]):
        (folder := tmp_path / f"test_data_set_{number}").mkdir()
        for index, name in enumerate(names[::-1] if named else names):
            values = np.float32([last if name == "i10" else -last])
            tensor = numpy_helper.from_array(values, name if named else None)
            onnx.save_tensor(tensor, folder / f"input_{index}.pb")
        assert gsrewrite.verify(*models, inputs=folder).passed == (last > 0)
    assert not gsrewrite.verify(*models, inputs=tmp_path)
    (folder / "input_3.pb").write_bytes(b"damaged")
    with pytest.raises(gsrewrite.InputError, match=r"cannot read .*input_3"):
        gsrewrite.verify(*models, inputs=folder)


def test_a_sequence_is_made_up_or_given():
    def joined(op):
        nodes = (
            helper.make_node("ConcatFromSequence", "x", "c", axis=0),
            helper.make_node(op, "c", "y"),
        )
        model = make_model(nodes, {}, {"y": (np.float32, [None])})
        model.graph.input.append(
            helper.make_tensor_sequence_value_info("x", TensorProto.FLOAT, ["n"])
        )
        return model

    models = joined("Relu"), joined("Abs")
    assert gsrewrite.verify(*models, inputs={"x": [np.float32([1]), np.float32([2, 3])]})
    assert [each.passed for each in gsrewrite.verify(*models).comparisons] == [False]


def test_random_inputs_are_seeded():
    assert gsrewrite.verify(MODEL, REWRITTEN) == gsrewrite.verify(MODEL, REWRITTEN)


def test_a_shape_sets_every_size_of_its_name():
    inputs = {name: (np.float32, ["n", 3]) for name in "ab"}
    nodes = [helper.make_node("Add", ["a", "b"], ["s"]), helper.make_node("Reshape", "st", "y")]
    model = make_model(nodes, inputs, {"y": (np.float32, [15])}, constants={"t": [15]})
    assert "pass --inputs or --shape" in gsrewrite.verify(model, model).diagnosis
    assert gsrewrite.verify(model, model, shapes={"b": (5, 3)})


@pytest.mark.parametrize("shapes", [{"x": [2, 3, 5]}, {"x": [2, 4, 5, 7]}, {"image": [2, 3, 5, 7]}])
def test_a_shape_that_does_not_fit_is_refused(shapes):
    assert EXPECTED_X in refusal(shapes=shapes)


@pytest.mark.parametrize("batch", [-1, 2**62, 1.5])
def test_an_impossible_shape_is_refused(batch):
    assert "cannot make up 'x'" in refusal(shapes={"x": [batch, 3, 5, 7]})


def test_shapes_and_inputs_exclude_each_other():
    assert "--shape" in refusal(inputs={"x": X, "grid": GRID}, shapes={"x": X.shape})


def test_an_input_of_unknown_rank_needs_a_shape():
    model = unary("Identity", None)
    with pytest.raises(gsrewrite.InputError, match="pass --shape"):
        gsrewrite.verify(model, model)
    assert gsrewrite.verify(model, model, shapes={"x": [2, 3]})


@pytest.mark.parametrize("shape", [[], [3]])
@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8, np.int64, bool])
def test_inputs_of_any_number_type_are_made_up(dtype, shape):
    model = unary("Identity", shape, dtype)
    (output,) = gsrewrite.verify(model, model).comparisons
    assert (output.passed, output.error, output.ran[:12]) == (True, 0, "ONNX Runtime")


def test_an_input_with_a_default_is_optional():
    nodes = [helper.make_node("Add", ["x", "bias"], ["y"])]
    one = np.ones(2, np.float32)
    models = [
        make_model(nodes, {"x": one, "bias": one}, {"y": one}, constants={"bias": one * k})
        for k in (1, 2)
    ]
    assert not gsrewrite.verify(*models)
    assert not gsrewrite.verify(*models, inputs={"x": one})
    assert gsrewrite.verify(*models, inputs={"x": one, "bias": one})


@pytest.mark.parametrize("batch", [1, 2])
def test_made_up_boxes_have_a_valid_batch_index(batch):
    options = {"output_height": 2, "output_width": 2, "sampling_ratio": 0, "spatial_scale": 1.0}
    node = helper.make_node("MMCVRoiAlign", "xr", "y", domain="mmcv", aligned=1, **options)
    inputs = {"x": (np.float32, [batch, 2, 9, 9]), "r": (np.float32, [32, 5])}
    model = make_model([node], inputs, {"y": (np.float32, [32, 2, 2, 2])})
    assert gsrewrite.verify(model, gsrewrite.rewrite(model)).diagnosis == ""
