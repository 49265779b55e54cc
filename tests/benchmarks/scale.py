"""What rewriting costs on large models. Needs Linux, 7 GB of disk and 7 GB of memory."""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

import gsrewrite
from tests.support import make_model

IMAGE, GRID = (np.float32, ("batch", 8, 32, 32)), (np.float32, ("batch", 32, 32, 2))
BLOCK = 2**26  # bytes in one weight tensor


def chain(samplers=1, others=0):
    """Samplers in a row, each with a grid of its own, after `others` plain nodes."""
    nodes = [helper.make_node("Relu", [f"x{i}"], [f"x{i + 1}"]) for i in range(others)]
    for i in range(samplers):
        nodes.append(helper.make_node("Tanh", [f"g{i}"], [f"g{i + 1}"]))
        image = others + i
        nodes.append(helper.make_node("GridSample", [f"x{image}", f"g{i + 1}"], [f"x{image + 1}"]))
    return make_model(nodes, {"x0": IMAGE, "g0": GRID}, {nodes[-1].output[0]: IMAGE})


def add_weight(model, size):
    name = f"w{len(model.graph.initializer)}"
    return model.graph.initializer.add(name=name, data_type=TensorProto.UINT8, dims=[size])


def external(path):
    model = chain()
    with path.with_name("weights").open("wb") as stream:
        for index in range(3 * 2**30 // BLOCK):
            tensor = add_weight(model, BLOCK)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": stream.tell()}.items():
                tensor.external_data.add(key=key, value=str(value))
            stream.write(bytes([index]) * BLOCK)
    onnx.save(model, path)


def nearly_full(path):
    """So close to 2 GB that the new nodes do not fit."""
    model = chain()
    for index, size in enumerate([BLOCK] * 31 + [BLOCK - 4096]):
        add_weight(model, size).raw_data = bytes([index]) * size
    onnx.save(model, path)


def weights_arrived(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    for index, tensor in enumerate(tensors):
        info = onnx.external_data_helper.ExternalDataInfo(tensor)
        data = np.memmap(path.with_name(info.location), np.uint8, "r", info.offset, info.length)
        if data.size != tensor.dims[0] or (data != index).any():
            return False
    return bool(tensors)


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def rewrite(source, destination):
    start = time.perf_counter()
    gsrewrite.rewrite_file(source, destination)
    return time.perf_counter() - start, peak_megabytes()


def alone(function, *args):
    """Call it in a new process, whose peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def row(name, seconds, megabytes, goal=""):
    return f"| {name} | {seconds:.2f} | {megabytes:.0f} | {goal} |"


def heavy(name, write, goal):
    with tempfile.TemporaryDirectory() as folder:
        source, destination = Path(folder, "in.onnx"), Path(folder, "out.onnx")
        alone(write, source)
        cost = alone(rewrite, source, destination)
        assert weights_arrived(destination)
    return row(name, *cost, goal)


def tenfold(what, count, build):
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        for size in (count, 10 * count):
            onnx.save(build(size), source := Path(folder, "in.onnx"))
            costs.append(min(alone(rewrite, source, Path(folder, "out.onnx")) for _ in range(3)))
    slower, larger = np.divide(*costs[::-1])
    yield row(f"{count:,} {what}", *costs[0])
    growth = f"about 12× at most: {slower:.1f}× the time, {larger:.1f}× the memory"
    yield row(f"{10 * count:,} {what}", *costs[1], growth)


def corpus():
    """Timed as a whole command, with Python's start."""
    folder = os.environ.get("GSREWRITE_CORPUS")
    for source in sorted(Path(folder).glob("*/model.onnx")) if folder else ():
        with tempfile.TemporaryDirectory() as scratch:
            destination, start = Path(scratch, "out.onnx"), time.perf_counter()
            command = [sys.executable, "-m", "gsrewrite", source, destination, "--quiet"]
            subprocess.run(command, check=True)
            seconds = time.perf_counter() - start
            _, megabytes = alone(rewrite, source, destination)
        yield row(f"`{source.parent.name}`, whole command", seconds, megabytes, "under 2 s")


def scale() -> str:
    return "\n".join(
        [
            "| Model | seconds | peak MB | Goal |",
            "|---|---|---|---|",
            heavy("3 GB of external weights", external, "under 300 MB"),
            heavy("2 GB inline", nearly_full, "saved with external data"),
            *tenfold("samplers", 130, chain),
            *tenfold("nodes", 10_000, lambda count: chain(others=count)),
            *corpus(),
        ]
    )
