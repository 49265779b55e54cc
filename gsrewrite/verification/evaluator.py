"""Run a model with no runtime: onnx's reference evaluator, with our reference for the samplers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from gsrewrite.errors import Refusal
from gsrewrite.files.read import open_model
from gsrewrite.model import functions, walk
from gsrewrite.model.editing.splice import splice
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.tensors import Array
from gsrewrite.operators import operator_of
from gsrewrite.operators.interpolation import as_type
from gsrewrite.passes.find import survey
from gsrewrite.runtimes.adapter import Session
from gsrewrite.runtimes.runner import Runner

_DOMAIN = "gsrewrite.reference"


def runner(assume_rank: int | None = None) -> Runner:
    info = Session("onnx's reference evaluator", None)
    return Runner(lambda job: replace(info, run=load(job.path, assume_rank)), info)


def load(path: Path, assume_rank: int | None) -> Callable[[Mapping[str, Array]], list[Any]]:
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    source = open_model(path)
    model, found = source.load_weights(), survey(source.model, source.content, assume_rank)
    samplers = []
    for number, site in enumerate(found.sites):
        if site.reading is None:
            raise Refusal(f"node '{walk.label(site.proto)}': {site.refusal}")
        node, names = site.proto, [name for name in site.proto.input if name]
        samplers.append((site.reading.description, names))
        node.CopyFrom(
            helper.make_node("Sampler", names, node.output, domain=_DOMAIN, number=number)
        )

    for idle in (scope for scope in found.inferred.scopes if not scope.called):
        del idle.body.node[:]  # the evaluator would refuse what it does not know there
    splice(model, found.inferred, [])

    class Sampler(OpRun):
        op_domain = _DOMAIN

        def _run(self, *inputs: Array, number: int) -> tuple[Array]:
            sampler, names = samplers[number]
            return (
                as_type(
                    operator_of(sampler).reference(sampler, dict(zip(names, inputs))),
                    helper.tensor_dtype_to_np_dtype(sampler.result.dtype),
                ),
            )

    class Gather(OpRun):  # older releases of onnx fail on strided or empty indices
        def _run(self, data: Array, indices: Array, axis: int) -> tuple[Array]:
            return (np.asarray(np.take(data, indices, axis)),)

    class GatherElements(OpRun):  # older releases of onnx fail on long axes
        def _run(self, data: Array, indices: Array, axis: int) -> tuple[Array]:
            crop = tuple(
                slice(None) if a == axis % data.ndim else slice(n)
                for a, n in enumerate(indices.shape)
            )
            return (np.take_along_axis(data[crop], indices, axis),)

    class DequantizeLinear(OpRun):  # onnx has none below opset 19
        def _run(
            self, x: Array, scale: Array, zero: Any = None, axis: int = 1, **_: Any
        ) -> tuple[Array]:
            shape = [-1 if scale.size > 1 and a == axis % x.ndim else 1 for a in range(x.ndim)]
            steps = x.astype(np.int64) - (0 if zero is None else zero.reshape(shape))
            return (np.asarray(steps * scale.reshape(shape), scale.dtype),)

    _normalise(model)
    ours: Any = [Sampler, Gather, GatherElements]
    if functions.standard_opset(model.opset_import, 19) < 19:
        ours.append(DequantizeLinear)
    local = {functions.key_of(function): function for function in model.functions}
    ready: list[Any] = []
    for key in functions.callees_first(local):  # left to itself, it would not pass `ours` on
        ready.append(ReferenceEvaluator(local[key], functions=list(ready), new_ops=ours))
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    session = ReferenceEvaluator(model.graph, opsets, ready, new_ops=ours)

    def run(feeds: Mapping[str, Array]) -> list[Any]:
        with np.errstate(all="ignore"):
            return list(session.run(None, dict(feeds)))

    return run


def fill_defaults(model: ModelProto) -> None:
    """Write each function's default attributes into its calls, since onnx's tools overlook them."""
    defaults = {functions.key_of(f): list(f.attribute_proto) for f in model.functions}
    for node in walk.nodes(model):
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(
            a for a in defaults.get(functions.key_of(node), ()) if a.name not in given
        )


def _normalise(model: ModelProto) -> None:
    """The evaluator wants sorted nodes, one spelling of the domain, no overloads or defaults."""
    fill_defaults(model)
    for node in walk.nodes(model):
        node.domain = domain_of(node.domain)
        node.op_type, node.overload = node.op_type + node.overload, ""
    for function in model.functions:
        function.name, function.overload = function.name + function.overload, ""
        function.attribute.extend(default.name for default in function.attribute_proto)
    for owner in (model, *model.functions):
        for entry in owner.opset_import:
            entry.domain = domain_of(entry.domain)
        owner.opset_import.add(domain=_DOMAIN, version=1)
    for body in reversed(list(walk.bodies(model))):
        ordered = [body.node[index] for index in walk.execution_order(body)]
        del body.node[:]
        body.node.extend(ordered)
