"""Withdraw the declared sizes that would break new nodes, and no others.

A size that is simply wrong can hide behind a custom node, and would now fail onnx's check. A size
left over from before an input was made dynamic would be baked into the new nodes by a runtime.
"""

from collections.abc import Callable, Mapping, Sequence

from onnx import ValueInfoProto

from gsrewrite.model import walk
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Symbolic, Tensor

Test = Callable[[Symbolic], bool]


def refresh_declarations(scopes: Sequence[Scope], reads: Mapping[Scope, Sequence[str]]) -> int:
    """`reads` names what each scope's new nodes read. Return how many declarations changed."""
    main = next(scope for scope in scopes if not scope.path)
    read = list(reads.get(main, ()))
    if any(names for scope, names in reads.items() if scope is not main):
        read = [name for node in main.body.node for name in walk.reads(node)]  # any may lead there
    upstream = {name for index in main.ancestors(read) for name in main.body.node[index].output}
    inputs = set(walk.names(main.body.input))
    varies, count = _variation(main, inputs), 0
    for scope in scopes:
        own = scope.tensors.maps[0]
        for info in walk.declarations(scope.body):
            if info.name in own and not (scope is main and info.name in inputs):
                matters = scope is not main or info.name in upstream
                count += _refresh(info, own[info.name], varies if matters else lambda _: False)
    return count


def _variation(main: Scope, inputs: set[str]) -> Test:
    """Return a test for whether a size changes with the model's inputs."""
    sizes = [size for name in inputs for size in main.tensors[name].shape or ()]
    dynamic = {name for size in sizes if isinstance(size, Symbolic) for name in size.names}
    declared = main.body.value_info or [
        i for i in walk.declarations(main.body) if i.name not in inputs
    ]
    dims = [dim for info in declared for dim in info.type.tensor_type.shape.dim]
    # Dynamic inputs that lead to no dynamic tensor at all were made so afterwards.
    edited = bool(dynamic and dims) and all(dim.HasField("dim_value") for dim in dims)
    return lambda size: edited or dynamic.issuperset(size.names)


def _refresh(info: ValueInfoProto, tensor: Tensor, varies: Test) -> bool:
    if tensor.shape is None or not info.type.tensor_type.HasField("shape"):
        return False
    dims = info.type.tensor_type.shape.dim
    if len(dims) != tensor.rank:
        del dims[:]
        for _ in tensor.shape:
            dims.add()
        return True
    stale = [
        dim
        for dim, size in zip(dims, tensor.shape)
        if dim.HasField("dim_value") and dim.dim_value >= 0
        if (varies(size) if isinstance(size, Symbolic) else size != dim.dim_value)
    ]
    for dim in stale:
        dim.ClearField("dim_value")
    return bool(stale)
