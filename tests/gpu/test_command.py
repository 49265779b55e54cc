"""The command works with nothing but a provider, and keeps to its time."""

import os
import subprocess
import sys

import pytest

from tests.benchmarks.workloads import WORKLOADS
from tests.conformance.environments import software_adapter
from tests.support import ROOT, need

# It must not need these, even where they are installed.
WITHOUT_EXTRAS = """
import runpy, sys
sys.modules.update(dict.fromkeys(["pytest", "hypothesis", "torch", "onnxsim"]))
runpy.run_module("tests.gpu", run_name="__main__")
"""


def command(*arguments, **variables):
    call = [sys.executable, "-c", WITHOUT_EXTRAS, *arguments]
    return subprocess.run(
        call, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )


def test_without_a_provider_it_names_the_package():
    if "TensorrtExecutionProvider" in need("onnxruntime").get_available_providers():
        pytest.skip("there is a provider")
    done = command("tensorrt")
    assert (done.returncode, done.stdout) == (2, "")
    assert 'pip install "onnxruntime-gpu' in done.stderr


@pytest.mark.slow
def test_on_the_software_adapter_it_says_what_it_skipped():
    need("onnxruntime_ep_webgpu")
    done = command("webgpu", "--seconds=25", **software_adapter())
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    rows = {line.split(" | ")[0][2:]: line.split(" | ")[1:] for line in done.stdout.splitlines()}
    assert "WebGPU on a software device" in done.stdout
    assert rows.keys() >= {*WORKLOADS, "4-D linear", "Dynamic"}
    passed, failed, skipped = (int(cell.strip(" |")) for cell in rows["Dynamic"])
    assert failed == 0 < passed + skipped
    assert all(rows[name][2] != "-" or "time" in rows[name][3] for name in WORKLOADS)
