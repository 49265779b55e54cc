"""Ordinary files open, and nothing is lost when they are written."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import gsrewrite
from gsrewrite.files import read
from tests.support import op_types
from tests.support.commands import invoke, invoke_in_new_process
from tests.support.files import contents, save_with_weights, weighted
from tests.support.models import X
from tests.support.optional import posix
from tests.support.oracles import linear
from tests.support.running import assert_gives_all

WEIGHTED_FEEDS = {"x": X, "flag": np.array(True)}


def assert_rewritten(path, factor=1):
    assert "GridSample" not in op_types(onnx.load(path, "protobuf", load_external_data=False))
    assert_gives_all(path, WEIGHTED_FEEDS, [linear(15 * factor * X)])


@pytest.mark.parametrize(
    "name",
    ["M.ONNX", "model", "m.json", "m.textproto", "a b/模型 é.onnx", "v1...onnx", "x" * 250]
    + ["a:b.onnx"] * (os.name == "posix"),
    ids=lambda name: name[:12],
)
def test_any_name(name, tmp_path):
    source, destination = (
        save_with_weights(weighted(), tmp_path / "in" / name),
        tmp_path / "out" / name,
    )
    destination.parent.mkdir(parents=True)
    gsrewrite.rewrite_file(source, destination)
    assert gsrewrite.check(destination).ok
    assert_rewritten(destination)


@pytest.mark.parametrize("locations", [(), ("w",), ("a", "b.bin", "sub folder/c", "./d")])
def test_weights_follow_the_output(locations, tmp_path, monkeypatch):
    source = save_with_weights(weighted(), tmp_path / "in" / "model.onnx", locations)
    before, loaded = contents(source.parent), gsrewrite.rewrite(source)
    monkeypatch.chdir(tmp_path)
    report = gsrewrite.rewrite_file("in/model.onnx", "out.onnx")
    assert contents(source.parent) == before
    shutil.rmtree(source.parent)
    assert sorted(os.listdir()) == ["out.onnx", "out.onnx.data"][: 1 + bool(locations)]
    assert report.bytes_after == sum(map(os.path.getsize, os.listdir()))
    assert_rewritten(tmp_path / "out.onnx")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert loaded == gsrewrite.rewrite(weighted())


@pytest.mark.parametrize("length", [None, "0"])
def test_a_length_may_be_left_out(length, tmp_path):
    path = save_with_weights(model := weighted(), tmp_path / "in.onnx")
    entries = model.graph.initializer[0].external_data
    del entries[1:]
    if length:
        entries.add(key="length", value=length)
    path.write_bytes(model.SerializeToString())
    gsrewrite.rewrite_file(path, tmp_path / "out.onnx")
    assert_rewritten(tmp_path / "out.onnx")


def test_a_model_proto_keeps_its_references_to_weights(tmp_path):
    path = save_with_weights(weighted(), tmp_path / "in.onnx")
    result = gsrewrite.rewrite(onnx.load(path, load_external_data=False))
    path.write_bytes(result.SerializeToString())
    assert_rewritten(path)


@posix
@pytest.mark.parametrize("in_place", [False, True])
def test_the_hugging_face_cache(in_place, tmp_path):
    source = save_with_weights(
        weighted(), tmp_path / "snapshot" / "onnx" / "model.onnx", ("model.onnx_data",)
    )
    (blobs := tmp_path / "blobs").mkdir()
    for number, file in enumerate(list(source.parent.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../../blobs/{number}")
    before, destination = contents(blobs), source if in_place else tmp_path / "out.onnx"
    gsrewrite.rewrite_file(source, destination)
    assert contents(blobs) == before
    assert_rewritten(destination)


@posix
def test_a_link_to_a_model_finds_the_weights_beside_its_target(tmp_path):
    (tmp_path / "latest.onnx").symlink_to(
        save_with_weights(weighted(), tmp_path / "v1" / "model.onnx")
    )
    gsrewrite.rewrite_file(tmp_path / "latest.onnx", tmp_path / "out.onnx")
    assert_rewritten(tmp_path / "out.onnx")


@posix
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_output_that_is_a_link_is_replaced_and_not_written_through(link, tmp_path):
    source = save_with_weights(weighted(), tmp_path / "in.onnx")
    link(source, tmp_path / "out.onnx")
    before = source.read_bytes()
    gsrewrite.rewrite_file(source, tmp_path / "out.onnx")
    assert source.read_bytes() == before
    assert_rewritten(tmp_path / "out.onnx")


@pytest.mark.parametrize("locations", [(), ("model.onnx.data",), ("a", "sub/b")])
def test_in_place(locations, tmp_path):
    path = save_with_weights(weighted(), tmp_path / "model.onnx", locations)
    path.chmod(0o640)
    before, mode = contents(tmp_path), path.stat().st_mode
    for _ in range(2):
        gsrewrite.rewrite_file(path, tmp_path / "." / "model.onnx")
        assert contents(tmp_path) == before | {Path("model.onnx"): path.read_bytes()}
        assert path.stat().st_mode == mode
        assert_rewritten(path)


def test_a_weight_file_is_reused_if_identical_and_never_overwritten(tmp_path):
    first, second = (save_with_weights(weighted(n), tmp_path / str(n) / "in.onnx") for n in (1, 2))
    gsrewrite.rewrite_file(first, out := tmp_path / "out.onnx")
    before = contents(tmp_path)
    gsrewrite.rewrite_file(first, out)
    assert contents(tmp_path) == before
    shutil.copy(out, tmp_path / "neighbour.onnx")
    for _ in range(2):
        gsrewrite.rewrite_file(second, out)
    assert len(list(tmp_path.glob("*.data"))) == 2
    assert_rewritten(out, factor=2)
    assert_rewritten(tmp_path / "neighbour.onnx", factor=1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("weights.bin", "holds a model's weights"),
        ("other.onnx.data", "holds a model's weights"),
        ("folder", "it is a folder"),
        ("nowhere/out.onnx", "folder does not exist"),
        ("x" * 300, "cannot write"),
    ],
    ids=lambda each: each[:16],
)
def test_outputs_that_are_refused(name, message, tmp_path):
    source = save_with_weights(weighted(), tmp_path / "in.onnx")
    save_with_weights(weighted(), tmp_path / "other.onnx", ("other.onnx.data",))
    (tmp_path / "folder").mkdir()
    before = contents(tmp_path)
    with pytest.raises(gsrewrite.InputError, match=message):
        gsrewrite.rewrite_file(source, tmp_path / name)
    assert contents(tmp_path) == before


@posix
@pytest.mark.parametrize("name", ["in.onnx", "out.onnx"])
def test_a_full_disk(name, tmp_path):
    source = save_with_weights(weighted(), tmp_path / "in.onnx")
    (tmp_path / "out.onnx").write_bytes(b"an earlier result")
    before = contents(tmp_path)
    room = "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"  # for the weights alone
    result = invoke_in_new_process(source, tmp_path / name, setup=room)
    assert (result.returncode, contents(tmp_path)) == (2, before)
    assert "make room" in result.stderr and "Traceback" not in result.stderr


@posix
@pytest.mark.parametrize("moment", ["os.fsync", "Path.replace"])
def test_a_kill_while_writing_or_between_the_weights_and_the_model(moment, tmp_path):
    first, second = (save_with_weights(weighted(n), tmp_path / str(n) / "in.onnx") for n in (1, 2))
    gsrewrite.rewrite_file(first, out := tmp_path / "out.onnx")
    kill = f"from pathlib import Path\n{moment} = lambda *_: os.kill(os.getpid(), signal.SIGKILL)"
    assert invoke_in_new_process(second, out, setup=kill).returncode == -signal.SIGKILL
    assert_rewritten(out, factor=1)
    gsrewrite.rewrite_file(second, out)
    assert_rewritten(out, factor=2)


@posix
def test_a_read_only_folder():
    with tempfile.TemporaryDirectory() as name:  # unlike tmp_path, another user can reach it
        source = save_with_weights(weighted(), Path(name, "in.onnx"))
        before, user = contents(Path(name)), os.geteuid()
        gsrewrite.rewrite(source)  # whatever is imported late is imported now
        for path, mode in [*((file, 0o444) for file in Path(name).iterdir()), (name, 0o555)]:
            os.chmod(path, mode)
        os.seteuid(user or 65534)  # no folder is read-only for root
        try:
            with pytest.raises(gsrewrite.InputError, match=r"cannot write .*Permission denied"):
                gsrewrite.rewrite_file(source, source)
        finally:
            os.seteuid(user)
            os.chmod(name, 0o700)
        assert contents(Path(name)) == before


@pytest.mark.parametrize("in_place", [False, True])
def test_a_model_that_outgrows_protobuf_gets_external_data(in_place, tmp_path, monkeypatch):
    """The limit is lowered here. tests/benchmarks/scale.py meets the real one."""
    source = save_with_weights(model := weighted(), tmp_path / "in.onnx")
    numbers = np.arange(10_000, dtype=np.float32)
    brain = TensorProto(
        name="brain", data_type=TensorProto.BFLOAT16, dims=[2000], int32_data=[7] * 2000
    )
    typed = helper.make_tensor("typed", TensorProto.FLOAT, numbers.shape, numbers)
    model.graph.initializer.extend([numpy_helper.from_array(numbers, "raw"), typed, brain])
    source.write_bytes(model.SerializeToString())
    monkeypatch.setattr(read, "LARGEST_PROTOBUF", source.stat().st_size)
    destination = source if in_place else tmp_path / "out.onnx"
    result = invoke(source, destination, "--verify")
    assert result.exit_code == 0, result.output
    assert destination.stat().st_size <= read.LARGEST_PROTOBUF
    assert_rewritten(destination)
    *moved, kept = onnx.load(destination).graph.initializer[-3:]
    assert [numpy_helper.to_array(tensor).tolist() for tensor in moved] == [numbers.tolist()] * 2
    assert kept == brain
