"""Work out types, shapes and small contents through a whole model.

Only what follows from the graph's inputs counts, and two of their axes may differ despite one name.
onnx's whole-model inference would not do: it stops at custom nodes, trusts stale value_info, and
needs a sorted graph.
"""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    numpy_helper,
)

from gsrewrite import limits
from gsrewrite.errors import InputError
from gsrewrite.model import functions, walk
from gsrewrite.model.inference.folding import is_small
from gsrewrite.model.inference.shapes import dequantized, from_type, infer_outputs, quantized
from gsrewrite.model.nodes import Node
from gsrewrite.model.scopes import Inferred, Scope
from gsrewrite.model.tensors import (
    ANONYMOUS,
    INT64,
    UNKNOWN,
    Array,
    Dim,
    Symbolic,
    Tensor,
    alias,
    unknown_size,
)

Rule = Callable[[Node], Tensor | None]  # the output of a node that onnx need not know
Reader = Callable[[TensorProto], Array | None]
Call = tuple[NodeProto, Node]


def infer(
    model: ModelProto, rule: Rule, read: Reader, wanted: Callable[[NodeProto], bool]
) -> Inferred:
    """Find out what holds in every scope. The model is left alone.

    A function is inferred once, with what all its calls have in common. If it holds a `wanted`
    node and its calls differ in attributes, types or ranks, each kind gets a variant. The calls
    in a function that nothing calls do not count.
    """
    state = _Inference(model, rule, read)
    main = Scope(model.graph, (), state.opset, {}, ChainMap())
    state.enter(main, _main_inputs(model.graph), record=True)

    with_samplers: set[functions.Key] = set()
    callees = functions.callees_first(state.functions)
    for key, called in callees.items():
        if called & with_samplers or any(map(wanted, walk.nodes(state.functions[key]))):
            with_samplers.add(key)
    taken = {f.name for f in model.functions} | {proto.op_type for proto in walk.nodes(model)}
    variants: list[functions.Variant] = []
    for key in reversed(callees):
        kinds: dict[Hashable, list[Call]] = defaultdict(list)
        for proto, node in state.calls.pop(key, []):
            ranks = tuple(tensor and (tensor.dtype, tensor.rank) for tensor in node.inputs)
            options = sorted((n, a.SerializeToString()) for n, a in node.attributes.items())
            kinds[(*ranks, *options) if key in with_samplers else ()].append((proto, node))
        groups = list(kinds.values()) or [[]]
        original = state.functions[key]
        copies = [functions.variant(original, (n for n, _ in g), taken) for g in groups[1:]]
        variants += copies
        for function, group in zip([original, *(copy.function for copy in copies)], groups):
            state.call(function, [node for _, node in group], record=True)
    return Inferred(state.scopes, variants)


def infer_nodes(nodes: Sequence[NodeProto], inputs: Sequence[Tensor], opset: int) -> Scope:
    """What holds among a few standard nodes that read these tensors."""
    model = ModelProto(graph=GraphProto(node=nodes))
    scope = Scope(model.graph, (), opset, {}, ChainMap({tensor.name: tensor for tensor in inputs}))
    _Inference(model, lambda _: None, numpy_helper.to_array).enter(scope, [], record=False)
    return scope


def join(a: Tensor, b: Tensor) -> Tensor:
    """What holds for a tensor that may be either of two."""
    shape = None
    if a.shape is not None and a.rank == b.rank:
        shape = tuple(x if x == y else unknown_size() for x, y in zip(a.dims, b.dims))
    first, second = a.constant, b.constant
    same = first is not None and second is not None and np.array_equal(first, second)
    dtype = a.dtype if a.dtype == b.dtype else UNKNOWN
    return Tensor(
        a.name,
        dtype,
        shape,
        a.content if same else None,
        quantization_scale=a.quantization_scale or b.quantization_scale,
        onnx_shape_unreliable=a.onnx_shape_unreliable or b.onnx_shape_unreliable,
    )


def _main_inputs(graph: GraphProto) -> list[Tensor]:
    uses = Counter[str]()

    def named(name: str) -> Dim | None:
        uses[name] += 1
        first = Symbolic((repr(name),))
        size = first if uses[name] == 1 else alias(f"{name!r}#{uses[name]}", first)
        return None if name in ANONYMOUS else size

    return [from_type(info.name, info.type, named) for info in graph.input]


def _as_declared(node: Node, function: FunctionProto) -> Node:
    """A call with all the function's inputs, and with its defaults filled in."""
    defaults = {default.name: default for default in function.attribute_proto}
    inputs = tuple(map(node.input, range(len(function.input))))
    return replace(node, inputs=inputs, attributes={**defaults, **node.attributes})


