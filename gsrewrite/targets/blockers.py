"""What keeps a model off a target besides its sampler nodes, judged with no runtime.

The nodes of an earlier rewrite must keep to the target's profile. The model's own nodes are held
only to what the user has described.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from gsrewrite.emit.workarounds import WORKAROUNDS
from gsrewrite.model import walk
from gsrewrite.model.metadata import Replacements
from gsrewrite.model.nodes import Node
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import BFLOAT16, FLOAT16, FLOAT32, UNKNOWN, Tensor, type_name
from gsrewrite.report import Blocker
from gsrewrite.targets.load import TARGETS
from gsrewrite.targets.native import Verdict
from gsrewrite.targets.target import Target

Fault = tuple[Verdict, str]  # the reason follows the target's name in a message

_REPLACEMENT = Blocker(op="", kind="replacement", verdict="unproven", reason="", nodes=())


def find(
    target: Target,
    scopes: Iterable[Scope],
    earlier: Replacements,
    is_exempt: Callable[[Scope, int], bool],
) -> tuple[Blocker, ...]:
    """One blocker for each operator and reason."""
    found: dict[Blocker, list[str]] = {}
    if earlier.lost and earlier.target != target.name:
        reason = f"it was written for target {earlier.target}, and its nodes cannot be found"
        found[replace(_REPLACEMENT, op="Region", reason=reason)] = earlier.lost
    # A target that stands for many runtimes has the workarounds of all, and a file needs only some.
    skipped = target.profile.workarounds - earlier.workarounds if target.products else frozenset()
    for scope in (scope for scope in scopes if scope.called):
        new = earlier.nodes.get(scope, {})
        if (target.described or new) and scope.opset > (target.newest_opset or scope.opset):
            reason = f"target {target.name} stops at opset {target.newest_opset}"
            opset = Blocker(op=f"opset {scope.opset}", verdict="rejected", reason=reason, nodes=())
            found[opset] = []
        if new and "read_every_input" in skipped and (unread := _unread_inputs(scope)):
            reason = f"target {target.name} rejects an input that nothing reads"
            found[replace(_REPLACEMENT, op="Input", verdict="rejected", reason=reason)] = unread
        for index in scope.order if target.described else sorted(new):
            proto = scope.body.node[index]
            if not any(proto.output) or is_exempt(scope, index):
                continue
            node = _inferred(scope, proto)
            if index in new:
                kind, faults = "replacement", _of_new_node(target, node, skipped)
            else:
                kind, faults = "model", _of_own_node(target, scope, node)
            if fault := next(faults, None):
                verdict, reason = fault[0], f"target {target.name} {fault[1]}"
                key = Blocker(op=proto.op_type, kind=kind, verdict=verdict, reason=reason, nodes=())
                found.setdefault(key, []).append(walk.label(proto))
    return tuple(replace(blocker, nodes=tuple(names)) for blocker, names in found.items())


def _unread_inputs(scope: Scope) -> list[str]:
    read = {name for node in scope.body.node for name in walk.reads(node)}
    inputs = () if scope.path else walk.names(scope.body.input)
    return [name for name in inputs if name not in read and not scope.tensors[name].is_constant]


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


def _of_new_node(target: Target, node: Node, skipped: Set[str]) -> Iterator[Fault]:
    profile = target.profile
    yield from _removed(target, node)
    if node.domain or node.op_type not in _written_operators():
        return  # a quantizer or an optimizer has put it there
    operand = _operand(node).dtype
    dtype = FLOAT32 if operand in (UNKNOWN, FLOAT16, BFLOAT16) else operand
    if node.opset > profile.last_opsets.get(node.op_type, node.opset):
        yield "unproven", f"is not known to run it after opset {profile.last_opsets[node.op_type]}"
    if not any(
        node.opset >= operators.get((node.op_type, each), math.inf)
        for operators in (profile.operators, target.also_runs)
        for each in (operand, dtype)
    ):
        yield "unproven", f"is not known to run that on {type_name(dtype)}"
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor]
    if profile.static_shapes and any(map(_is_dynamic, tensors)):
        yield "rejected", "takes no dynamic shapes"
    if node.op_type not in ("Cast", "Reshape"):  # which meet the model's own tensors, of any rank
        yield from _too_many_axes(target, list(node.outputs))
    if _largest_table(node) > 2**profile.index_bits:
        yield "wrong", f"holds an index only up to 2^{profile.index_bits}"
    if max(_static_size(x.shape or ()) for x in tensors) > profile.max_elements:
        yield "unproven", f"is not known to take more than {profile.max_elements:,} elements"
    for name in sorted(skipped):
        if _needs(name, node):
            yield "unproven", f"needs the workaround {name}, which the file does not record"


def _needs(name: str, node: Node) -> bool:
    if name in _SYMPTOMS:
        return _SYMPTOMS[name](node)
    rule, is_exposed = WORKAROUNDS[name], _EXPOSED.get(name, lambda _: True)
    return node.op_type in rule.op_types and not rule.optional and is_exposed(node)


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


def _is_constant(tensor: Tensor | None) -> bool:
    return tensor is None or tensor.is_constant


def _has_inexact_constant(node: Node) -> bool:
    arrays = (x.stored() for x in node.inputs if x and x.dtype == FLOAT32)
    with np.errstate(over="ignore"):
        return any(x is not None and (x.astype(np.float16) != x).any() for x in arrays)


# Which nodes a workaround is for, where that is not every node of its operators.
_EXPOSED: dict[str, Callable[[Node], bool]] = {
    "constants_exact_in_float16": _has_inexact_constant,
    "expand_dynamic_column": lambda node: _is_dynamic(node.outputs[0]),
    "expand_grouped_matrices": lambda node: _is_dynamic(node.outputs[0]),
    "gather_from_column": lambda node: _operand(node).rank == 1,
    "keep_reshape_out_of_matmul": lambda node: node.outputs[0].rank in (5, None),
    "matmul_of_equal_ranks": lambda node: len({x.rank for x in node.inputs if x}) > 1,
    "measure_by_size": lambda node: _operand(node).onnx_shape_unreliable,
    "no_constant_batch": lambda node: any(x and x.is_constant_batch for x in node.inputs),
    "outer_product_as_mul": lambda node: _operand(node).static(-1) == 1,
    "restate_static_sizes": lambda node: _is_dynamic(node.outputs[0]),
    "transpose_four_axes": lambda node: (_operand(node).rank or 5) > 4,
}
# For a workaround on one of the builder's own operators, the nodes that are left without it.
_SYMPTOMS: dict[str, Callable[[Node], bool]] = {
    "fold_constant_pixels": lambda node: bool(node.inputs) and all(map(_is_constant, node.inputs)),
    "no_constant_mask": lambda node: node.op_type == "Where" and _is_constant(node.input(0)),
}


@functools.cache
def _written_operators() -> frozenset[str]:
    """Every operator that a replacement may have, for any target."""
    lists = [each for t in TARGETS.values() for each in (t.profile.operators, t.also_runs)]
    return frozenset(op for operators in lists for op, _ in operators)
