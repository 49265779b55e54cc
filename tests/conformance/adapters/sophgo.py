"""Sophgo's tpu-mlir. It compiles for a chip, and its simulator runs the compiled model."""

import re
from pathlib import Path

import numpy as np

from gsrewrite.runtimes.adapter import Session, version_of
from tests.conformance.adapters.commands import call


def load(job, chip="bm1684x", precision="F16"):
    job.copy_to(Path())
    call("model_transform --model_name m --model_def model.onnx --mlir m.mlir")
    compiled = "m.cvimodel" if chip.startswith("cv18") else "m.bmodel"
    deploy = f"model_deploy --mlir m.mlir --quantize {precision} --chip {chip} --model {compiled}"
    if precision == "INT8":
        Path("samples").mkdir()
        for number, feeds in enumerate(job.samples):
            np.savez(f"samples/{number}.npz", **feeds)
        count = len(job.samples)
        call(f"run_calibration m.mlir --dataset samples --input_num {count} -o table")
        deploy += " --calibration_table table"
    call(deploy)
    (final,) = Path().glob("*_final.mlir")
    # The CV18xx converts its inputs and outputs on the CPU, in layers named "quant".
    on_cpu = set(re.findall(r'cpu_op_name = "(\w+)"', final.read_text())) - {"quant"}

    def run(feeds):
        np.savez("in.npz", **feeds)
        call(f"model_runner --input in.npz --model {compiled} --output out.npz")
        with np.load("out.npz") as results:
            return [results[_renamed(name, results)] for name in job.outputs]

    version = version_of("tpu-mlir")
    where = f"tpu-mlir {version}, {chip.upper()} simulator, {precision}"
    return Session(where, run, tuple(sorted(on_cpu)), version, half=precision != "F32")


def _renamed(output, names):
    """The compiler appends the last node's operator, and the type."""
    pattern = rf"{re.escape(output)}(_[A-Z]\w*)?(_f32)?"
    return next(name for name in names if re.fullmatch(pattern, name))
