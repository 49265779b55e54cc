"""Local functions: who calls whom, and a copy for callers that need another body."""

import graphlib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from onnx import FunctionProto, ModelProto, NodeProto, OperatorSetIdProto

from gsrewrite import limits
from gsrewrite.errors import InputError, printable
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.walk import Body, nodes, subgraphs

Key = tuple[str, str, str]

DEFAULT_OPSET = 13  # for a model that has only custom nodes


def key_of(item: NodeProto | FunctionProto) -> Key:
    name = item.op_type if isinstance(item, NodeProto) else item.name
    return domain_of(item.domain), name, item.overload


def title(function: FunctionProto) -> str:
    name = f"{function.domain}::{function.name}"
    return f"{name}:{function.overload}" if function.overload else name


def standard_opset(imports: Iterable[OperatorSetIdProto], default: int) -> int:
    return max((e.version for e in imports if not domain_of(e.domain)), default=default)


def callees_first(functions: Mapping[Key, FunctionProto]) -> dict[Key, set[Key]]:
    """Map each function to those that it calls, in an order that lists those first."""
    calls = {key: {key_of(n) for n in nodes(f)} & functions.keys() for key, f in functions.items()}
    sorter = graphlib.TopologicalSorter({key: sorted(called) for key, called in calls.items()})
    try:
        return {key: calls[key] for key in sorter.static_order()}
    except graphlib.CycleError as error:
        name = printable(title(functions[error.args[1][0]]))
        raise InputError(
            f"function '{name}' calls itself, which ONNX forbids: export the model again"
        ) from None


def inlined_size(model: ModelProto, functions: Mapping[Key, FunctionProto]) -> int:
    """The nodes of the graph and of each function, with every call inlined. Refuse too many."""
    measured: dict[Key, tuple[int, int]] = {}
    written = inlined = 0

    def measure(root: Body) -> tuple[int, int]:
        nonlocal written, inlined
        size, depth, pending = 0, 0, [(root, 0)]
        for body, level in pending:
            size, written = size + len(body.node), written + len(body.node)
            for node in body.node:
                added, below = measured.get(key_of(node), (0, -1))
                size, depth = size + added, max(depth, level + 1 + below)
                pending.extend((graph, level + 1) for _, graph in subgraphs(node))
        inlined += size
        if depth > limits.NESTING or inlined - written > limits.INLINED_NODES:
            raise InputError(
                f"subgraphs and functions nest over {limits.NESTING} deep, or calls stand for over "
                f"{limits.INLINED_NODES:,} nodes: export the model without functions"
            )
        return size, depth

    for key in callees_first(functions):
        measured[key] = measure(functions[key])
    measure(model.graph)
    return inlined


@dataclass(frozen=True)
class Variant:
    """A copy of a function for the calls that need another body. It is not yet in the model."""

    function: FunctionProto
    calls: tuple[NodeProto, ...]


def variant(function: FunctionProto, calls: Iterable[NodeProto], taken: set[str]) -> Variant:
    copy = FunctionProto()
    copy.CopyFrom(function)
    copy.name = next(n for i in itertools.count(1) if (n := f"{function.name}_{i}") not in taken)
    taken.add(copy.name)
    return Variant(copy, tuple(calls))
