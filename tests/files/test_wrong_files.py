"""A wrong file gets one message that names the cause and the way out, and nothing is written."""

import io
import os
import pickle
import re
import zipfile

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import gsrewrite
from tests.support import make_model
from tests.support.commands import invoke
from tests.support.files import contents, save_with_weights, weighted
from tests.support.models import FEEDS, GRID, IMAGE, X, sampler
from tests.support.optional import posix
from tests.support.scopes import call, function

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
PAGE = b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>"
WHOLE = weighted().SerializeToString()
ESCAPE = "\x1b[31m\x1b]0;title\x07\r\n\u202e"


def archive():
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as checkpoint:
        checkpoint.writestr("archive/data.pkl", pickle.dumps({}))
    return stream.getvalue()


def assert_refused(path, message, *options, status=2):
    before = contents(path.parent)
    words = [path, path.with_name("out.onnx"), *options]
    result = invoke(*words, catch_exceptions=False, color=True)
    assert result.exit_code == status
    assert re.search(message, result.output), result.output
    lines = result.output.removesuffix("\n").split("\n")
    assert len(lines) == (1 if status == 2 else 2) and all(map(str.isprintable, lines))
    assert contents(path.parent) == before


@pytest.mark.parametrize(
    ("data", "message"),
    [
        pytest.param(b"", "empty: export or download", id="empty"),
        pytest.param(WHOLE[: len(WHOLE) // 2], "truncated.*download it again", id="half"),
        pytest.param(WHOLE[:2], "truncated.*download it again", id="two bytes"),
        pytest.param(LFS, "Git LFS pointer.*git lfs pull", id="lfs"),
        pytest.param(PAGE, "web page.*raw file", id="html"),
        pytest.param(archive(), "PyTorch checkpoint.*torch.onnx.export", id="zip"),
        pytest.param(pickle.dumps({}, 2), "PyTorch checkpoint.*torch.onnx.export", id="pickle"),
        pytest.param(b"\x14\0\0\0ORTM" + bytes(50), r"\.ort file.*\.onnx file", id="ort"),
        pytest.param(b'{"irVersion": "8"}', "not an ONNX model.*binary", id="json"),
    ],
)
def test_files_that_are_no_model(data, message, tmp_path):
    (path := tmp_path / "in.onnx").write_bytes(data)
    assert_refused(path, message)
    for entry in (gsrewrite.rewrite, gsrewrite.check):
        with pytest.raises(gsrewrite.InputError, match=message):
            entry(path)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    data = make_model([sampler()], FEEDS, {"y": IMAGE}).SerializeToString()
    for length in range(1, len(data)):
        (tmp_path / "in.onnx").write_bytes(data[:length])
        with pytest.raises(gsrewrite.InputError, match="truncated"):
            gsrewrite.check(tmp_path / "in.onnx")


def test_a_missing_file_and_a_folder(tmp_path):
    assert_refused(tmp_path / "in.onnx", "No such file.*check the path")
    (tmp_path / "in.onnx").mkdir()
    assert_refused(tmp_path / "in.onnx", "is a folder: pass the .onnx file")


@posix
def test_a_pipe_is_not_waited_on(tmp_path):
    os.mkfifo(tmp_path / "in.onnx")
    assert_refused(tmp_path / "in.onnx", "not an ordinary file")


@posix
def test_a_file_over_two_gigabytes(tmp_path):
    (path := tmp_path / "in.onnx").write_bytes(WHOLE)
    os.truncate(path, 2**31)  # a hole, which takes no room
    with pytest.raises(gsrewrite.InputError, match=r"over 2 GB.*external data"):
        gsrewrite.check(path)
    path.unlink()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "'weights.bin'.* missing: put it beside"),
        (b"", "'weights.bin' is too short.*again"),
        (bytes(1000), "'weights.bin' is too short.*again"),
        (LFS, "'weights.bin'.*Git LFS pointer.*git lfs pull"),
        (PAGE, "'weights.bin'.*web page"),
    ],
    ids=["missing", "empty", "short", "lfs", "html"],
)
def test_wrong_weights(data, message, tmp_path):
    path = save_with_weights(weighted(), tmp_path / "in.onnx")
    (tmp_path / "weights.bin").unlink()
    if data is not None:
        (tmp_path / "weights.bin").write_bytes(data)
    assert_refused(path, message)


