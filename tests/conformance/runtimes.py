"""The runtimes under test, and how each is installed in an environment of its own."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.conformance.browser import find_chromium

HOME = Path(__file__).parents[2] / ".runtimes"


class Unavailable(Exception):
    """This machine lacks something that a runtime needs."""


@dataclass(frozen=True)
class Runtime:
    title: str
    runner: str  # a function of runners.py
    target: str
    package: str  # the one whose version is reported
    requirements: tuple[str, ...]
    python: str | None = None  # None: the one that runs the suite
    npm: str | None = None
    opsets: tuple[int, ...] = ()  # empty: the opset at which each node became standard
    dynamic: bool = True


RUNTIMES = {
    "onnxruntime": Runtime(
        "ONNX Runtime", "onnxruntime", "onnxruntime", "onnxruntime", ("onnxruntime",)
    ),
    "onnxruntime-1.6": Runtime(
        "ONNX Runtime",
        "onnxruntime",
        "onnxruntime",
        "onnxruntime",
        ("onnxruntime==1.6.0", "numpy<1.24", "protobuf<3.21"),
        python="3.8",
        opsets=(11, 13),
    ),
    "openvino": Runtime("OpenVINO", "openvino", "openvino", "openvino", ("openvino",)),
    "opencv": Runtime(
        "OpenCV",
        "opencv",
        "opencv",
        "opencv-python-headless",
        ("opencv-python-headless<5",),
        dynamic=False,
    ),
    "tract": Runtime("tract", "tract", "generic", "tract", ("tract",)),
    "mnn": Runtime("MNN", "mnn", "generic", "MNN", ("MNN",)),
    "litert": Runtime(
        "onnx2tf", "litert", "tflite", "onnx2tf", ("onnx2tf", "ai-edge-litert"), python="3.12"
    ),
    "webgpu": Runtime(
        "onnxruntime-web", "webgpu", "webgpu", "onnxruntime-web", ("numpy",), npm="onnxruntime-web"
    ),
    "tensorrt": Runtime(
        "TensorRT-RTX", "tensorrt", "tensorrt", "tensorrt-rtx", ("tensorrt-rtx==1.5.0.114", "onnx")
    ),
}


def install(name):
    """Return the interpreter of the runtime's environment, which is made on first use."""
    runtime, folder = RUNTIMES[name], HOME / name
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp, wanted = folder / "installed", repr((runtime.python, runtime.requirements, runtime.npm))
    if runtime.npm and not (shutil.which("npm") and find_chromium()):
        raise Unavailable("npm and chromium must be on PATH")
    if stamp.exists() and stamp.read_text() == wanted:
        return python
    print(f"{name}: installing into {folder}", file=sys.stderr)
    _run(find_python(runtime.python), "-m", "venv", "--clear", folder)
    _run(python, "-m", "pip", "install", *runtime.requirements)
    if runtime.npm:
        _run(shutil.which("npm"), "install", "--ignore-scripts", "--prefix", folder, runtime.npm)
    stamp.write_text(wanted)
    return python


def find_python(version):
    """Look on PATH, then ask pyenv and uv."""
    if version is None:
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


def describe(name, python):
    """The runtime's title with the installed versions."""
    runtime = RUNTIMES[name]
    if runtime.npm:
        manifest = HOME / name / "node_modules" / runtime.package / "package.json"
        browser = " ".join(_run(find_chromium(), "--version").split()[:2])
        return f"{runtime.title} {json.loads(manifest.read_text())['version']}, {browser}"
    title = f"{runtime.title} {_version(python, runtime.package)}"
    return title + (f", LiteRT {_version(python, 'ai-edge-litert')}" if name == "litert" else "")


def _version(python, package):
    return _run(python, "-c", f"import importlib.metadata as m; print(m.version({package!r}))")


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Unavailable(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout.strip()
