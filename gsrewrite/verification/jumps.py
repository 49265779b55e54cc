"""Find the nodes at which two right models may part: near-ties, and random numbers."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from onnx import NodeProto

from gsrewrite.model import walk
from gsrewrite.model.nodes import qualified
from gsrewrite.model.tensors import FLOAT32, FLOAT64, FLOATS, INTEGERS, NUMBERS, UNKNOWN, Tensor
from gsrewrite.operators.record import Description
from gsrewrite.verification import oracle
from gsrewrite.verification.models import Model

_ROUNDING = {"Round", "Floor", "Ceil", "Sign", "Cast", "CastLike"}
# These turn a rounding error into a jump.
_TIES = _ROUNDING | {
    "TopK",
    "ArgMax",
    "ArgMin",
    "Hardmax",
    "NonMaxSuppression",
    "NonZero",
    "Unique",
}
_TIES |= {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "ThresholdedRelu", "Shrink"}
_TIES |= {"Mod", "QuantizeLinear", "DynamicQuantizeLinear"}
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_RANDOM |= {"Bernoulli", "Multinomial"}


@dataclass(frozen=True, eq=False)
class Jump:
    node: NodeProto
    inputs: list[str]  # those that both models compute from the models' inputs
    outputs: list[str]  # those that both models have
    random: bool
    whole: bool  # it rounds to whole numbers
    sampler: Description | None
    truncated: set[str]  # the outputs that come straight from an integer sampler in its bodies

    @property
    def rounds(self) -> bool:
        """Whether its results are exact, even as floats."""
        return self.node.op_type in _ROUNDING

    def __str__(self) -> str:
        return f"{qualified(self.node)} '{walk.label(self.node)}'"


def is_random(node: NodeProto) -> bool:
    return node.op_type in _RANDOM or (node.op_type == "Dropout" and any(node.input[2:]))


def find(original: Model, rewritten: Model, fed: Iterable[str], names: Iterable[str]) -> list[Jump]:
    """Those in the original's main graph that the named tensors depend on, in execution order."""
    scope, shared, live = original.main, rewritten.main.producers, set(fed)
    sites = [(site, site.reading.description) for site in original.found.sites if site.reading]
    jumpy = {site.proto.output[0]: sampler for site, sampler in sites if oracle.jumps(sampler)}
    integers = {name for name, sampler in jumpy.items() if sampler.result.dtype in INTEGERS}

    def dtype(name: str) -> int:
        return (scope.tensors.get(name) or Tensor(name)).dtype

    def ties(node: NodeProto) -> bool:
        widens = node.op_type.startswith("Cast") and dtype(node.output[0]) in (FLOAT32, FLOAT64)
        places = node.op_type == "MaxPool" and any(node.output[1:])
        return (node.op_type in _TIES and not widens) or places

    found, ancestors = [], scope.ancestors(names)
    for node in (scope.body.node[index] for index in scope.order if index in ancestors):
        inner = [each for _, graph in walk.subgraphs(node) for each in walk.nodes(graph)]
        random, varying = any(map(is_random, [node, *inner])), _among(walk.reads(node), live)
        if random or (varying and node.op_type not in ("Shape", "Size")):
            live.update(filter(None, node.output))
        reads_floats = any(dtype(name) in FLOATS | {UNKNOWN} for name in varying)
        samples = any(name in jumpy for each in (node, *inner) for name in each.output)
        outputs = _among(node.output, shared)
        readable = outputs and all(dtype(name) in NUMBERS | {UNKNOWN} for name in outputs)
        if readable and (random or samples or (reads_floats and any(map(ties, [node, *inner])))):
            sampler = None if inner else jumpy.get(node.output[0])
            narrows = node.op_type.startswith("Cast") and dtype(node.output[0]) in FLOATS
            whole, truncated = node.op_type in _ROUNDING and not narrows, _passed_on(node, integers)
            inputs = _among(varying, shared)
            found.append(Jump(node, inputs, outputs, random, whole, sampler, truncated))
    return found


def _among(names: Iterable[str], known: Container[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name in known]


def _passed_on(node: NodeProto, names: set[str]) -> set[str]:
    """The node's outputs that are one of these tensors of its bodies."""
    return {
        outer
        for _, graph in walk.subgraphs(node)
        for outer, inner in zip(node.output[::-1], walk.output_names(graph)[::-1])
        if inner in names.union(*(_passed_on(each, names) for each in graph.node))
    }
