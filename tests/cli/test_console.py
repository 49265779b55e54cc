"""The exit code tells the truth about OUT, whatever becomes of the terminal."""

import os
from pathlib import Path

import pytest

from tests.support.commands import invoke_in_new_process
from tests.support.optional import posix

BROKEN = {
    "a closed pipe": "reader, writer = os.pipe(); os.close(reader); os.dup2(writer, 1)",
    "a full disk": "os.dup2(os.open('/dev/full', os.O_WRONLY), 1)",
    "no streams": "import sys; os.close(1); os.close(2); sys.stdout = sys.stderr = None",
}


def run(how, *words):
    if "/dev/full" in BROKEN[how] and not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    words = [os.path.abspath(word) if word.endswith(".onnx") else word for word in words]
    done = invoke_in_new_process(*words, setup=BROKEN[how])
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr
    return done


@posix
@pytest.mark.parametrize("how", BROKEN)
def test_a_rewrite_that_is_written_exits_with_0(how):
    done = run(how, "in.onnx", "out.onnx", "--json")
    assert (done.returncode, Path("out.onnx").read_bytes() != b"as it was") == (0, True)
    assert ("cannot write to standard output" in done.stderr) == (how == "a full disk")


@posix
def test_a_verdict_that_cannot_be_written_is_no_pass():
    assert run("a full disk", "check", "in.onnx", "--target", "onnxruntime").returncode == 2


@pytest.mark.parametrize("line", ["in.onnx out.onnx --verify", "verify in.onnx in.onnx"])
def test_ctrl_c(command, line, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("gsrewrite.verification.checks.verify", interrupt)
    before = sorted(os.listdir())
    assert command(line) == (130, "", "Interrupted.\n")
    assert (sorted(os.listdir()), Path("out.onnx").read_text()) == (before, "as it was")


@posix
def test_sigterm_cleans_up_as_ctrl_c_does():
    setup = "import gsrewrite.workflows as w; w._gate = lambda *_: signal.raise_signal(15)"
    before, paths = sorted(os.listdir()), map(os.path.abspath, ["in.onnx", "out.onnx"])
    done = invoke_in_new_process(*paths, "--verify", setup=setup)
    assert (done.returncode, done.stderr) == (143, "Interrupted.\n")
    assert (sorted(os.listdir()), Path("out.onnx").read_text()) == (before, "as it was")
