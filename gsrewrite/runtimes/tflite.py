"""onnx2tf's converter, and LiteRT on the CPU."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gsrewrite.runtimes import logs
from gsrewrite.runtimes.adapter import Job, Session, require, version_of

_PACKAGES = "onnx2tf ai-edge-litert"


def load(job: Job) -> Session:
    onnx2tf, litert = (
        require("onnx2tf", _PACKAGES),
        require("ai_edge_litert.interpreter", _PACKAGES),
    )
    inputs = list(job.inputs)
    try:
        with logs.captured(1, 2) as log:
            onnx2tf.convert(
                str(job.copy_to(Path.cwd())),
                output_folder_path="converted",
                keep_shape_absolutely_input_names=inputs,
                not_use_onnxsim=True,
                verbosity="error",
            )
    except SystemExit:
        raise RuntimeError(f"onnx2tf gives up: {logs.last_lines(log.getvalue(), 4)}") from None
    model = litert.Interpreter("converted/model_float32.tflite", num_threads=job.threads or None)
    sources = _named(model.get_input_details(), inputs)
    results = _named(model.get_output_details(), list(job.outputs))
    shapes = _declared(job.path)

    def prepare(feeds: Mapping[str, Any]) -> None:
        for name in sources.keys() & feeds.keys():
            model.resize_tensor_input(sources[name]["index"], feeds[name].shape)
        model.allocate_tensors()

    prepare(job.samples[0] if job.samples else {})  # only now does it reject an operator

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        prepare(feeds)
        for name, detail in sources.items():
            model.set_tensor(detail["index"], feeds[name].astype(detail["dtype"], copy=False))
        model.invoke()
        return [
            _as_declared(model.get_tensor(results[name]["index"]), shapes[name])
            for name in job.outputs
        ]

    version = version_of("onnx2tf")
    where = f"onnx2tf {version} with LiteRT {version_of('ai-edge-litert')}, CPU"
    return Session(where, run, version=version)


def _named(details: list[Any], names: list[str]) -> dict[str, Any]:
    """The converter respells names that TensorFlow would refuse, and keeps their order."""
    by_name = {detail["name"]: detail for detail in details}
    if by_name.keys() <= set(names):
        return by_name
    if len(details) != len(names):
        raise RuntimeError(f"onnx2tf turns the tensors {names} into {list(by_name)}")
    return dict(zip(names, details))


def _declared(path: Path) -> dict[str, list[int]]:
    """The outputs' sizes, with 0 for one that is open."""
    onnx = require("onnx", _PACKAGES)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False)).graph
    return {out.name: [d.dim_value for d in out.type.tensor_type.shape.dim] for out in graph.output}


def _as_declared(array: Any, sizes: list[int]) -> Any:
    """The converter leaves some outputs with their channels last, and does not say which."""

    def fits(shape: tuple[int, ...]) -> bool:
        return len(shape) == len(sizes) and all(want in (0, got) for got, want in zip(shape, sizes))

    moved = np.moveaxis(array, -1, 1) if array.ndim > 2 else array
    return moved if fits(moved.shape) and not fits(array.shape) else array
