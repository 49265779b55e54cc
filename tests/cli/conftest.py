"""A working folder with a few models, and the command run in it."""

import shlex
import shutil
from pathlib import Path

import pytest
from onnx import helper

from tests.support import FIXTURES
from tests.support.commands import main
from tests.support.files import save_nodes
from tests.support.models import sampler


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FIXTURES / "raft_lookup.onnx", "in.onnx")
    save_nodes(
        "invalid.onnx",
        sampler(y="a", name="first", mode="lanczos"),
        sampler(name="second", padding_mode="x"),
    )
    save_nodes(
        "mystery.onnx",
        sampler(y="s", name="warp"),
        helper.make_node("Mystery", "s", "y", domain="my"),
    )
    Path("out.onnx").write_text("as it was")


@pytest.fixture
def command(capsys):
    """Run a command line; return its exit code, standard output and standard error."""

    def run(line):
        with pytest.raises(SystemExit) as caught:
            main(shlex.split(line))
        return caught.value.code, *capsys.readouterr()

    return run
