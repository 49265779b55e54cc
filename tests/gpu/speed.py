"""Time one workload as it is and rewritten."""

import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gsrewrite.runtimes.runner import job_for

GLIMPSE = "glimpse"  # one element of the output, which is all that is copied to await the device
FEWEST, MOST, SECONDS = 5, 200, 1.0  # timed runs, after one that warms up


@dataclass(frozen=True)
class Timing:
    milliseconds: float | None = None  # the median
    output: np.ndarray | None = None
    remark: str = ""
    failed: bool = False


def measure(worker, model, feeds, deadline):
    worker.deadline = deadline
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(_with_glimpse(model), path := Path(folder, "model.onnx"))
            session = worker.load(job_for(path, [feeds]))
        output, step, laps = session.run(feeds)[0], session.bound(feeds), []
        enough = time.monotonic() + SECONDS
        while len(laps) < FEWEST or (len(laps) < MOST and time.monotonic() < enough):
            start = session.clock()
            step()
            laps.append(session.clock() - start)
            if time.monotonic() + 2 * laps[-1] > deadline:
                break
    except RuntimeError as error:
        if time.monotonic() >= deadline:
            return Timing(remark="out of time")
        return Timing(remark=f"fails: {' '.join(str(error).split())[:100]}", failed=True)
    remark = f"{', '.join(session.on_cpu)} on the CPU" if session.on_cpu else ""
    return Timing(1000 * statistics.median(laps), output, remark)


def _with_glimpse(original):
    model = onnx.ModelProto()
    model.CopyFrom(original)
    kind, name = model.graph.output[0].type.tensor_type, model.graph.output[0].name
    bounds = {"glimpse_from": 0, "glimpse_to": 1}
    for bound, value in bounds.items():
        array = np.full(len(kind.shape.dim), value, np.int64)
        model.graph.initializer.append(numpy_helper.from_array(array, bound))
    model.graph.node.append(helper.make_node("Slice", [name, *bounds], [GLIMPSE], GLIMPSE))
    model.graph.output.append(helper.make_tensor_value_info(GLIMPSE, kind.elem_type, None))
    return model
