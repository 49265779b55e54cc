"""Peak memory of one run, each contender in a process of its own. Linux only."""

import importlib
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from onnx import helper

import gsrewrite
from tests.benchmarks.timing import IN_PROCESS, SAMPLERS, loader, print_table
from tests.benchmarks.workloads import contenders, draw
from tests.support import make_model, op_types

LARGE = {
    "Deformable DETR": ((8, 32, 100, 167), (22223, 4)),
    "160×192×224 volume": ((1, 1, 160, 192, 224), (160, 192, 224)),
}
NAMES = ("native", "gsrewrite", "onnxsim", "mmcv")


def memory(runtime, target):
    rows = []
    for name, sizes in LARGE.items():
        models = contenders(feeds := draw(*sizes), target)
        rows.append([name, *(peak(models.get(each), feeds, runtime) for each in NAMES)])
    for mode in ("avg", "max"):
        model, feeds = boxes(mode)
        models = model, gsrewrite.rewrite(model, target="generic")
        rows.append(
            [f"RoiAlign, {mode}, generic", *(peak(m, feeds, runtime) for m in models), None, None]
        )
    print_table(["Workload", *(f"{name}, MB" for name in NAMES)], rows)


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
    if model is None or runtime not in IN_PROCESS:
        return None
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_growth, model, feeds, runtime).result()


def _growth(model, feeds, runtime):
    importlib.import_module("openvino" if runtime == "openvino" else "onnxruntime")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    with loader(runtime) as load:
        try:
            session, _ = load(model, feeds)
        except Exception:
            if op_types(model) & SAMPLERS:
                return None
            raise
        session.run(feeds)
        return _megabytes("VmHWM") - before


def _megabytes(field):
    kibibytes = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    return round(int(kibibytes) * 1024 / 1e6)
