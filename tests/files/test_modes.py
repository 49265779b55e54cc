"""A copy of some weights is no more readable than they are."""

import os
import stat

import pytest

import gsrewrite
from gsrewrite.files.write import narrowed_mode
from tests.support.files import save_with_weights, weighted
from tests.support.optional import posix

pytestmark = posix


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("private", [0o600, 0o640])
@pytest.mark.parametrize("external", [False, True])
def test_private_weights_stay_private(external, private, exists, tmp_path):
    source = save_with_weights(weighted(), tmp_path / "in" / "m.onnx", ("a", "b") * external)
    (source.with_name("b") if external else source).chmod(private)
    out = tmp_path / "out.onnx"
    if exists:
        out.touch()
    gsrewrite.rewrite_file(source, out)
    expected = {"out.onnx": 0o644, "out.onnx.data": private} if external else {"out.onnx": private}
    assert {path.name: mode(path) for path in tmp_path.glob("out*")} == expected


def test_a_more_readable_copy_is_not_used_again(tmp_path):
    source = save_with_weights(weighted(), tmp_path / "in" / "m.onnx")
    gsrewrite.rewrite_file(source, tmp_path / "out.onnx")
    source.with_name("weights.bin").chmod(0o600)
    gsrewrite.rewrite_file(source, tmp_path / "out.onnx")
    assert [mode(path) for path in tmp_path.glob("out.onnx.*.data")] == [0o600]


def test_another_group_gains_nothing(tmp_path):
    (source := tmp_path / "source").touch(0o640)
    assert narrowed_mode(0o664, source.stat().st_gid, [source]) == 0o660
    assert narrowed_mode(0o664, source.stat().st_gid + 1, [source]) == 0o600
