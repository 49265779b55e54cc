"""Local functions: who calls whom, and a copy for callers that need another body."""

import graphlib
from collections.abc import Iterable

from onnx import FunctionProto, ModelProto, NodeProto, OperatorSetIdProto

from gsrewrite.errors import InputError
from gsrewrite.graph.walk import nodes
from gsrewrite.operation import domain_of

Key = tuple[str, str, str]

DEFAULT_OPSET = 13  # for a model that has only custom nodes


def key_of(item: NodeProto | FunctionProto) -> Key:
    name = item.op_type if isinstance(item, NodeProto) else item.name
    return domain_of(item.domain), name, item.overload


def title(function: FunctionProto) -> str:
    return f"{function.domain}::{function.name}" + f":{function.overload}" * bool(function.overload)


def standard_opset(imports: Iterable[OperatorSetIdProto], default: int) -> int:
    return max((e.version for e in imports if not domain_of(e.domain)), default=default)


def callees_first(functions: dict[Key, FunctionProto]) -> dict[Key, set[Key]]:
    """Map each function to those that it calls, in an order that lists those first."""
    calls = {key: {key_of(n) for n in nodes(f)} & functions.keys() for key, f in functions.items()}
    sorter = graphlib.TopologicalSorter({key: sorted(called) for key, called in calls.items()})
    try:
        return {key: calls[key] for key in sorter.static_order()}
    except graphlib.CycleError as error:
        name = title(functions[error.args[1][0]])
        raise InputError(
            f"function '{name}' calls itself, which ONNX forbids: export the model again"
        ) from None


def clone(model: ModelProto, function: FunctionProto, calls: Iterable[NodeProto]) -> FunctionProto:
    """Add a copy of the function under a new name, and point these calls at it."""
    names = {other.name for other in model.functions}
    name = next(n for i in range(len(names) + 1) if (n := f"{function.name}_{i + 1}") not in names)
    copy: FunctionProto = model.functions.add()
    copy.CopyFrom(function)
    copy.name = name
    for call in calls:
        call.op_type = name
    return copy
