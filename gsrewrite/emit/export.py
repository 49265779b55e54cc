"""Turn the legal graphs of a scope's regions into named nodes, spelt for the model's opset."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_graphsurgeon as gs
from onnx import NodeProto, TensorProto, helper, numpy_helper

from gsrewrite.emit.graph import Value
from gsrewrite.emit.legalize import Legalizer
from gsrewrite.emit.profile import Profile
from gsrewrite.model.metadata import MARK
from gsrewrite.model.tensors import BOOL, INT64, Tensor

COORDINATES_MARK = "/gsrewrite/coords/"  # in the names of nodes that never see a pixel

# Before these opsets, the inputs after the first were attributes.
_FORMER_ATTRIBUTES = {
    "Clip": (11, ["min", "max"]),
    "Pad": (11, ["pads"]),
    "ReduceMax": (18, ["axes"]),
    "ReduceSum": (13, ["axes"]),
    "Slice": (10, ["starts", "ends", "axes"]),
    "Split": (13, ["split"]),
}


@dataclass(frozen=True)
class Output:
    value: Value  # of a legal graph
    name: str  # of the model's tensor that it takes over
    prefix: str  # for the names of its nodes


@dataclass(frozen=True)
class Exported:
    """What a region adds to those before it. A node that several need is written once."""

    nodes: list[NodeProto] = field(default_factory=list)
    initializers: list[TensorProto] = field(default_factory=list)
    inputs: dict[str, Tensor] = field(default_factory=dict)  # of the model


def export(
    outputs: Sequence[Output],
    profile: Profile,
    opset: int,
    unique: Callable[[str], str],
    initializers: bool,
) -> list[Exported]:
    """Constants are nodes. With `initializers`, a Conv's weights are not, as onnx2torch needs."""
    merged = Legalizer(profile.with_operators(profile.spare), opset, whole_scope=True)
    results = [merged.copy(output.value) for output in outputs]
    order = {id(node): place for place, node in enumerate(merged.finish(*results))}
    names: ChainMap[str, str] = ChainMap()
    exported = []
    for output, result in zip(outputs, results):
        writer = _Writer(Exported(), order, names, output.prefix, opset, unique, initializers)
        writer.exported.nodes.extend(writer.nodes_for(result, output.name))
        exported.append(writer.exported)
    return exported


@dataclass
class _Writer:
    exported: Exported
    order: dict[int, int]  # of the nodes as they were made, which finishes one tile before the next
    names: ChainMap[str, str]  # of the tensors that are written
    prefix: str
    opset: int
    unique: Callable[[str], str]
    initializers: bool

    def nodes_for(self, result: Value, name: str) -> Iterator[NodeProto]:
        """If an earlier region has the same result, its last node is written again."""
        if result.array is not None:
            yield self._constant_node(result, name)
            return
        self.names.pop(result.tensor.name, None)
        for node in self._missing(result):
            yield from self._write(node, result, {result.tensor.name: name})

    def _missing(self, result: Value, in_body: bool = False) -> list[gs.Node]:
        """The nodes that the result still needs, but for those in the bodies of Loops."""
        found: dict[int, gs.Node] = {}
        pending = [result.tensor]
        while pending:
            tensor = pending.pop()
            producer = None if tensor.name in self.names else next(iter(tensor.inputs), None)
            if producer is not None and id(producer) not in found:
                found[id(producer)] = producer
                pending.extend(producer.inputs)
        nodes = sorted(found.values(), key=lambda node: self.order[id(node)])
        varying: set[str] = set()
        for node in () if in_body else nodes:
            reads_index = any(tensor.name in varying for tensor in node.inputs)
            if node.op == "LoopIndex" or (reads_index and node.op != "Loop"):
                varying.update(tensor.name for tensor in node.outputs)
        return [node for node in nodes if node.outputs[0].name not in varying]

    def _write(self, node: gs.Node, result: Value, renamed: dict[str, str]) -> Iterator[NodeProto]:
        b, attributes = result.builder, dict(node.attrs)
        inputs, outputs = b.inputs_of(node), b.outputs_of(node)
        if node.op == "Input":
            tensor = attributes["tensor"]
            self.names[outputs[0].tensor.name] = tensor.name
            self.exported.inputs[tensor.name] = tensor
            return
        mark = MARK if outputs[0].holds_pixels else COORDINATES_MARK
        name = self.unique(f"{self.prefix}{mark}{node.op}")
        since, former = _FORMER_ATTRIBUTES.get(node.op, (0, []))
        if self.opset < since:
            attributes |= {
                key: x.array.tolist() for key, x in zip(former, inputs[1:]) if x.array is not None
            }
            inputs = inputs[:1]
        elif node.op == "GridSample":
            attributes["mode"] = mode_name(attributes["mode"], attributes["domain"], self.opset)
            attributes["domain"] = attributes["domain"] or None
        elif node.op == "Loop":
            attributes["body"] = self._body(name, *inputs[1:])
            inputs = inputs[:1]

        for x in inputs:
            if x.tensor.name not in self.names:
                yield from self._constant(x, self.initializers and node.op == "Conv")
        sources = [self.names[x.tensor.name] for x in inputs]
        if node.op == "Loop":
            sources.append("")  # it has no condition
        for x in outputs:
            self.names[x.tensor.name] = renamed.get(x.tensor.name) or self.unique(f"{name}_out")
        results = [self.names[x.tensor.name] for x in outputs]
        yield helper.make_node(node.op, sources, results, name, **attributes)

    def _constant(self, x: Value, as_initializer: bool) -> Iterator[NodeProto]:
        name = self.names[x.tensor.name] = self.unique(f"{self.prefix}{COORDINATES_MARK}constant")
        if as_initializer:
            self.exported.initializers.append(numpy_helper.from_array(x.tensor.values, name))
        else:
            yield self._constant_node(x, name)

    def _constant_node(self, x: Value, output: str) -> NodeProto:
        name = self.unique(f"{self.prefix}{COORDINATES_MARK}Constant")
        return helper.make_node(
            "Constant", [], [output], name, value=numpy_helper.from_array(x.tensor.values)
        )

    def _body(self, name: str, index: Value, result: Value) -> Any:
        """What does not depend on the index has been written before the Loop."""
        counter, going, again, output = (
            self.unique(f"{name}_{role}") for role in ("index", "going", "again", "result")
        )
        self.names = self.names.new_child({index.tensor.name: counter})
        nodes = [helper.make_node("Identity", [going], [again], self.unique(f"{name}_Identity"))]
        for node in self._missing(result, in_body=True):
            nodes.extend(self._write(node, result, {result.tensor.name: output}))
        self.names = self.names.parents
        info = helper.make_tensor_value_info
        inputs = [info(counter, INT64, ()), info(going, BOOL, ())]
        return helper.make_graph(
            nodes, name, inputs, [info(again, BOOL, ()), info(output, result.dtype, None)]
        )


def mode_name(mode: str, domain: str, opset: int) -> str | None:
    """From opset 20 on, linear mode is left to the default: TensorRT 10 reads it as nearest."""
    if domain or opset < 20:
        return mode if mode == "nearest" else f"bi{mode}"
    return None if mode == "linear" else mode
