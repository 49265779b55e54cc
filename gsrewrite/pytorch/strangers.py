"""Hold each hooked Function to its node: a name and a signature do not prove what it computes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper

from gsrewrite.api import rewrite
from gsrewrite.errors import Refusal, RewriteError
from gsrewrite.pytorch import running, variations
from gsrewrite.pytorch.functions import Application
from gsrewrite.pytorch.kernels import Hooks
from gsrewrite.pytorch.kernels.call import Call
from gsrewrite.pytorch.patching import tensors_in
from gsrewrite.pytorch.subject import Inputs


def examine(application: Application, hooks: Hooks, folder: Path) -> str:
    """Distrust the Function if it differs from its node. Return a note if that stays unknown."""
    given = Inputs(application.args, application.kwargs)
    floats = [index for index, each in enumerate(tensors_in(given)) if each.is_floating_point()]
    # Offsets start out as zeros, and zeros would hide in which order they are read.
    other = variations.changed(given, lambda x, rng: rng.uniform(-0.25, 1.25, x.shape), floats)
    calls, results = [], []
    for inputs in (given, other):
        trial = replace(application, args=inputs.args, kwargs=inputs.kwargs)
        try:
            call, result = hooks.read(trial), trial.apply()
        except Exception:  # the kernel's own objection to these values
            continue
        if call:
            calls.append(call)
            results.append(result)
    try:
        if not calls:
            raise Refusal("it does not run here")
        if reason := _difference(calls, results, folder / "kernel.onnx"):
            hooks.distrust(application.function, reason)
    except Refusal as refusal:
        return f"{application.name} was taken by its name, and not compared by itself: {refusal}"
    return ""


def _difference(calls: list[Call], results: list[Any], file: Path) -> str:
    if not all(isinstance(result, torch.Tensor) for result in results):
        return "it does not return one tensor"
    feeds = [{f"x{i}": _array(each) for i, each in enumerate(call.tensors())} for call in calls]
    try:
        onnx.save(rewrite(_model(calls[0], feeds[0])), file)
    except RewriteError as error:
        return f"its arguments are not that kernel's ({running.brief(error)})"
    outputs = running.run([lambda: file], feeds).outputs
    errors = [running.distance(got, _array(want)) for (got,), want in zip(outputs, results)]
    if any(error > running.tolerance([*calls[0].inputs, *results]) for error in errors):
        return "it computes something else than the kernel of that name"
    return ""


def _array(tensor: torch.Tensor) -> Any:
    return running.array(tensor.float() if tensor.is_floating_point() else tensor)


def _model(call: Call, feeds: dict[str, Any]) -> onnx.ModelProto:
    domain, operator = call.op.split("::")
    node = helper.make_node(operator, list(feeds), ["y"], domain=domain, **call.attributes)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), np.shape(x))
        for name, x in feeds.items()
    ]
    sizes = call.sizes(*(x.shape for x in feeds.values()))
    result = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None] * len(sizes))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(domain, 1)]
    graph = helper.make_graph([node], operator, inputs, [result])
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)
