"""Correct the declared shapes that would break new nodes, and no others.

A shape that is simply wrong can hide behind a custom node, and would now fail onnx's check. A size
left over from before an input was made dynamic would be baked into the new nodes by a runtime.
"""

from collections.abc import Mapping, Sequence

from onnx import GraphProto, ValueInfoProto

from gsrewrite.graph.scope import Scope
from gsrewrite.tensors import Dim, Symbolic, Tensor


def refresh_declarations(scopes: Sequence[Scope], reads: Mapping[Scope, Sequence[str]]) -> int:
    """`reads` names what each scope's new nodes read. Return how many declarations changed."""
    main = next(scope for scope in scopes if not scope.path)
    inputs = [main.tensors[info.name] for info in main.body.input]  # type: ignore[union-attr]
    sizes = [size for tensor in inputs for size in tensor.shape or ()]
    dynamic = {name for size in sizes if isinstance(size, Symbolic) for name in size.names}
    # What a subgraph or a function reads may come from anywhere.
    anywhere = any(names for scope, names in reads.items() if scope is not main)
    return sum(
        _refresh_scope(scope, None if anywhere else reads.get(scope, ()), dynamic)
        for scope in scopes
    )


def _refresh_scope(scope: Scope, read: Sequence[str] | None, dynamic: set[str]) -> int:
    body, own = scope.body, scope.tensors.maps[0]
    outputs = list(body.output) if isinstance(body, GraphProto) else []
    leading = range(len(body.node)) if read is None else scope.ancestors(read)
    upstream = {name for index in leading for name in body.node[index].output}
    if read is None:
        upstream -= {info.name for info in outputs}
    stored = [dim for info in body.value_info for dim in info.type.tensor_type.shape.dim]
    left_over = bool(dynamic) and all(dim.HasField("dim_value") for dim in stored)

    def stale(size: Dim) -> bool:
        return isinstance(size, Symbolic) and (left_over or dynamic.issuperset(size.names))

    count = 0
    for info in [*body.value_info, *outputs]:
        if (tensor := own.get(info.name)) is not None and tensor.shape is not None:
            loosen = [info.name in upstream and stale(size) for size in tensor.shape]
            count += _refresh(info, tensor, loosen)
    return count


def _refresh(info: ValueInfoProto, tensor: Tensor, loosen: list[bool]) -> bool:
    if not info.type.tensor_type.HasField("shape"):
        return False
    dims = info.type.tensor_type.shape.dim
    if len(dims) != tensor.rank:
        del dims[:]
        for size in tensor.dims:
            dims.add(dim_value=size if isinstance(size, int) else None)
        return True
    changed = False
    for dim, size, loose in zip(dims, tensor.dims, loosen):
        fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        if fixed and isinstance(size, int) and size != dim.dim_value:
            dim.dim_value, changed = size, True
        elif fixed and loose:
            dim.ClearField("dim_value")
            changed = True
    return changed
