"""Install each runtime in an environment of its own, and start its adapter there."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from gsrewrite.runtimes import runner
from gsrewrite.runtimes.adapter import Unavailable
from tests.conformance import browser, stand_ins
from tests.conformance.adapters import iree, mnn, rdk_x5, sophgo, tract, tvm
from tests.conformance.adapters.worker import Worker
from tests.conformance.runtimes import find_runtime

HOME = Path(os.environ.get("GSREWRITE_RUNTIMES") or Path(__file__).parents[2] / ".runtimes")
HOME = HOME.resolve()
ADAPTERS = runner.IN_PROCESS | runner.SUBPROCESS
ADAPTERS |= {"tract": tract.load, "mnn": mnn.load, "tvm": tvm.load, "iree": iree.load}
ADAPTERS |= {"sophgo": sophgo.load, "rdk-x5": rdk_x5.load}
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "RUST_BACKTRACE": "0"}


def start(name, adapter=None):
    """A worker for the runtime, which is installed on first use."""
    runtime, folder = find_runtime(name), HOME / name
    if runtime.adapter == "browser":
        _once(folder, runtime, _install_library)
        return browser.Browser(folder / "node_modules" / "onnxruntime-web")
    python, variables = None, dict(QUIET)
    if not (runtime.module and importlib.util.find_spec(runtime.module)):
        _once(folder, runtime, _install_packages)
        python = str(_python_in(folder))
    if runtime.stand_ins:
        with _alone_in(folder):
            variables["LD_LIBRARY_PATH"] = str(stand_ins.build(folder))
    if runtime.adapter == "webgpu":
        variables |= software_adapter()
    return Worker(adapter or ADAPTERS[runtime.adapter], python, variables)


def software_adapter():
    """The variables that give ONNX Runtime's WebGPU provider Chromium's SwiftShader."""
    drivers = sorted(Path("/usr/lib").glob("chromium*/vk_swiftshader_icd.json"))
    if not drivers:
        raise Unavailable("WebGPU's software adapter needs Debian's chromium and libvulkan1")
    return {"VK_ICD_FILENAMES": str(drivers[0]), "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}


def _once(folder, runtime, install):
    stamp, wanted = folder / "installed", repr((runtime.python, runtime.installs))
    with _alone_in(folder):
        if not (stamp.exists() and stamp.read_text() == wanted):
            print(f"installing {folder}", file=sys.stderr)
            install(folder, runtime)
            stamp.write_text(wanted)


@contextmanager
def _alone_in(folder):
    """Tests run side by side, and two may want the same runtime."""
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / f"{folder.name}.lock").open("w") as lock:
        if os.name == "posix":
            os.lockf(lock.fileno(), os.F_LOCK, 0)
        yield


def _install_packages(folder, runtime):
    if not runtime.conda:
        _run(find_python(runtime.python), "-m", "venv", "--clear", folder)
    elif shutil.which("micromamba"):
        shutil.rmtree(folder, ignore_errors=True)
        channel = ("--override-channels", "--channel", "conda-forge")
        packages = (f"python={runtime.python}", "pip", *runtime.conda)
        _run("micromamba", "create", "--yes", "--prefix", folder, *channel, *packages)
    else:
        raise Unavailable("micromamba is not on PATH")
    calls = [call.split() for call in runtime.installs]
    if runtime.version:
        calls[0][0] = f"{re.split('[<=]', calls[0][0])[0]}=={runtime.version}.*"
    for arguments in calls:
        _run(_python_in(folder), "-m", "pip", "install", "--no-compile", *arguments)
    for pattern in runtime.removes:
        for path in folder.glob(pattern):
            path.unlink()


def _install_library(folder, runtime):
    if not shutil.which("npm"):
        raise Unavailable("npm is not on PATH")
    package = "@".join(filter(None, (*runtime.installs, runtime.version)))
    _run(shutil.which("npm"), "install", "--ignore-scripts", "--prefix", folder, package)


def _python_in(folder):
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def find_python(version):
    """Look on PATH, then ask pyenv and uv."""
    if version is None or sys.version.startswith(f"{version}."):
        return sys.executable
    where = "import sys; print(sys.executable)"
    for command in (
        [f"python{version}", "-c", where],
        ["pyenv", "exec", f"python{version}", "-c", where],
        ["uv", "python", "find", version],
    ):
        if shutil.which(command[0]):
            environment = os.environ | {"PYENV_VERSION": version}
            found = subprocess.run(command, capture_output=True, text=True, env=environment)
            if found.returncode == 0:
                return found.stdout.strip()
    raise Unavailable(f"Python {version} is not on PATH, and neither pyenv nor uv has it")


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Unavailable(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
