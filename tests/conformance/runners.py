"""Run a folder of jobs on one runtime: `python runners.py RUNNER FOLDER`.

A job is a subfolder with model.onnx, inputs-0.npz, inputs-1.npz, ... and outputs.json, which
names the outputs. It gains outputs-0.npz, ... and result.json. A job that has a result is
skipped, so after a crash the same command carries on with the next one.

This file runs inside each runtime's own environment: Python 3.8, NumPy and that runtime only.
A runner takes (model path, list of feeds, output names) and yields one list of arrays per feed.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np


class Verdict(Exception):
    """Raised with (verdict, detail) by a runner that can judge a model without its outputs."""


def onnxruntime(path, feeds, names):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    for feed in feeds:
        yield session.run(names, feed)


def openvino(path, feeds, names):
    import openvino as ov

    # Left alone, OpenVINO computes in bfloat16 on the CPUs that have it.
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    model = ov.Core().compile_model(str(path), "CPU", options)
    for feed in feeds:
        outputs = model(feed)
        yield [outputs[name] for name in names]


def opencv(path, feeds, names):
    import cv2

    net = cv2.dnn.readNetFromONNX(str(path))
    for feed in feeds:
        for name, array in feed.items():
            net.setInput(array, name)
        yield net.forward(names)


def tract(path, feeds, names):
    import tract

    model = tract.onnx().load(str(path)).into_model().into_runnable()
    for feed in feeds:
        yield [tensor.to_numpy() for tensor in model.run(list(feed.values()))]


def mnn(path, feeds, names):
    import _tools  # the converter itself: its wrapper in MNN.tools reports usage over the network
    import MNN
    from MNN import expr

    converted = path.with_suffix(".mnn")
    _tools.mnnconvert(["mnn", "-f", "ONNX", "--modelFile", str(path), "--MNNModel", str(converted)])
    if not converted.exists():
        raise RuntimeError("the converter wrote no model")
    module = MNN.nn.load_module_from_file(str(converted), list(feeds[0]), names)
    for feed in feeds:
        inputs = [
            expr.const(a, list(a.shape), expr.NCHW, expr.float if a.dtype.kind == "f" else expr.int)
            for a in feed.values()
        ]
        outputs = module.forward(inputs)
        if len(outputs) != len(names):
            raise RuntimeError("inference gave no outputs")
        yield [np.array(expr.convert(output, expr.NCHW).read()) for output in outputs]


def litert(path, feeds, names):
    import onnx2tf
    from ai_edge_litert.interpreter import Interpreter

    onnx2tf.convert(
        str(path),
        output_folder_path=str(path.parent),
        keep_shape_absolutely_input_names=list(feeds[0]),
        not_use_onnxsim=True,
        verbosity="error",
    )
    model = Interpreter(str(path.with_name("model_float32.tflite")))
    for feed in feeds:
        for detail in model.get_input_details():
            model.resize_tensor_input(detail["index"], feed[detail["name"]].shape)
        model.allocate_tensors()
        for detail in model.get_input_details():
            model.set_tensor(detail["index"], feed[detail["name"]])
        model.invoke()
        outputs = {d["name"]: model.get_tensor(d["index"]) for d in model.get_output_details()}
        yield [outputs[name] for name in names]


def webgpu(path, feeds, names):
    import browser

    runs, on_cpu = browser.shared().run(path, feeds, names)
    yield from runs
    if on_cpu:
        raise Verdict("on CPU", ", ".join(on_cpu))


def tensorrt(path, feeds, names):
    """Build an engine. Without a GPU it cannot run, so there are no outputs."""
    import onnx
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(path.read_bytes()):
        raise RuntimeError(parser.get_error(0).desc())

    nodes = [node for node in onnx.load(path).graph.node if node.op_type == "GridSample"]
    layers = [layer for layer in network if layer.type == trt.LayerType.GRID_SAMPLE]
    for node, layer in zip(nodes, layers):
        layer.__class__ = trt.IGridSampleLayer
        wanted = next((a.s.decode() for a in node.attribute if a.name == "mode"), "linear")
        parsed = layer.interpolation_mode.name.lower()
        if not wanted.endswith(parsed):
            raise Verdict("wrong", f"{wanted} is parsed as {parsed}")

    config = builder.create_builder_config()
    if len(feeds) > 1:
        profile = builder.create_optimization_profile()
        for name in feeds[0]:
            shapes = np.array([feed[name].shape for feed in feeds])
            low, high = shapes.min(axis=0).tolist(), shapes.max(axis=0).tolist()
            profile.set_shape(name, low, high, high)
        config.add_optimization_profile(profile)
    if builder.build_serialized_network(network, config) is None:
        raise RuntimeError("no engine was built")
    raise Verdict("builds", "")


def main(runner, folder):
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
    for job in sorted(path.parent for path in Path(folder).glob("*/model.onnx")):
        result = job / "result.json"
        if result.exists():
            continue
        result.write_text(json.dumps(["crashed", ""]))  # stands if the process dies
        feeds = [dict(np.load(path)) for path in sorted(job.glob("inputs-*.npz"))]
        names = json.loads((job / "outputs.json").read_text())
        try:
            for index, outputs in enumerate(globals()[runner](job / "model.onnx", feeds, names)):
                np.savez(job / f"outputs-{index}.npz", **dict(zip(names, outputs)))
            outcome = ["ran", ""]
        except Verdict as verdict:
            outcome = verdict.args
        except ImportError:
            result.unlink()  # a broken environment says nothing about the model
            raise
        except (Exception, SystemExit) as error:
            outcome = ["rejected", " ".join(str(error).split())[:400]]
        result.write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
