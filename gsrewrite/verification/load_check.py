"""`check --load`: what else keeps a whole model off the target's runtime."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, defs, helper, numpy_helper

from gsrewrite.errors import InputError, Refusal
from gsrewrite.files.read import Source
from gsrewrite.model import walk
from gsrewrite.model.functions import key_of
from gsrewrite.model.nodes import domain_of, qualified
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import FLOAT32, Tensor
from gsrewrite.passes.options import Options, Progress, is_named
from gsrewrite.report import Blocker, Loading, Report
from gsrewrite.runtimes.adapter import Session, TimedOut, Unavailable
from gsrewrite.runtimes.runner import Runner, Values, find, outputs_of
from gsrewrite.verification import extract, inputs
from gsrewrite.verification.context import default_runner, other_version
from gsrewrite.verification.extract import Model, tensor_in

_ANY_IMAGE = (1, 4, 8, 8)  # stands in for a shape that is not known
_SIDES = (64, 224, 448, 640)  # of a dynamic image


@dataclass(frozen=True)
class _Kind:
    """Nodes with one operator, attributes, and types and ranks of inputs."""

    scope: Scope  # of the first
    nodes: list[NodeProto]


def add_to(report: Report, source: Source, options: Options, progress: Progress) -> Report:
    runner = _find_runner(options)
    notes = []
    if remark := other_version(options.target, runner.info):
        notes.append(remark)
    progress((), "Loading")
    side = _SIDES[0]
    try:
        try:
            session = _load(runner, source, side)
        except Refusal:  # the made-up sizes may be the cause
            side = _side_that_runs(source, notes)
            if side == _SIDES[0]:
                raise
            session = _load(runner, source, side)
        error = ""
        found = [_on_cpu(op, walk.nodes(source.model)) for op in session.on_cpu]
    except Refusal as refusal:  # a runtime stops at the first node that it rejects
        session = runner.info
        error = str(refusal)
        found = _merged(_each_alone(runner, Model(inputs.fixed(source, side)), progress))
    except TimedOut as timeout:
        session = runner.info
        error = str(timeout)
        found = []

    left = [each for each in (_without_kept(each, options) for each in found) if each]
    accepted = len(left) < len(found) and not left
    if error and accepted:
        notes.append("the runtime rejects what was kept, so the other nodes were only loaded alone")
    ok = not left and (not error or accepted)
    ran = runner.title if error else session.where
    loading = Loading(ok=ok, ran=ran, error=error, blockers=tuple(left))
    return replace(report, ok=report.ok and ok, load=loading, notes=(*report.notes, *notes))


def _find_runner(options: Options) -> Runner:
    target = options.target
    if target.runtime is None:
        raise InputError(
            f"--load cannot load models on target {target.name}: run its own compiler instead"
        )
    try:
        runner = find(target.runtime)
    except Unavailable as error:
        raise InputError(f"--load needs the runtime of target {target.name}: {error}") from None
    if runner.info.fell_back:
        raise InputError(
            f"--load needs the runtime of target {target.name} on a machine with a GPU, but here "
            f"is only {runner.info.where}: {runner.info.device_error}"
        )
    return runner


def _load(runner: Runner, source: Source, side: int = _SIDES[0]) -> Session:
    with runner.load(source, _samples(source, side)) as session:
        return session.unloaded()


def _samples(source: Source, side: int) -> list[Values]:
    graph = source.model.graph
    with suppress(InputError):  # only a runtime that compiles for given sizes asks for them
        return [inputs.random(graph, inputs.usual_shapes(graph, {}, 1, side))]
    return []


def _side_that_runs(source: Source, notes: list[str]) -> int:
    """A detector may need more anchors than a small image has, or a multiple of its patch size."""
    if inputs.open_inputs(source.model.graph):
        with suppress(Refusal), default_runner().load(source) as session:
            for side in _SIDES:
                for feeds in _samples(source, side):
                    with suppress(Refusal):
                        outputs_of(session, source, feeds)
                        return side
        notes.append("the dynamic sizes were made up; if an error is about sizes, give static ones")
    return _SIDES[0]


def _on_cpu(op: str, nodes: Iterable[NodeProto]) -> Blocker:
    """A runtime may name an operator of its own making, which no node has."""
    named = [node for node in nodes if node.op_type == op]
    op = qualified(named[0]) if named else op
    return Blocker(op=op, verdict="cpu", reason="", nodes=tuple(map(walk.label, named)))


def _without_kept(blocker: Blocker, options: Options) -> Blocker | None:
    nodes = tuple(name for name in blocker.nodes if not is_named(name, options.keep))
    return replace(blocker, nodes=nodes) if nodes or not blocker.nodes else None


def _merged(blockers: Iterable[Blocker]) -> list[Blocker]:
    """One for each operator and verdict, with the first reason."""
    found: dict[Hashable, Blocker] = {}
    for each in blockers:
        first = found.get(key := (each.op, each.verdict), replace(each, nodes=()))
        found[key] = replace(first, nodes=first.nodes + each.nodes)
    return list(found.values())


def _each_alone(runner: Runner, model: Model, progress: Progress) -> Iterator[Blocker]:
    rejected: set[str] = set()
    for kind in progress(_kinds(model), "Loading each kind of node"):
        node = kind.nodes[0]
        names = tuple(map(walk.label, kind.nodes))
        inner = {qualified(n) for _, graph in walk.subgraphs(node) for n in walk.nodes(graph)}
        if inner & rejected:  # it would fail for what it holds
            continue
        alone = _alone(model, kind.scope, node)
        try:
            if node.op_type in _load(runner, alone).on_cpu:
                yield Blocker(op=qualified(node), verdict="cpu", reason="", nodes=names)
        except (Refusal, TimedOut) as error:
            typed = all(_is_typed(tensor_in(kind.scope, name)) for name in walk.reads(node))
            sure = typed or not defs.has(node.op_type, domain_of(node.domain))
            rejected.add(qualified(node))
            verdict = "rejected" if sure else "unproven"
            yield Blocker(op=qualified(node), verdict=verdict, reason=str(error), nodes=names)


def _kinds(model: Model) -> list[_Kind]:
    """The kinds in a subgraph come before the node that holds it."""
    calls = {key_of(function) for function in model.source.model.functions}
    kinds: dict[Hashable, _Kind] = {}
    for scope in (scope for scope in model.found.inferred.scopes if scope.called):
        for proto in (scope.body.node[index] for index in scope.order):
            results = [tensor_in(scope, name) for name in filter(None, proto.output)]
            folds = all(tensor.constant is not None for tensor in results)
            if folds or proto.op_type == "Constant" or key_of(proto) in calls:
                continue
            node = scope.node(proto)
            types = [t and (t.dtype, t.rank, t.constant is None) for t in node.inputs]
            attributes = sorted(each.SerializeToString() for each in node.attributes.values())
            key = qualified(proto), len(results), *types, *attributes
            kinds.setdefault(key, _Kind(scope, [])).nodes.append(proto)
    return list(kinds.values())


def _alone(model: Model, scope: Scope, proto: NodeProto) -> Source:
    """A model of one node, whose constant inputs stay constant."""
    node = extract.resolved(scope, proto)
    stored = _stored(model.graph, scope)
    graph = helper.make_graph([node], "alone", [], [])
    for name in dict.fromkeys(walk.reads(node)):
        if (tensor := tensor_in(scope, name)).constant is not None:
            graph.initializer.append(numpy_helper.from_array(np.asarray(tensor.constant), name))
        elif name in stored:
            graph.initializer.append(stored[name])
            graph.initializer[-1].name = name
        else:
            graph.input.append(_declare(tensor))
    alone = extract.as_model(model.source, scope, graph)
    for name in filter(None, node.output):
        result = tensor_in(scope, name)
        result = result if _is_typed(result) else tensor_in(Model(alone).main, name)
        alone.model.graph.output.append(_declare(result))
    return alone


def _stored(main: GraphProto, scope: Scope) -> dict[str, TensorProto]:
    found: dict[str, TensorProto] = {}
    for body in (main, scope.body):
        found |= {tensor.name: tensor for tensor in getattr(body, "initializer", ())}
        constants = (node for node in body.node if node.op_type == "Constant")
        found |= {n.output[0]: a.t for n in constants for a in n.attribute if a.HasField("t")}
    return found


def _is_typed(tensor: Tensor) -> bool:
    return tensor.container is not None or bool(tensor.dtype and tensor.shape is not None)


def _declare(tensor: Tensor) -> ValueInfoProto:
    """Some runtimes want a type and a shape for each end, so what is not known is made up."""
    if not _is_typed(tensor):
        shape = _ANY_IMAGE if tensor.shape is None else tensor.shape
        tensor = replace(tensor, dtype=tensor.dtype or FLOAT32, shape=shape)
    return extract.declare(tensor)
