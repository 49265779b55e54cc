"""D-Robotics' hb_mapper. It compiles for the RDK X5, and runs the quantized graph."""

import json
import re
from pathlib import Path

from gsrewrite.runtimes.adapter import Session, require
from tests.conformance.adapters.commands import call


def load(job, precision="INT8"):
    Path("config.yaml").write_text(json.dumps(_configuration(job, precision)))
    log = call("hb_mapper makertbin --model-type onnx --config config.yaml")
    layers = re.findall(r"^\S+ +(BPU|CPU) +(?:id\(\d+\)|--) +(\w+)", log, re.MULTILINE)
    if not layers:
        raise RuntimeError("hb_mapper's log does not say where the layers were placed")
    # A Reshape at either end only relabels the buffer of an input or an output.
    ends = (0, len(layers) - 1)
    on_cpu = {
        op
        for number, (place, op) in enumerate(layers)
        if place == "CPU" and not (op == "Reshape" and number in ends)
    }
    toolkit = require("horizon_tc_ui", "rdkx5-yolo-mapper")
    simulator = toolkit.HB_ONNXRuntime(model_file="out/m_quantized_model.onnx")
    return Session(
        f"hb_mapper {toolkit.__version__}, RDK X5 simulator, {precision}",
        lambda feeds: simulator.run(list(job.outputs), dict(feeds)),
        tuple(sorted(on_cpu)),
        toolkit.__version__,
    )


def _configuration(job, precision):
    """It also writes the samples, on which the model is calibrated."""
    inputs = job.samples[0]
    folders = [Path(f"samples{number}") for number in range(len(inputs))]
    for folder, name in zip(folders, inputs):
        folder.mkdir()
        for number, feeds in enumerate(job.samples):
            feeds[name].astype("float32").tofile(folder / f"{number}.bin")

    def for_each(value):
        return ";".join([value] * len(inputs))

    calibration = {
        "cal_data_dir": ";".join(map(str, folders)),
        "cal_data_type": for_each("float32"),
        "calibration_type": "max",
    }
    if precision == "INT16":
        calibration["optimization"] = "set_all_nodes_int16"
    # The vendor's node has no CPU kernel, and goes to the BPU only when asked, with an int16 grid.
    if samplers := [node.name for node in job.nodes if node.op_type == "GridSample"]:
        calibration["run_on_bpu"] = ";".join(samplers)
    return {
        "model_parameters": {
            "onnx_model": str(job.path),
            "march": "bayes-e",
            "working_dir": "out",
            "output_model_file_prefix": "m",
        },
        "input_parameters": {
            "input_name": ";".join(inputs),
            "input_shape": ";".join("x".join(map(str, x.shape)) for x in inputs.values()),
            "input_type_rt": for_each("featuremap"),
            "input_type_train": for_each("featuremap"),
            "input_layout_rt": for_each("NCHW"),
            "input_layout_train": for_each("NCHW"),
            "norm_type": for_each("no_preprocess"),
        },
        "calibration_parameters": calibration,
        "compiler_parameters": {"optimize_level": "O0"},
    }
