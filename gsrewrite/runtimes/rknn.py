"""Rockchip's toolkit: it compiles for the RK3588, and its simulator runs the graph in float16."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from gsrewrite.runtimes import logs
from gsrewrite.runtimes.adapter import Job, Session, require, version_of

_LAYER = re.compile(r"^D RKNN: \[[\d:.]+\] \d+ +(\S+) +\S+ +(CPU|NPU|GPU) ", re.MULTILINE)
# A register that overflows, or an operator that the board's runtime lacks.
_FAULT = re.compile(r"(?:REGTASK|[Uu]nsupport(?:ed)? (?:cpu|CPU)).*")
_FRAME = re.compile(r'^  File ".*\n(?:    .*\n)*', re.MULTILINE)


def load(job: Job) -> Session:
    api, version = require("rknn.api", "rknn-toolkit2"), version_of("rknn-toolkit2")
    try:
        with logs.captured(1, 2) as log:
            model = api.RKNN(verbose=True)
            model.config(target_platform="rk3588")
            failed = (
                model.load_onnx(str(job.path))
                or model.build(do_quantization=False)
                or model.init_runtime()
            )
    except Exception as error:  # its message is a whole traceback
        raise RuntimeError(f"RKNN: {_FRAME.split(str(error))[-1].strip()}") from None
    finally:
        print(log.getvalue())
    on_cpu = read_log(log.getvalue(), bool(failed))

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        arrays = [feeds[name] for name in job.inputs]
        with logs.captured(1, 2) as log:
            outputs = model.inference(arrays, data_format=["nchw"] * len(arrays))
        if outputs is None:
            causes = re.findall(r"^E .*|^\S*(?:Error|Exception)\b.*", log.getvalue(), re.MULTILINE)
            raise RuntimeError(
                f"RKNN's simulator fails: {causes[-1] if causes else 'no cause given'}"
            )
        return list(outputs)

    where = f"RKNN-Toolkit2 {version}, RK3588 simulator"
    return Session(where, run, on_cpu, version, half=True, simulated=True)


def read_log(log: str, failed: bool = False) -> tuple[str, ...]:
    """The layers on the CPU. A build that logs a fault succeeds, and the simulator hides it."""
    errors = _FAULT.findall(log)
    if errors or failed:
        raise RuntimeError(f"RKNN: {errors[0] if errors else logs.last_lines(log)}")
    layers = _LAYER.findall(log)
    if not layers:
        raise RuntimeError("RKNN's log does not say where the layers were placed")
    on_cpu = {kind for kind, target in layers if target == "CPU"}
    return tuple(sorted(on_cpu - {"InputOperator", "OutputOperator"}))
