"""The nodes that must keep their precision, and whether a later tool has taken it from them."""

from dataclasses import dataclass

from gsrewrite.emit.export import COORDINATES_MARK
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import BFLOAT16, FLOAT16
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.passes.find import Survey

_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Floor", "Ceil", "Round", "Clip", "Conv"}
# What models build their grids with.
_PLAIN = _ARITHMETIC - {"Conv"} | {"Cast", "Concat", "Constant", "Expand", "Gather", "GatherND"}
_PLAIN |= {"Identity", "Max", "Min", "Neg", "Range", "Reshape", "ScatterElements", "ScatterND"}
_PLAIN |= {"Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
_CONVERSIONS = {"Cast", "DequantizeLinear", "QuantizeLinear"}


@dataclass(frozen=True)
class Damage:
    """The names of coordinate nodes that no longer compute in float32."""

    quantized: list[str]
    halved: list[str]
    rounded: list[str]  # they do, but from inputs that Casts have halved


def sensitive_nodes(found: Survey) -> list[str]:
    names = []
    for scope in found.inferred.scopes:
        nodes, sites = scope.body.node, [site for site in found.sites if site.scope is scope]
        chosen = {index for index, node in enumerate(nodes) if COORDINATES_MARK in node.name}
        pending = [
            name
            for index in chosen
            if nodes[index].op_type != "Shape"
            for name in nodes[index].input
        ]
        for site in sites:
            if site.parsed and isinstance(sampler := site.parsed.description, GridSample):
                chosen.add(site.index)
                pending.append(sampler.grid.name)
        while pending:
            index = scope.producers.get(pending.pop())
            if index is not None and index not in chosen and nodes[index].op_type in _PLAIN:
                chosen.add(index)
                pending.extend(nodes[index].input)
        names += [nodes[index].name for index in sorted(chosen)]
    return list(dict.fromkeys(filter(None, names)))


def damage(found: Survey) -> Damage:
    result = Damage([], [], [])
    for scope in found.inferred.scopes:
        for node in scope.body.node:
            computes = node.op_type.removeprefix("QLinear") in _ARITHMETIC
            if not computes or COORDINATES_MARK not in node.name:
                continue
            on_the_way = [step for name in node.input for step in _conversions(scope, name)]
            if node.op_type.startswith("QLinear") or "QuantizeLinear" in on_the_way:
                result.quantized.append(node.name)
            elif _is_half(scope, node.output[0]):
                result.halved.append(node.name)
            elif "half" in on_the_way:
                result.rounded.append(node.name)
    return result


def _conversions(scope: Scope, name: str) -> list[str]:
    """What was done to a coordinate node's result before it became this tensor."""
    steps: list[str] = []
    while (index := scope.producers.get(name)) is not None:
        node = scope.body.node[index]
        if node.op_type not in _CONVERSIONS or not node.input:
            return steps if COORDINATES_MARK in node.name and node.op_type in _ARITHMETIC else []
        steps.append("half" if _is_half(scope, name) else node.op_type)
        name = node.input[0]
    return []


def _is_half(scope: Scope, name: str) -> bool:
    return name in scope.tensors and scope.tensors[name].dtype in (FLOAT16, BFLOAT16)