def _common_arguments(calls: Sequence[Node]) -> dict[str, AttributeProto]:
    """An attribute on which the calls disagree stays a reference."""
    passed = {name: attribute for node in calls for name, attribute in node.attributes.items()}
    return {
        name: attribute
        if all(node.attributes.get(name) == attribute for node in calls)
        else AttributeProto(name=name, ref_attr_name=name)
        for name, attribute in passed.items()
    }


class _Inference:
    def __init__(self, model: ModelProto, rule: Rule, read: Reader) -> None:
        self.rule, self.read = rule, read
        self.opset = functions.standard_opset(model.opset_import, functions.DEFAULT_OPSET)
        self.functions = {functions.key_of(function): function for function in model.functions}
        self.scopes: list[Scope] = []
        self.calls: dict[functions.Key, list[Call]] = defaultdict(list)
        self.visits = limits.VISITS * (1000 + functions.inlined_size(model, self.functions))

    def enter(self, scope: Scope, inputs: Sequence[Tensor | None], record: bool) -> list[Tensor]:
        """Fill an empty scope and return its outputs. Only the final pass sets `record`."""
        body = scope.body
        self.visits -= len(body.node) + 1
        if self.visits < 0:
            raise InputError(
                "too many loops inside one another change the shape of their state: export the "
                "model with the inner loops unrolled"
            )
        if isinstance(body, GraphProto):
            for stored in body.initializer:
                scope.tensors[stored.name] = self._stored(stored.name, stored)
            for sparse in body.sparse_initializer:
                name, dtype = sparse.values.name, sparse.values.data_type
                scope.tensors[name] = Tensor(name, dtype, _stored_shape(sparse.dims))
        names = walk.names(body.input)
        _bind(scope, names, inputs)  # an initializer that is also an input is no constant
        for index in scope.order:
            node = body.node[index]
            _bind(scope, node.output, self._node(scope, node, record))
            _inherit(scope, node)
        if record:
            self.scopes.append(scope)
        return [scope.tensors.get(name) or Tensor(name) for name in walk.output_names(body)]

    def call(self, function: FunctionProto, calls: list[Node], record: bool) -> list[Tensor]:
        """Infer a function's body from what these calls have in common."""
        arguments = dict(zip(function.input, zip(*(node.inputs for node in calls))))
        inputs = [reduce(join, [t or Tensor("") for t in each]) for each in arguments.values()]
        defaults = {default.name: default for default in function.attribute_proto}
        scope = Scope(
            function,
            (functions.title(function),),
            functions.standard_opset(function.opset_import, self.opset),
            _common_arguments(calls) if calls else defaults,
            ChainMap(),
            frozenset(name for name, each in arguments.items() if not any(each)),
            called=bool(calls),
        )
        return self.enter(scope, inputs, record)

    def _node(self, scope: Scope, proto: NodeProto, record: bool) -> Sequence[Tensor | None]:
        node = scope.node(proto)
        if (key := functions.key_of(proto)) in self.functions:
            node = _as_declared(node, self.functions[key])
            if record and scope.called:
                self.calls[key].append((proto, node))
            return self.call(self.functions[key], [node], record=False)
        if branches := dict(walk.subgraphs(proto)):
            return self._control_flow(scope, proto, node, branches, record)
        if not _resolved(node):
            return []
        if (result := self.rule(node)) is not None:
            return [result]
        if node.op_type == "DequantizeLinear" and node.outputs:
            return [dequantized(node)]
        if (node.domain, node.op_type) == ("com.microsoft", "QuantizeLinear") and node.outputs:
            return [quantized(node)]
        if node.domain:
            return []
        return [self._constant(node)] if node.op_type == "Constant" else infer_outputs(node)

    def _stored(self, name: str, stored: TensorProto) -> Tensor:
        shape = _stored_shape(stored.dims)
        if is_small(shape):
            return Tensor(name, stored.data_type, shape, self.read(stored))
        return Tensor(name, stored.data_type, shape, load=partial(self.read, stored))

    def _constant(self, node: Node) -> Tensor | None:
        for name, attribute in node.attributes.items():
            if name == "value":
                return self._stored("", attribute.t)
            if name in ("value_int", "value_ints", "value_float", "value_floats"):
                ints = "int" in name
                numbers = (attribute.ints, attribute.i) if ints else (attribute.floats, attribute.f)
                array = np.array(numbers[not name.endswith("s")], np.int64 if ints else np.float32)
                content = array if is_small(array.shape) else None
                return Tensor("", INT64 if ints else TensorProto.FLOAT, array.shape, content)
        return None

    def _control_flow(
        self,
        scope: Scope,
        proto: NodeProto,
        node: Node,
        graphs: dict[str, GraphProto],
        record: bool,
    ) -> Sequence[Tensor]:
        def enter(name: str, inputs: Sequence[Tensor], record: bool = record) -> list[Tensor]:
            path = (*scope.path, f"{walk.label(proto)}.{name}")
            inner = replace(scope, body=graphs[name], path=path, tensors=scope.tensors.new_child())
            return self.enter(inner, inputs, record)

        inputs = [tensor or Tensor("") for tensor in node.inputs]
        kind = (node.domain, node.op_type, *sorted(graphs))
        if kind == ("", "If", "else_branch", "then_branch") and inputs:
            then, otherwise = enter("then_branch", []), enter("else_branch", [])
            if (condition := inputs[0].constant) is not None:
                return then if condition.any() else otherwise
            return [join(a, b) for a, b in zip(then, otherwise)]
        if kind == ("", "Loop", "body"):
            counters = [Tensor("", INT64), Tensor("", TensorProto.BOOL)]
            return self._iterate(
                lambda state, r: enter("body", counters + state, r)[1:], inputs[2:], [], record
            )
        if kind == ("", "Scan", "body") and node.opset >= 9 and _resolved(node):
            carried = len(inputs) - node.attributes.get("num_scan_inputs", AttributeProto()).i
            axes = {n: list(a.ints) for n, a in node.attributes.items()}
            pairs = zip(inputs[carried:], axes.get("scan_input_axes") or [0] * len(inputs))
            slices = [_without_axis(tensor, axis) for tensor, axis in pairs]
            return self._iterate(
                lambda state, r: enter("body", state + slices, r),
                inputs[:carried],
                axes.get("scan_output_axes", []),
                record,
            )
        for name in graphs:
            enter(name, [])
        return []

    def _iterate(
        self,
        body: Callable[[list[Tensor], bool], list[Tensor]],
        first: list[Tensor],
        stack_axes: list[int],
        record: bool,
    ) -> list[Tensor]:
        """Forget facts about a loop's state until those that are left survive an iteration."""

        def kept(state: list[Tensor]) -> Hashable:
            return tuple(
                (t.dtype, t.shape and tuple(a == b for a, b in zip(t.dims, start.dims)))
                for t, start in zip(state, first)
            )

        state = [Tensor(t.name, t.dtype, t.shape) for t in first]
        while True:
            outputs = body(state, False)
            wider = [replace(join(a, b), dtype=a.dtype) for a, b in zip(state, outputs)]
            if kept(wider) == kept(state):
                break
            state = wider
        if record:
            outputs = body(state, True)
        stacks = zip(outputs[len(state) :], stack_axes or [0] * len(outputs))
        finals = [replace(join(a, b), dtype=a.dtype, content=None) for a, b in zip(first, state)]
        return finals + [_with_axis(tensor, axis) for tensor, axis in stacks]


