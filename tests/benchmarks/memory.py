"""Peak memory of one run, each contender in a process of its own. Linux only."""

import math
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from onnx import helper

import gsrewrite
from tests.benchmarks.compare import onnxsim_form
from tests.benchmarks.markdown import print_table
from tests.benchmarks.timing import loaded, warmed_up
from tests.benchmarks.workloads import draw, native
from tests.support import make_model, op_types

LARGE = {
    "Deformable DETR": ((8, 32, 100, 167), (22223, 4)),
    "160×192×224 volume": ((1, 1, 160, 192, 224), (160, 192, 224)),
}


def memory(runtime, targets):
    rows = []
    for name, model, feeds, peer in _workloads():
        models = [model, *(gsrewrite.rewrite(model, target=target) for target in targets), peer]
        rows.append([name, *(peak(each, feeds, runtime) for each in models)])
    print(f"### Megabytes on {runtime}\n")
    print_table(["Workload", "Original", *(f"`{target}`" for target in targets), "onnxsim"], rows)


def _workloads():
    for name, sizes in LARGE.items():
        model = native(feeds := draw(*sizes))
        yield name, model, feeds, onnxsim_form(model)
    for mode in ("avg", "max"):
        yield f"RoiAlign, {mode}", *boxes(mode), None


def boxes(mode, ratio=2):
    """1,000 boxes on a 256×200×304 map."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 180, (1000, 2))
    rois = np.hstack([corners, corners + rng.uniform(4, 120, (1000, 2))]).astype(np.float32)
    x = rng.standard_normal((1, 256, 200, 304), np.float32)
    feeds = {"x": x, "rois": rois, "indices": np.zeros(1000, np.int64)}
    options = {"output_height": 7, "output_width": 7, "sampling_ratio": ratio, "mode": mode}
    node = helper.make_node("RoiAlign", list(feeds), ["y"], **options)
    return make_model([node], feeds, {"y": (np.float32, (1000, 256, 7, 7))}), feeds


def peak(model, feeds, runtime):
    """How far resident memory rises above that of the inputs, from loading to the first result."""
    if model is None:
        return math.nan
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_growth, model, feeds, runtime).result()


def _growth(model, feeds, runtime):
    warmed_up(runtime)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    try:
        with loaded(model, feeds, runtime) as (session, _):
            session.run(feeds)
    except Exception:
        if op_types(model) & {"GridSample", "RoiAlign"}:  # the runtime has no such kernel
            return math.nan
        raise
    return _megabytes("VmHWM") - before


def _megabytes(field):
    kibibytes = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    return round(int(kibibytes) * 1024 / 1e6)
