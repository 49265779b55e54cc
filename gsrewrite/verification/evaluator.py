"""onnx's reference evaluator, for models that no runtime loads, with our NumPy samplers."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from gsrewrite.errors import Refusal
from gsrewrite.files.read import Source, open_model
from gsrewrite.model import functions, walk
from gsrewrite.model.editing.splice import splice
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.tensors import FLOAT64, FLOATS, Array, Feeds
from gsrewrite.operators import operator_of
from gsrewrite.operators.base import Description
from gsrewrite.operators.interpolation import as_type
from gsrewrite.passes.find import survey
from gsrewrite.runtimes.adapter import Session, Unavailable
from gsrewrite.runtimes.runner import Runner, Values, find

Sample = Callable[[Description, Feeds], Array]

_DOMAIN = "gsrewrite.reference"
# onnx computes these in Python loops or without BLAS, or misreads their old opsets. They run on
# ONNX Runtime, one node at a time. Without it, an input may have at most this many elements.
_SLOW_OPERATORS = {
    **dict.fromkeys(["AveragePool", "MaxPool", "LpPool", "LRN", "Resize", "Upsample"], 2**16),
    **dict.fromkeys(["ConvTranspose", "Col2Im", "NonMaxSuppression"], 2**16),
    **dict.fromkeys(["Conv", "GatherND", "ScatterND", "ScatterElements"], 2**21),
    **dict.fromkeys(["MatMul", "Gemm", "Einsum", "Softmax", "LogSoftmax"], math.inf),
}


def reference(sampler: Description, feeds: Feeds) -> Array:
    return operator_of(sampler).reference(sampler, feeds)


def runner(assume_rank: int | None = None) -> Runner:
    info = Session("onnx's reference evaluator", None)
    return Runner(lambda job: replace(info, run=load(open_model(job.path), assume_rank)), info)


def load(
    source: Source,
    assume_rank: int | None = None,
    sample: Sample = reference,
    float64: bool = False,
) -> Callable[[Values], list[Any]]:
    """Return a function from inputs to outputs. With `float64`, every float has that type."""
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    source = source.copy()
    model = source.load_weights()
    found = survey(source.model, source.content, assume_rank)
    samplers = []
    for number, site in enumerate(found.sites):
        if site.parsed is None:
            raise Refusal(f"node '{walk.label(site.proto)}': {site.refusal}")
        node = site.proto
        names = list(filter(None, node.input))
        samplers.append((site.parsed.description, names))
        stand_in = helper.make_node("Sampler", names, node.output, domain=_DOMAIN, number=number)
        node.CopyFrom(stand_in)
    for idle in (scope for scope in found.inferred.scopes if not scope.called):
        del idle.body.node[:]  # the evaluator would refuse what it does not know there
    splice(model, found.inferred, [])
    _normalise(model)
    if float64:
        _widen(model)

    class Sampler(OpRun):
        op_domain = _DOMAIN

        def _run(self, *inputs: Array, number: int) -> tuple[Array]:
            sampler, names = samplers[number]
            dtype = FLOAT64 if float64 and sampler.result.dtype in FLOATS else sampler.result.dtype
            result = sample(sampler, dict(zip(names, inputs)))
            return (as_type(result, helper.tensor_dtype_to_np_dtype(dtype)),)

    opsets = {entry.domain: entry.version for entry in model.opset_import}
    ours = [Sampler, *_corrected_operators(opsets.get("", 19)), *_slow_operators()]
    local = {functions.key_of(function): function for function in model.functions}
    ready: list[Any] = []
    for key in functions.callees_first(local):  # left to itself, it would not pass `ours` on
        ready.append(ReferenceEvaluator(local[key], functions=list(ready), new_ops=ours))
    session = ReferenceEvaluator(model.graph, opsets, ready, new_ops=ours)

    def run(feeds: Values) -> list[Any]:
        feeds = {name: _wide(value) if float64 else value for name, value in feeds.items()}
        with np.errstate(all="ignore"):
            return list(session.run(None, feeds))

    return run


def _slow_operators() -> list[Any]:
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    onnxruntime = cache(lambda: find("onnxruntime"))

    def run(self: Any, *inputs: Array | None, **values: Any) -> tuple[Any, ...]:
        proto = self.onnx_node
        attributes = {each.name: values[each.name] for each in proto.attribute}
        node = helper.make_node(proto.op_type, proto.input, proto.output, **attributes)
        feeds = {name: np.asarray(x) for name, x in zip(node.input, inputs) if x is not None}
        model = _lone_node(node, feeds, self.run_params["opsets"][""])
        with suppress(Unavailable, Refusal):
            return tuple(onnxruntime().run(Source(model), feeds).values())
        if max(x.size for x in feeds.values()) > _SLOW_OPERATORS[node.op_type]:
            raise Refusal(
                f"{node.op_type} '{walk.label(proto)}' is too large for onnx's evaluator, "
                "and ONNX Runtime is not installed or does not run it: use smaller inputs"
            )
        return tuple(ReferenceEvaluator(model).run(None, feeds))

    return [type(op_type, (OpRun,), {"_run": run}) for op_type in _SLOW_OPERATORS]


def _lone_node(node: NodeProto, feeds: Feeds, opset: int) -> ModelProto:
    graph = helper.make_graph([node], "node", [], [])
    for name, array in feeds.items():
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(name, dtype, array.shape))
    graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, node.output)))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def _corrected_operators(opset: int) -> Sequence[Any]:
    from onnx.reference.op_run import OpRun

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

    return [Gather, GatherElements, DequantizeLinear] if opset < 19 else [Gather, GatherElements]


def _wide(array: Array) -> Array:
    return np.asarray(array, np.float64) if array.dtype.kind == "f" else array


def _widen(model: ModelProto) -> None:
    """Turn every floating-point constant, and the result of every Cast to one, into float64."""
    bodies = walk.bodies(model.graph)
    tensors = [tensor for body in bodies for tensor in getattr(body, "initializer", ())]
    for node in walk.nodes(model):
        if node.op_type == "ConstantOfShape" and not node.attribute:
            zero = numpy_helper.from_array(np.zeros(1))
            node.attribute.append(helper.make_attribute("value", zero))
        for attribute in node.attribute:
            if attribute.name in ("value_float", "value_floats"):
                value = numpy_helper.from_array(np.array(helper.get_attribute_value(attribute)))
                attribute.CopyFrom(helper.make_attribute("value", value))
            elif attribute.name == "to" and attribute.i in FLOATS:
                attribute.i = FLOAT64
            elif attribute.HasField("t"):
                tensors.append(attribute.t)
    for tensor in tensors:
        tensor.CopyFrom(numpy_helper.from_array(_wide(numpy_helper.to_array(tensor)), tensor.name))


def fill_defaults(model: ModelProto) -> None:
    """Write each function's default attributes into its calls, since onnx's tools overlook them."""
    defaults = {functions.key_of(f): list(f.attribute_proto) for f in model.functions}
    for node in walk.nodes(model):
        given = {attribute.name for attribute in node.attribute}
        own_defaults = defaults.get(functions.key_of(node), ())
        node.attribute.extend(each for each in own_defaults if each.name not in given)


def _normalise(model: ModelProto) -> None:
    """The evaluator wants sorted nodes, one spelling of the domain, no overloads or defaults."""
    fill_defaults(model)
    for node in walk.nodes(model):
        node.domain = domain_of(node.domain)
        node.op_type = node.op_type + node.overload
        node.overload = ""
    for function in model.functions:
        function.name = function.name + function.overload
        function.overload = ""
        function.attribute.extend(default.name for default in function.attribute_proto)
    for owner in (model, *model.functions):
        for entry in owner.opset_import:
            entry.domain = domain_of(entry.domain)
        owner.opset_import.add(domain=_DOMAIN, version=1)
    for body in reversed(list(walk.bodies(model))):
        ordered = [body.node[index] for index in walk.execution_order(body)]
        del body.node[:]
        body.node.extend(ordered)