def _resolved(node: Node) -> bool:
    return not any(attribute.ref_attr_name for attribute in node.attributes.values())


def _stored_shape(dims: Sequence[int]) -> tuple[int, ...] | None:
    return tuple(dims) if len(dims) <= limits.RANK and min(dims, default=0) >= 0 else None


def _bind(scope: Scope, names: Sequence[str], found: Sequence[Tensor | None]) -> None:
    """Name what was found, and fall back on the declared type and rank."""
    for index, name in enumerate(names):
        tensor = (found[index] if index < len(found) else None) or Tensor(name)
        if tensor.dtype == UNKNOWN or tensor.shape is None:
            declared = scope.declared(name)
            shape = declared.shape if tensor.shape is None else tensor.shape
            tensor = replace(tensor, dtype=tensor.dtype or declared.dtype, shape=shape)
        scope.tensors[name] = tensor if tensor.name == name else replace(tensor, name=name)


def _inherit(scope: Scope, node: NodeProto) -> None:
    """Pass on to a node's outputs what holds for its inputs."""
    sources = [scope.tensors.get(name) or Tensor(name) for name in node.input if name]
    facts: dict[str, Any] = {}
    if any(tensor.onnx_shape_unreliable for tensor in sources):
        facts["onnx_shape_unreliable"] = True
    if sources and all(x.is_constant for x in sources) and not any(walk.subgraphs(node)):
        facts["from_constants"] = True
    for name in filter(None, node.output if facts else ()):
        scope.tensors[name] = replace(scope.tensors[name], **facts)


def _without_axis(tensor: Tensor, axis: int) -> Tensor:
    if not tensor.shape:
        return Tensor("", tensor.dtype)
    axis %= len(tensor.shape)
    return Tensor("", tensor.dtype, tensor.shape[:axis] + tensor.shape[axis + 1 :])


def _with_axis(tensor: Tensor, axis: int) -> Tensor:
    if tensor.shape is None:
        return Tensor("", tensor.dtype)
    axis %= len(tensor.shape) + 1
    return Tensor("", tensor.dtype, (*tensor.shape[:axis], unknown_size(), *tensor.shape[axis:]))
