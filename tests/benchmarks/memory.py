"""Peak memory of one run, each contender in a process of its own. Linux only."""

import importlib
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.benchmarks.timing import load, print_table
from tests.benchmarks.workloads import contenders, draw

LARGE = {
    "Deformable DETR": ((8, 32, 100, 167), (22223, 4)),
    "160×192×224 volume": ((1, 1, 160, 192, 224), (160, 192, 224)),
}
NAMES = ("native", "gsrewrite", "onnxsim", "mmcv")


def memory(runtime, target):
    rows = []
    for name, sizes in LARGE.items():
        models = contenders(draw(*sizes), target)
        rows.append([name, *(_apart(models.get(each), sizes, runtime) for each in NAMES)])
    print_table(["Workload", *(f"{name}, MB" for name in NAMES)], rows)


def _apart(model, sizes, runtime):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return model and pool.submit(_growth, model, sizes, runtime).result()


def _growth(model, sizes, runtime):
    """How far resident memory rises above that of the inputs, from loading to the first result."""
    feeds = draw(*sizes)
    importlib.import_module("openvino" if runtime == "openvino" else "onnxruntime")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    try:
        session = load(model, runtime)
    except Exception:
        if any(node.op_type == "GridSample" for node in model.graph.node):
            return None
        raise
    session.run(feeds)
    return _megabytes("VmHWM") - before


def _megabytes(field):
    kibibytes = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    return round(int(kibibytes) * 1024 / 1e6)