def with_entry(folder, key, value):
    """A model in a subfolder, with one changed reference. A copy of its weights lies outside."""
    path = save_with_weights(model := weighted(), folder / "model" / "in.onnx")
    save_with_weights(weighted(), folder / "in.onnx")
    next(e for e in model.graph.initializer[0].external_data if e.key == key).value = value
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    "location", ["../weights.bin", "a/../../weights.bin", "..\\weights.bin", "{}/weights.bin"]
)
def test_weights_outside_the_folder(location, tmp_path):
    path = with_entry(tmp_path, "location", location := location.format(tmp_path))
    assert_refused(path, f"'{re.escape(location)}'.* outside the model's folder")


@posix
@pytest.mark.parametrize(
    ("location", "to"), [("link", "../weights.bin"), ("link/weights.bin", "..")]
)
def test_weights_behind_a_link_that_leads_elsewhere(location, to, tmp_path):
    path = with_entry(tmp_path, "location", location)
    path.with_name("link").symlink_to(to)
    assert_refused(path, f"'{location}'.* a link out of the model's folder")


@pytest.mark.parametrize(
    ("key", "value"), [("offset", "-1"), ("offset", "x"), ("length", "3"), ("length", "-8")]
)
def test_a_wrong_offset_or_length(key, value, tmp_path):
    assert_refused(with_entry(tmp_path, key, value), "'grid' has a wrong offset or length")


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (["x", "grid"], {"mode": "lanczos"}, "lanczos"),
        (["x", "grid"], {"padding_mode": "wrap"}, "wrap"),
        (["x", "wide"], {}, "grid should have the shape"),
        (["x"], {}, "lacks grid"),
        (["x", ""], {}, "lacks grid"),
        (["x", "nowhere"], {}, "'nowhere' is defined nowhere"),
    ],
)
def test_an_invalid_sampler_is_named(inputs, options, message, tmp_path):
    node = make_node("GridSample", inputs, ["y"], "warp", **options)
    model = make_model([node], {**FEEDS, "wide": (np.float32, (2, 4, 6, 3))}, {"y": IMAGE})
    onnx.save(model, tmp_path / "in.onnx")
    assert_refused(tmp_path / "in.onnx", f"'warp': .*{message}", status=1)


@pytest.mark.parametrize(
    ("nodes", "functions", "status"),
    [
        ([sampler(name=ESCAPE, mode=ESCAPE)], [], 1),
        ([sampler(grid=ESCAPE)], [], 1),
        ([sampler("y", name=ESCAPE)], [], 2),
        ([sampler(y=ESCAPE), sampler(y=ESCAPE)], [], 2),
        ([call(ESCAPE)], [function(ESCAPE, [call(ESCAPE)])], 2),
    ],
    ids=["refused", "undefined", "cycle", "written twice", "recursive"],
)
def test_names_stay_text(nodes, functions, status, tmp_path):
    onnx.save(make_model(nodes, FEEDS, {"y": IMAGE}, functions=functions), tmp_path / "in.onnx")
    assert_refused(tmp_path / "in.onnx", r"\\x1b\[31m", status=status)


def test_a_weight_file_name_stays_text(tmp_path):
    assert_refused(with_entry(tmp_path, "location", ESCAPE), r"\\x1b\[31m")


def test_a_name_that_is_not_utf8(tmp_path):
    data = make_model([sampler(name="warp")], FEEDS, {"y": IMAGE}).SerializeToString()
    (tmp_path / "in.onnx").write_bytes(data.replace(b"warp", b"w\xff\xfep"))
    assert_refused(tmp_path / "in.onnx", "damaged: export")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": X, "grid": GRID}, r"\bx\b"),
        ({"x": X[:, :2], "grid": GRID}, r"2\D+3\D+5\D+7"),
        ({"x": X.astype(np.int32), "grid": GRID}, "float32"),
        ({"x": np.array([{}], object), "grid": GRID}, "in.npz"),
    ],
    ids=["names", "shapes", "types", "pickled"],
)
def test_a_wrong_inputs_file_says_what_was_expected(arrays, message, tmp_path):
    onnx.save(make_model([sampler()], FEEDS, {"y": IMAGE}), tmp_path / "in.onnx")
    np.savez(tmp_path / "in.npz", **arrays)
    assert_refused(tmp_path / "in.onnx", message, "--inputs", tmp_path / "in.npz")
