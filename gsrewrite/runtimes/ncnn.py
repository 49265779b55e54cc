"""pnnx's converter, and ncnn on the CPU in float32."""

from __future__ import annotations

import importlib.util
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gsrewrite.runtimes import logs
from gsrewrite.runtimes.adapter import Job, Session, Unavailable, require

_PACKAGES = "ncnn pnnx"


def load(job: Job) -> Session:
    ncnn = require("ncnn", _PACKAGES)
    _convert(job)
    net = ncnn.Net()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if job.threads:
        net.opt.num_threads = job.threads
    with logs.captured(1, 2) as log:
        failed = net.load_param("model.ncnn.param") or net.load_model("model.ncnn.bin")
    if failed:
        cause = ", ".join(_unconverted(ncnn)) or logs.last_lines(log.getvalue())
        raise RuntimeError(f"ncnn cannot load what pnnx left unconverted: {cause}")

    # Which axis of each tensor is the batch, if any, is written only in pnnx's sample script.
    script = Path("model_ncnn.py").read_text()
    batch_axes = re.findall(r"\b((?:in|out)\d+)\.numpy\((?:\), )?batch_index=(\d+)", script)
    layouts = {blob: {"batch_index": int(axis)} for blob, axis in batch_axes}
    inputs = {f"in{index}": name for index, name in enumerate(job.inputs)}

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        outputs = []
        with net.create_extractor() as extractor:
            for blob in net.input_names():
                array = feeds[inputs[blob]]
                array = np.ascontiguousarray(array, "f4" if array.dtype.kind == "f" else "i4")
                extractor.input(blob, ncnn.Mat(array, **layouts.get(blob, {})).clone())
            for index, name in enumerate(job.outputs):
                status, result = extractor.extract(f"out{index}")
                if status or result.empty():
                    raise RuntimeError(f"ncnn fails to compute '{name}', with status {status}")
                outputs.append(np.array(result.numpy(**layouts.get(f"out{index}", {}))))
        return outputs

    return Session(f"ncnn {ncnn.__version__}, CPU", run, version=ncnn.__version__)


def _convert(job: Job) -> None:
    package = importlib.util.find_spec("pnnx")  # the program in it needs no PyTorch
    if package is None or package.origin is None:
        raise Unavailable(f"pnnx is not installed: pip install {_PACKAGES}")
    command = [str(Path(package.origin).with_name("pnnx")), job.copy_to(Path.cwd()).name]
    done = subprocess.run([*command, "fp16=0"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    print(log := logs.plain(done.stdout))
    if done.returncode or not Path("model_ncnn.py").exists():
        raise RuntimeError(f"pnnx fails with status {done.returncode}: {logs.last_lines(log)}")


def _unconverted(ncnn: Any) -> list[str]:
    """pnnx exits 0 whatever it meets, and writes the operator's name as a layer."""
    kinds = {line.split()[0] for line in Path("model.ncnn.param").read_text().splitlines()[2:]}
    return sorted(kind for kind in kinds if ncnn.layer_to_index(kind) < 0)
