"""A model under test, and parts of it as models of their own."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx.inliner
from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from gsrewrite.errors import Refusal
from gsrewrite.files.read import Source
from gsrewrite.model import walk
from gsrewrite.model.functions import key_of
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import BFLOAT16, FLOAT16, UNKNOWN, Array, Tensor
from gsrewrite.passes.find import Survey, survey
from gsrewrite.runtimes.runner import Runner, Values
from gsrewrite.verification.evaluator import fill_defaults


@dataclass(frozen=True, eq=False)
class Model:
    source: Source
    assume_rank: int | None = None

    @property
    def graph(self) -> GraphProto:
        return self.source.model.graph

    @cached_property
    def found(self) -> Survey:
        return survey(self.source.model, self.source.content, self.assume_rank)

    @cached_property
    def main(self) -> Scope:
        return next(scope for scope in self.found.inferred.scopes if not scope.path)

    @property
    def has_16_bit_tensors(self) -> bool:
        """Weights that are only stored so do not count."""
        tensors = (x for scope in self.found.inferred.scopes for x in scope.tensors.values())
        return any(x.dtype in (FLOAT16, BFLOAT16) and not x.is_constant for x in tensors)

    @cached_property
    def flat(self) -> "Model":
        """With its functions inlined, so that the tensors in them can be looked at."""
        if self.source.model.functions:
            fill_defaults(model := self.source.copy().model)
            with suppress(Exception):  # onnx's own errors; the calls then stay
                model = onnx.inliner.inline_local_functions(model)
                return Model(replace(self.source, model=model, path=None), self.assume_rank)
        return self


def declare(tensor: Tensor) -> ValueInfoProto:
    """Say what is known of a tensor."""
    if tensor.container is not None:
        return helper.make_value_info(tensor.name, tensor.container)
    if tensor.dtype == UNKNOWN:
        return ValueInfoProto(name=tensor.name)
    sizes = None if tensor.shape is None else [tensor.static(a) for a in range(len(tensor.shape))]
    return helper.make_tensor_value_info(tensor.name, tensor.dtype, sizes)


def declare_as(scope: Scope, name: str, array: Array) -> ValueInfoProto:
    """Declare the tensor that this array will be fed to. bfloat16 travels as float32."""
    is_bfloat16 = name in scope.tensors and scope.tensors[name].dtype == BFLOAT16
    dtype = BFLOAT16 if is_bfloat16 else helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, dtype, array.shape)


def cut(
    source: Source,
    scope: Scope,
    inputs: Sequence[ValueInfoProto],
    outputs: Sequence[ValueInfoProto],
) -> Source:
    """A model of the nodes that compute the outputs. Raises Refusal if they need other inputs.

    A tensor that is in both lists is computed, under another name, while its readers get the input.
    """
    given = set(walk.names(inputs))
    wanted = walk.names(outputs)
    writers = {scope.producers[name] for name in wanted if name in scope.producers}
    read = [name for index in writers for name in walk.reads(scope.body.node[index])]
    chosen = writers | scope.ancestors(read, stop=given)
    nodes = [resolved(scope, scope.body.node[i]) for i in scope.order if i in chosen]
    own = {name: f"{name}/gsrewrite/own" for node in nodes for name in node.output if name in given}
    for node in nodes:
        node.output[:] = [own.get(name, name) for name in node.output]
    ends = [ValueInfoProto(name=own.get(info.name, info.name)) for info in outputs]
    for end, info in zip(ends, outputs):
        if info.HasField("type"):
            end.type.CopyFrom(info.type)

    needed = {name for node in nodes for name in walk.reads(node)} | set(walk.names(ends))
    graph = helper.make_graph(nodes, "part", [i for i in inputs if i.name in needed], ends)
    if isinstance(body := scope.body, GraphProto):
        stored = needed - given
        graph.initializer.extend(t for t in body.initializer if t.name in stored)
        sparse = (t for t in body.sparse_initializer if t.values.name in stored)
        graph.sparse_initializer.extend(sparse)
    for name in sorted(needed - set(walk.defined_names(graph))):  # from a scope around this one
        if name in scope.tensors and (content := scope.tensors[name].stored()) is not None:
            graph.initializer.append(numpy_helper.from_array(np.asarray(content), name))
    if lacking := needed - set(walk.defined_names(graph)):
        raise Refusal(f"it also reads '{min(lacking)}'")
    return as_model(source, scope, graph)


def compute(model: Model, runner: Runner, names: Iterable[str], feeds: Values) -> Values:
    """Compute tensors of the main graph. `feeds` may also replace tensors inside it."""
    names = list(dict.fromkeys(names))
    return dict(zip(names, runner.run(submodel(model, names, feeds), feeds).values()))


def submodel(model: Model, names: Sequence[str], feeds: Values) -> Source:
    scope = model.main

    def declared(name: str) -> ValueInfoProto:
        """As the file has it. A runtime that knew more sizes would fuse and round differently."""
        info = scope.declarations.get(name)
        if info is None or not info.type.WhichOneof("value"):
            info = declare(tensor_in(scope, name))
        if not info.HasField("type") and isinstance(feeds.get(name), np.ndarray):
            return declare_as(scope, name, feeds[name])
        return info

    part = cut(model.source, scope, list(map(declared, feeds)), list(map(declared, names)))
    inner = set(walk.producers(part.model.graph)) - set(names)
    part.model.graph.value_info.extend(i for i in model.graph.value_info if i.name in inner)
    return part


def tensor_in(scope: Scope, name: str) -> Tensor:
    return replace(scope.tensors.get(name) or Tensor(name), name=name)


def resolved(scope: Scope, proto: NodeProto) -> NodeProto:
    """A copy of the node that no longer refers to the attributes of a function's call."""
    node = scope.node(proto)
    names = [name if tensor else "" for name, tensor in zip(proto.input, node.inputs)]
    copy = helper.make_node(node.op_type, names, proto.output, proto.name, domain=node.domain)
    copy.attribute.extend(node.attributes.values())
    if proto.overload:
        copy.overload = proto.overload
    return copy


def as_model(source: Source, scope: Scope, graph: GraphProto) -> Source:
    """Give a graph of nodes from this scope the functions and the opsets that it needs."""
    whole = source.model
    called = _called(source.model.functions, graph)
    entries = [entry for owner in (*whole.functions, whole) for entry in owner.opset_import]
    versions = {entry.domain: entry.version for entry in entries}
    bodies: list[walk.Body] = [graph, *called]
    domains = {domain_of(node.domain) for body in bodies for node in walk.nodes(body)}
    imports = [helper.make_opsetid(name, versions.get(name, 1)) for name in sorted(domains - {""})]
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", scope.opset), *imports],
        functions=called,
        ir_version=max(whole.ir_version, 4),  # before 4, each initializer is an input too
    )
    return replace(source, model=model, path=None)


def _called(functions: Iterable[FunctionProto], graph: GraphProto) -> list[FunctionProto]:
    unused = {key_of(function): function for function in functions}
    bodies: list[walk.Body] = [graph]
    for body in bodies:
        bodies.extend(unused.pop(key) for key in map(key_of, walk.nodes(body)) if key in unused)
    return [body for body in bodies if isinstance(body, FunctionProto)]
