"""What the command prints for a person, whatever the names and the terminal."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import onnx
import pytest
from onnx import helper

from tests.support import ROOT, op_types
from tests.support.files import save_nodes
from tests.support.models import sampler

MODULE = [sys.executable, "-m", "gsrewrite"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}


def test_the_table_groups_samplers_and_gives_true_counts(command):
    status, out, err = command("in.onnx out.onnx --target TensorRT")
    assert (status, err) == (0, "")
    assert re.search(r"^GridSample 4-D linear/zeros aligned +2 +\w", out, re.MULTILINE)
    before, after = (len(onnx.load(name).graph.node) for name in ("in.onnx", "out.onnx"))
    assert f"Nodes  {before} -> {after}\n" in out
    assert f"-> {Path('out.onnx').stat().st_size / 1000:.1f} kB\n" in out
    assert out.endswith("Wrote out.onnx for target tensorrt.\n")
    assert "GridSample" not in op_types(onnx.load("out.onnx"))


def test_check_groups_equal_samplers(command):
    save_nodes("many.onnx", *(sampler(y=y, name=y) for y in "abcy"), sampler(y="z", mode="nearest"))
    lines = command("check many.onnx")[1].splitlines()
    assert [line.split(" (")[0] for line in lines[1:-1]] == [
        "  GridSample 'a' and 3 more",
        "  GridSample 'z'",
    ]


def test_a_refusal_groups_equal_samplers(command):
    save_nodes("many.onnx", *(sampler(y=y, name=y) for y in "abcy"))
    status, _, err = command("many.onnx out.onnx --without Gather,GatherElements,MatMul,Conv,Mul")
    assert (status, err.count("GridSample '"), "GridSample 'a' and 3 more: " in err) == (1, 1, True)


def test_quiet_prints_nothing(command):
    assert command("in.onnx out.onnx --quiet --verify") == (0, "", "")


def test_other_custom_nodes_are_listed(command):
    status, out, _ = command("mystery.onnx out.onnx")
    assert (status, "Warning: 1 my::Mystery left as it is" in out) == (0, True)


def test_verify_prints_where_it_ran_and_the_verdict(command):
    save_nodes("zeros.onnx", sampler(name="warp"))
    save_nodes("border.onnx", sampler(name="warp", padding_mode="border"))
    command("zeros.onnx out.onnx")
    status, out, _ = command("verify zeros.onnx out.onnx --time")
    assert (status, out.splitlines()[-1]) == (0, "PASSED")
    assert re.search(r"1 sampler alone +ONNX Runtime \S+ CPU +NumPy reference", out)
    assert re.search(r"Latency  [\d.]+ ms -> [\d.]+ ms", out)
    status, out, _ = command("verify border.onnx out.onnx")
    assert (status, out.splitlines()[-1][:29]) == (1, "FAILED: a sampler is at fault")
    status, out, _ = command("verify border.onnx out.onnx --json")
    assert (status, json.loads(out)["ok"], json.loads(out)["passed"]) == (1, False, False)


HOSTILE = "a\x1b[2J\x9b\r\x07\u202e\nPASSED[red]{0}"


@pytest.mark.parametrize(
    "line",
    [
        "check named.onnx refused.onnx twice.onnx",
        "named.onnx out.onnx",
        "named.onnx out.onnx --verify",
        "named.onnx out.onnx --opset 11",
        "refused.onnx out.onnx --json",
        "twice.onnx out.onnx",
        "verify output.onnx output.onnx",
    ],
)
def test_names_from_a_model_stay_text(command, line):
    foreign = helper.make_node(HOSTILE, ["s"], ["y"], HOSTILE + "2", domain=HOSTILE)
    save_nodes("named.onnx", sampler(y="s", name=HOSTILE), foreign)
    save_nodes("refused.onnx", sampler(name=HOSTILE, mode=HOSTILE))
    save_nodes("twice.onnx", sampler(y=HOSTILE, name="a"), sampler(y=HOSTILE, name="b"))
    save_nodes("output.onnx", sampler(y=HOSTILE, name="warp"))
    text = "".join(command(line)[1:])
    assert "\\x1b[2J" in text
    assert text.replace("\n", "").isprintable()
    assert "\nPASSED[red]" not in text


def test_the_module_runs_in_an_ascii_locale():
    shutil.copy("in.onnx", "模型.onnx")
    environment = {**ENVIRONMENT, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*MODULE, "check", "模型.onnx"], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
    assert done.stdout.startswith(rb"FAILED \u6a21\u578b.onnx")


def test_progress_shows_on_a_terminal_and_is_wiped():
    ours, theirs = pytest.importorskip("pty").openpty()
    line = [*MODULE, "in.onnx", "out.onnx", "--verify", "--json"]
    out = subprocess.check_output(line, stderr=theirs, env=ENVIRONMENT)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # the end of a terminal's output
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert json.loads(out)["ok"]
    assert b"Rewriting 2/2" in shown
    assert b"Running the original model" in shown
    assert shown.endswith(b"\r" + b" " * 40 + b"\r")
