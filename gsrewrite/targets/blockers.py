"""What keeps a model off a target besides its sampler nodes, judged with no runtime.

The nodes of an earlier rewrite must keep to the target's profile. The model's own nodes are held
only to what the user has described.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace

from onnx import NodeProto

from gsrewrite.model import walk
from gsrewrite.model.nodes import Node
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import BFLOAT16, FLOAT16, FLOAT32, UNKNOWN, Tensor, type_name
from gsrewrite.report import Blocker
from gsrewrite.targets.load import TARGETS
from gsrewrite.targets.native import Verdict
from gsrewrite.targets.target import Target

Fault = tuple[Verdict, str]  # the reason follows the target's name in a message


def find(
    target: Target,
    scopes: Iterable[Scope],
    new_nodes: Mapping[Scope, Set[int]],
    is_exempt: Callable[[Scope, int], bool],
) -> tuple[Blocker, ...]:
    """One blocker for each operator and reason."""
    found: dict[Blocker, list[str]] = {}
    for scope in (scope for scope in scopes if scope.called):
        new = new_nodes.get(scope, frozenset())
        if target.described and scope.opset > (target.newest_opset or scope.opset):
            reason = f"target {target.name} stops at opset {target.newest_opset}"
            opset = Blocker(op=f"opset {scope.opset}", verdict="rejected", reason=reason, nodes=())
            found[opset] = []
        read_inside = {name for index in new for name in scope.body.node[index].input}
        for index in scope.order if target.described else sorted(new):
            proto = scope.body.node[index]
            if is_exempt(scope, index):
                continue
            node = _inferred(scope, proto)
            if index in new:
                kind, faults = "replacement", _of_new_node(target, node, read_inside)
            else:
                kind, faults = "model", _of_own_node(target, scope, node)
            if fault := next(faults, None):
                verdict, reason = fault[0], f"target {target.name} {fault[1]}"
                key = Blocker(op=proto.op_type, kind=kind, verdict=verdict, reason=reason, nodes=())
                found.setdefault(key, []).append(walk.label(proto))
    return tuple(replace(blocker, nodes=tuple(names)) for blocker, names in found.items())


def _of_own_node(target: Target, scope: Scope, node: Node) -> Iterator[Fault]:
    yield from _removed(target, node)
    inputs = [tensor for tensor in node.inputs if tensor]
    yield from _too_many_axes(target, [*inputs, *node.outputs])
    if not target.profile.static_shapes:
        return
    # A dynamic size is reported where it enters the graph, not at every node behind that.
    if any(_is_dynamic(x) and x.name not in scope.producers for x in inputs):
        yield "rejected", "takes no dynamic shapes"
    elif any(map(_is_dynamic, node.outputs)) and not any(map(_is_dynamic, inputs)):
        yield "unproven", "takes no dynamic shapes, and this result is not known to be static"


def _of_new_node(target: Target, node: Node, read_inside: Set[str]) -> Iterator[Fault]:
    profile = target.profile
    yield from _removed(target, node)
    if node.domain or node.op_type not in _written_operators():
        return  # a quantizer or an optimizer has put it there
    operand = _operand(node).dtype
    dtype = FLOAT32 if operand in (UNKNOWN, FLOAT16, BFLOAT16) else operand
    if node.opset > profile.last_opsets.get(node.op_type, node.opset):
        yield "wrong", f"gets it wrong after opset {profile.last_opsets[node.op_type]}"
    if not any(
        node.opset >= operators.get((node.op_type, each), math.inf)
        for operators in (profile.operators, target.also_runs)
        for each in (operand, dtype)
    ):
        yield "unproven", f"is not known to run it on {type_name(dtype)}"
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor]
    if profile.static_shapes and any(map(_is_dynamic, tensors)):
        yield "rejected", "takes no dynamic shapes"
    # The ends of a replacement are the model's own tensors, whatever their rank.
    yield from _too_many_axes(target, [x for x in node.outputs if x.name in read_inside])
    if _largest_table(node) > 2**profile.index_bits:
        yield "wrong", f"holds an index only up to 2^{profile.index_bits}"
    if max(_static_size(x.shape or ()) for x in tensors) > profile.max_elements:
        yield "unproven", f"is not known to take more than {profile.max_elements:,} elements"


def _removed(target: Target, node: Node) -> Iterator[Fault]:
    if not target.without:
        return
    types = [_operand(node).dtype]
    if node.op_type == "Cast":
        types.append(node.attribute("to", UNKNOWN))
    if node.op_type in target.without:
        yield "rejected", "lacks it"
    for dtype in types:
        if target.lacks(node.op_type, dtype):
            yield "rejected", f"lacks it on {type_name(dtype)}"
    if UNKNOWN in types and any(each.startswith(f"{node.op_type}:") for each in target.without):
        yield "unproven", "lacks it on some types, and this node's type cannot be found"


def _too_many_axes(target: Target, tensors: list[Tensor]) -> Iterator[Fault]:
    if (most := target.profile.max_rank) is None:
        return
    if any((tensor.rank or 0) > most for tensor in tensors):
        yield "rejected", f"takes at most {most} axes"
    if any(tensor.rank is None and tensor.container is None for tensor in tensors):
        yield "unproven", f"takes at most {most} axes, and a rank here cannot be found"


def _inferred(scope: Scope, proto: NodeProto) -> Node:
    outputs = (scope.tensors.get(name) or Tensor(name) for name in proto.output if name)
    return replace(scope.node(proto), outputs=tuple(outputs))


def _operand(node: Node) -> Tensor:
    """The tensor whose type an operator list speaks of."""
    first = node.input(1 if node.op_type == "Where" else 0)
    return first or next(iter(node.outputs), Tensor(""))


def _largest_table(node: Node) -> int:
    """The number of entries that the node's indices choose from, as far as that is static."""
    shape = _operand(node).shape
    if node.op_type not in ("Gather", "GatherElements") or not shape:
        return 0
    axis = node.attribute("axis", 0) % len(shape)
    return _static_size(shape[axis : axis + 1])


def _static_size(shape: Iterable[object]) -> int:
    return math.prod(size for size in shape if isinstance(size, int))


def _is_dynamic(tensor: Tensor) -> bool:
    return tensor.shape is None or not all(isinstance(size, int) for size in tensor.shape)


@functools.cache
def _written_operators() -> frozenset[str]:
    """Every operator that a replacement may have, for any target."""
    lists = [each for t in TARGETS.values() for each in (t.profile.operators, t.also_runs)]
    return frozenset(op for operators in lists for op, _ in operators)
