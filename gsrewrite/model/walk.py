"""Graph traversal: subgraphs, dependencies, topological order and names."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from gsrewrite.errors import InputError, printable

Body = GraphProto | FunctionProto
T = TypeVar("T", bound=Hashable)


def reachable(start: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    """Everything that `neighbours` leads to, the start included. It does not recurse."""
    found, pending = set[T](), list(start)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending.extend(neighbours(item))
    return found


def subgraphs(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g
        for index, graph in enumerate(attribute.graphs):
            yield f"{attribute.name}[{index}]", graph


def bodies(root: ModelProto | Body) -> Iterator[Body]:
    """The root's graph, functions and subgraphs, each before those inside it."""
    pending: list[Body] = [root.graph, *root.functions] if isinstance(root, ModelProto) else [root]
    for body in pending:
        yield body
        pending.extend(graph for node in body.node for _, graph in subgraphs(node))


def nodes(root: ModelProto | Body) -> Iterator[NodeProto]:
    return (node for body in bodies(root) for node in body.node)


def names(items: Iterable[str | ValueInfoProto]) -> list[str]:
    """A graph declares its inputs and outputs, where a function only names them."""
    return [item.name if isinstance(item, ValueInfoProto) else item for item in items]


def output_names(body: Body) -> list[str]:
    return names(body.output)


def declarations(body: Body) -> list[ValueInfoProto]:
    ends = [*body.input, *body.output] if isinstance(body, GraphProto) else []
    return [*body.value_info, *ends]


def defined_names(body: Body) -> Iterator[str]:
    yield from names(body.input)
    if isinstance(body, GraphProto):
        yield from (tensor.name for tensor in body.initializer)
        yield from (tensor.values.name for tensor in body.sparse_initializer)
    yield from (name for node in body.node for name in node.output)


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, and what its subgraphs take from outside."""
    found = [name for name in node.input if name]
    for _, graph in subgraphs(node):
        own = set(defined_names(graph))
        inner = itertools.chain(output_names(graph), *map(reads, graph.node))
        found.extend(name for name in inner if name not in own)
    return found


def label(node: NodeProto) -> str:
    """A node's name or, for an unnamed one, its output's."""
    return node.name or next(filter(None, node.output), node.op_type)


def producers(body: Body) -> dict[str, int]:
    found: dict[str, int] = {}
    for index, node in enumerate(body.node):
        for name in filter(None, node.output):
            if found.setdefault(name, index) != index:
                raise InputError(f"two nodes write '{printable(name)}': export the model again")
    return found


def execution_order(body: Body) -> list[int]:
    """The nodes' indices, each after those it reads. A sorted body keeps its order."""
    source, waiting, readers = producers(body), [], defaultdict(list)
    for index, node in enumerate(body.node):
        needs = {source[name] for name in reads(node) if name in source}
        waiting.append(len(needs))
        for need in needs:
            readers[need].append(index)
    ready, order = [index for index, count in enumerate(waiting) if count == 0], []
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers.pop(order[-1], ()):
            waiting[reader] -= 1
            if waiting[reader] == 0:
                heapq.heappush(ready, reader)
    if len(order) < len(waiting):
        stuck = printable(label(next(node for node, count in zip(body.node, waiting) if count)))
        raise InputError(f"node '{stuck}' waits on a cycle of nodes: export the model again")
    return order


def namer(model: ModelProto) -> Callable[[str], str]:
    """Return a function that makes a name unlike any node's or tensor's, in any scope."""
    taken: set[str] = set()
    for body in bodies(model):
        taken.update(defined_names(body), output_names(body))
        taken.update(info.name for info in body.value_info)
        for node in body.node:
            taken.update([node.name], node.input)
    uses: Counter[str] = Counter()

    def unique(wish: str) -> str:
        name = wish
        while name in taken:
            uses[wish] += 1
            name = f"{wish}_{uses[wish]}"
        taken.add(name)
        return name

    return unique


def check_names(model: ModelProto) -> None:
    """Protobuf hands over a name that is not UTF-8 as bytes, and cannot write it again."""

    def every_name() -> Iterator[object]:
        for owner in (model, *model.functions):
            yield from (entry.domain for entry in owner.opset_import)
        for function in model.functions:
            yield from (function.name, function.domain, function.overload)
        for body in bodies(model):
            yield from names([*body.input, *body.output])
            for node in body.node:
                yield from (node.name, node.op_type, node.domain, node.overload)
                yield from itertools.chain(node.input, node.output)
                yield from (a.name for a in node.attribute)

    if not all(isinstance(name, str) for name in every_name()):
        raise InputError("a name in the model is not UTF-8, so it is damaged: export it again")
