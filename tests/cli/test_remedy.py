"""The fix that `check` prints works. Where there is none, it says what does help."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx.helper import make_node

from tests.support import FIXTURES, sampler_model
from tests.support.files import save_nodes, save_with_weights, weighted
from tests.support.models import GRID, X, sampler


def checked(command, line):
    status, out, _ = command(f"check {line} --json")
    return status, json.loads(out)["models"][0]


@pytest.mark.parametrize("name", ["my model.onnx", "-v2.1.onnx", "verify"])
def test_the_fix_that_check_prints_works(command, name):
    shutil.copy(FIXTURES / "volume_warp.onnx", name)
    before = sorted(os.listdir())
    status, out, _ = command(f"check --target tensorrt -- '{name}'")
    assert (status, sorted(os.listdir())) == (1, before)
    assert "GridSample '/GridSample' (5-D linear/zeros aligned): target tensorrt rejects" in out
    fix = out.split("Fix: gsrewrite ")[1]
    assert command(fix)[0] == 0
    assert command(f"check --target tensorrt '{shlex.split(fix)[1]}'")[0] == 0


@pytest.mark.skipif(not shutil.which("bash") or os.name == "nt", reason="needs a POSIX bash")
@pytest.mark.parametrize(
    "name", ["a\u3000b.onnx", "it's\t\u200c$HOME\n", "x" * 250 + ".onnx"], ids=lambda x: x[:3]
)
def test_a_shell_reads_the_printed_fix_for_any_file_name(command, name):
    shutil.copy("in.onnx", name)
    fix = command(f"check {shlex.quote(name)}")[1].split("Fix: gsrewrite ")[1]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {fix}"]).split(b"\0")[:-1]
    assert words[0] == os.fsencode(name)
    assert command(shlex.join(map(os.fsdecode, words)))[0] == 0


def test_the_lightest_fix_is_offered(command):
    save_nodes("two.onnx", sampler(y="a", mode="nearest", padding_mode="reflection"), sampler())
    fix = checked(command, "two.onnx --target onnxruntime")[1]["fix"]
    assert fix.endswith("--target onnxruntime --keep-native")
    assert command(fix.removeprefix("gsrewrite"))[0] == 0
    assert "--keep-native" not in checked(command, "two.onnx --target opencv")[1]["fix"]


def test_the_fix_repeats_a_described_target(command):
    Path("my npu.toml").write_text("max_opset = 13")
    options = "--target 'my npu.toml' --without Cos,Sin"
    status, result = checked(command, "in.onnx --target 'my npu.toml' --without sin --without cos")
    assert (status, result["fix"]) == (1, f"gsrewrite in.onnx in.rewritten.onnx {options}")
    assert command(result["fix"].removeprefix("gsrewrite"))[0] == 0
    assert command(f"check in.rewritten.onnx {options}")[0] == 0


def test_a_file_for_another_target_is_sent_back_to_its_original(command):
    command("in.onnx out.onnx")
    status, out, _ = command("check out.onnx --target ncnn")
    assert (status, "Fix:" in out, len(out.splitlines()) < 10) == (1, False, True)
    assert re.search(r"Gather.* in a replacement: target ncnn", out)
    assert "gsrewrite ORIGINAL OUT --target ncnn" in out


def test_no_fix_is_offered_for_a_node_that_is_no_sampler(command):
    save_nodes("erf.onnx", make_node("Erf", ["x"], ["y"], "mine"))
    status, out, _ = command("check erf.onnx --without erf")
    assert (status, "Fix:" in out) == (1, False)
    assert "Erf ('mine'): target generic without Erf lacks it" in out


def test_check_offers_no_fix_that_would_fail(command):
    unknown = make_node("MyGridSampler", ["s", "grid"], ["y"], "mine", domain="my")
    save_nodes("mine.onnx", sampler(y="s"), unknown)
    status, out, _ = command("check invalid.onnx mine.onnx")
    assert (status, "Fix:" in out) == (1, False)
    assert all(name in out for name in ("'first'", "'second'", "would leave 'mine'", "--keep"))


def test_the_fix_repeats_the_version_and_what_is_kept(command):
    save_nodes("two.onnx", sampler(y="a", name="my warp", mode="lanczos"), sampler(name="other"))
    options = "--target opencv@4.14 --keep 'my *'"
    assert checked(command, "two.onnx")[1]["fix"] is None
    fix = checked(command, f"two.onnx {options}")[1]["fix"]
    assert fix == f"gsrewrite two.onnx two.rewritten.onnx {options}"
    assert command(fix.removeprefix("gsrewrite"))[0] == 0
    status, out, _ = command(f"check two.rewritten.onnx {options}")
    assert (status, "'my warp' kept as asked" in out) == (0, True)


@pytest.mark.parametrize("named", [True, False])
def test_for_a_dynamic_batch_opencv_gets_advice_that_works(command, named, monkeypatch):
    model = sampler_model(X, GRID, dynamic=(0,))
    for end in () if named else (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].Clear()
    onnx.save(model, path := "open.onnx")
    for _ in range(1 if named else 2):
        status, result = checked(command, f"{path} --target opencv")
        if result["fix"] and path != "open.onnx":
            break
        assert (status, result["fix"]) == (1, None)
        _, _, module, *words = shlex.split(re.search("`(.*)`", result["advice"][-1])[1])
        monkeypatch.setattr(sys, "argv", [module, *words])
        runpy.run_module(module, run_name="__main__")
        path = words[-1]
    assert command(checked(command, f"{path} --target opencv")[1]["fix"][10:])[0] == 0


def test_a_fix_is_found_without_loading_the_weights(command, monkeypatch, tmp_path):
    save_with_weights(weighted(), tmp_path / "heavy.onnx")
    monkeypatch.delattr("gsrewrite.files.read.Source.load_weights")
    assert checked(command, "heavy.onnx")[1]["fix"].startswith("gsrewrite heavy.onnx")


def test_load_lists_what_no_rewrite_mends(command):
    status, out, _ = command("check mystery.onnx --target onnxruntime --load")
    assert (status, "Fix:" in out) == (1, False)
    assert re.search(r"my::Mystery \('y'\) is rejected: .*not a registered function", out)
    assert "export the model without my::Mystery" in out
    status, result = checked(command, "in.onnx --target onnxruntime --load")
    assert (status, result["load"]["ok"], result["load"]["blockers"]) == (0, True, [])
