"""The commands: their options, their JSON, and how they exit."""

import json
import os
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import onnx
import pytest

import gsrewrite
from gsrewrite import report
from tests.support import ROOT, sampler_model
from tests.support.commands import main
from tests.support.models import GRID, X
from tests.support.targets import TARGETS


def test_json_has_each_node_and_a_schema_version(command):
    status, out, err = command("in.onnx out.onnx --json --verify")
    document = json.loads(out)
    assert (status, err, document["schema_version"], document["ok"]) == (0, "", 1, True)
    names = [node.name for node in onnx.load("in.onnx").graph.node if node.op_type == "GridSample"]
    assert [(s["name"], s["action"]) for s in document["samplers"]] == [
        (name, "replaced") for name in names
    ]
    sizes = [Path(name).stat().st_size for name in ("in.onnx", "out.onnx")]
    assert [document["bytes_before"], document["bytes_after"]] == sizes
    assert document["verification"]["passed"] is True


def test_the_manual_describes_every_option_and_json_field(command):
    manual = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    helps = "".join(command(f"{name} --help")[1] for name in ("", "check", "verify"))
    kinds = report.Report, report.Sampler, report.CustomNode, report.Verification, report.Comparison
    kinds += report.Loading, report.Blocker
    names = {*re.findall(r"--[a-z-]+", helps), *(f.name for kind in kinds for f in fields(kind))}
    assert [name for name in names if not re.search(f"`{name}[` ]", manual)] == []


def test_a_model_without_samplers_is_copied(command):
    command("in.onnx plain.onnx")
    status, out, _ = command("plain.onnx out.onnx")
    assert (status, out.startswith("No samplers found")) == (0, True)
    assert Path("out.onnx").read_bytes() == Path("plain.onnx").read_bytes()


FAILURES = [
    ("invalid.onnx out.onnx", 1, "'first': its mode is 'lanczos'"),
    ("invalid.onnx out.onnx", 1, "'second': its padding_mode"),
    ("mystery.onnx out.onnx --verify", 1, "verification failed"),
    ("mystery.onnx out.onnx --opset 13", 1, "verification at opset 13 failed"),
    ("absent.onnx out.onnx", 2, "cannot read absent.onnx"),
    ("in.onnx absent/out.onnx", 2, "cannot write"),
    ("in.onnx absent/", 2, "it is a folder"),
    ("in.onnx out.onnx/", 2, "it is a folder"),
    ("in.onnx out.onnx --atol 0 --rtol 0", 1, "verification failed"),
    ("in.onnx out.onnx --rtol nan", 2, "--rtol"),
    ("in.onnx out.onnx --target tpu", 2, "choose one of generic"),
    ("in.onnx out.onnx --opset 21", 2, "only downgrades"),
    ("in.onnx out.onnx --assume-rank 2", 2, "--assume-rank"),
    ("in.onnx out.onnx --inputs absent.npz", 2, "cannot read absent.npz"),
    ("in.onnx out.onnx --shape nobody=1x2", 2, "the model expects"),
    ("verify in.onnx absent.onnx", 2, "cannot read absent.onnx"),
    ("verify in.onnx in.onnx --atol -1", 2, "--atol"),
    ("check in.onnx --target tpu", 2, "choose one of generic"),
]


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(("line", "status", "message"), FAILURES)
def test_a_failure_is_one_message_and_changes_nothing(command, line, status, message, as_json):
    before = sorted(os.listdir())
    code, out, err = command(line + " --json" * as_json)
    assert (code, err.count("Error: "), message in err) == (status, 1, True)
    assert (sorted(os.listdir()), Path("out.onnx").read_text()) == (before, "as it was")
    if as_json:
        document = json.loads(out)
        assert (document["schema_version"], document["ok"]) == (1, False)
        assert message in document["error"]


@pytest.mark.parametrize(
    "line",
    ["", "in.onnx", "check", "verify in.onnx", "targets tpu", "a b --what", "a b --shape 1x3"],
)
def test_wrong_usage_exits_with_2(command, line):
    status, out, err = command(line)
    assert (status, out, "Error" in err) == (2, "", True)


def test_shapes_and_input_files_reach_the_gate(command):
    onnx.save(sampler_model(X, GRID, dynamic=(0, 2, 3)), "open.onnx")
    np.savez("empty.npz", x=X[:0], grid=GRID[:0])
    np.savez("full.npz", x=X, grid=GRID)
    assert command("open.onnx out.onnx --shape x=1x3x9x8 --shape grid=1,4,6,2")[0] == 0
    assert command("verify open.onnx out.onnx --shape x=1x3x9x8 --shape grid=3x4x6x2")[0] == 1
    assert "which is empty" in command("verify open.onnx out.onnx --inputs empty.npz")[1]
    assert command("verify open.onnx out.onnx --inputs full.npz --inputs empty.npz")[0] == 0


@pytest.mark.parametrize(
    ("given", "shapes"),
    [
        ("a:1x3x8x8,b:1x4", {"a": [1, 3, 8, 8], "b": [1, 4]}),
        ("a=1,3,b=2", {"a": [1, 3], "b": [2]}),
        ("'input:0':1x3,input:1:2,7:4x5", {"input:0": [1, 3], "input:1": [2], "7": [4, 5]}),
        ("x:0=2x3", {"x:0": [2, 3]}),
        ("a=", {"a": []}),
        ("a:scalar,b:2", {"a": [], "b": [2]}),
    ],
)
def test_the_ways_to_write_shapes(given, shapes):
    assert main.make_context("gsrewrite", ["a", "b", "--shape", given]).params["shapes"] == shapes


def test_check_goes_on_after_a_bad_file(command):
    status, out, err = command("check absent.onnx invalid.onnx in.onnx --target tensorrt --json")
    models = json.loads(out)["models"]
    assert (status, [model["ok"] for model in models]) == (2, [False, False, True])
    assert err == f"Error: {models[0]['error']}\n"


def test_the_hook_checks_onnx_files():
    hook = dict(re.findall(r"(\w+): (.+)", (ROOT / ".pre-commit-hooks.yaml").read_text()))
    names = ["a/b.onnx", "B.ONNX", "b.onnx.data", "onnx"]
    assert [name for name in names if re.search(hook["files"], name)] == names[:2]
    assert hook["entry"] == "gsrewrite check"


def test_targets_lists_and_shows_each(command):
    status, out, _ = command("targets")
    assert (status, [line.split()[0] for line in out.splitlines()[1:-2]]) == (0, TARGETS)
    for name in TARGETS:
        status, out, _ = command(f"targets {name.upper()}")
        assert (status, out.startswith(f"{name}: "), "MatMul" in out) == (0, True, True)
    assert "not run" in command("targets cuda")[1]


def test_a_printed_target_file_serves_every_command(command):
    Path("my.toml").write_text('without = ["sin"]\n' + command("targets openvino --toml")[1])
    assert "Sin" not in command("targets my.toml")[1]
    assert command("in.onnx out.onnx --target my.toml --without cos")[0] == 0
    assert command("check out.onnx --target my.toml --without cos")[0] == 0
    status, out, _ = command("verify in.onnx out.onnx --target my.toml --without cos")
    assert (status, "ONNX Runtime" in out, "my.toml without Cos itself" in out) == (0, True, True)


def test_version_and_help(command):
    assert command("--version") == (0, f"gsrewrite {gsrewrite.__version__}\n", "")
    assert "gsrewrite in.onnx out.onnx --target tensorrt" in command("--help")[1]
