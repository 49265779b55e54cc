"""Find the nodes at which two right models may give different results."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from onnx import NodeProto

from gsrewrite.model import walk
from gsrewrite.model.nodes import qualified
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import FLOAT32, FLOAT64, FLOATS, INTEGERS, NUMBERS, UNKNOWN
from gsrewrite.verification import regions
from gsrewrite.verification.extract import Model, tensor_in
from gsrewrite.verification.regions import Region

ROUNDING_OPS = {"Round", "Floor", "Ceil", "Sign", "Cast", "CastLike"}
ORDERING_OPS = {"TopK", "ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "MaxPool"}
# These turn a rounding error in their input into a step in their output.
_DISCONTINUOUS = {
    *ROUNDING_OPS,
    *ORDERING_OPS,
    *("NonZero", "Unique"),
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "ThresholdedRelu", "Shrink"),
    *("Mod", "QuantizeLinear", "DynamicQuantizeLinear"),
}
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_RANDOM |= {"Bernoulli", "Multinomial"}


@dataclass(frozen=True, eq=False)
class Discontinuity:
    node: NodeProto
    inputs: list[str]  # the ones that both models compute from the models' inputs
    outputs: list[str]  # the ones that both models have
    random: bool = False
    whole: bool = False  # it rounds to whole numbers
    truncated: Container[str] = ()  # the outputs that come from an integer sampler in its bodies
    region: Region | None = None  # that it ends, if its samplers round or have 16-bit positions

    def __str__(self) -> str:
        return title(self.node)


def title(node: NodeProto) -> str:
    return f"{qualified(node)} '{walk.label(node)}'"


def with_subgraphs(node: NodeProto) -> list[NodeProto]:
    return [node, *(each for _, graph in walk.subgraphs(node) for each in walk.nodes(graph))]


def is_random(node: NodeProto) -> bool:
    return node.op_type in _RANDOM or (node.op_type == "Dropout" and any(node.input[2:]))


def find(
    original: Model, rewritten: Model, fed: Iterable[str], names: Iterable[str]
) -> list[Discontinuity]:
    """The discontinuities of the main graph that the named tensors depend on, in their order."""
    scope, shared, varying = original.main, rewritten.main.producers, set(fed)
    samplers = {s.proto.output[0]: s.reading.description for s in original.found.sites if s.reading}
    integers = {name for name, sampler in samplers.items() if sampler.result.dtype in INTEGERS}
    stepping = integers | {name for name, sampler in samplers.items() if sampler.rounds}
    ends = {r.output: r for r in regions.find(original, rewritten) if r.scope is scope}

    def dtype(name: str) -> int:
        return tensor_in(scope, name).dtype

    found, ancestors = [], scope.ancestors(names)
    for node in (scope.body.node[index] for index in scope.order if index in ancestors):
        inner = with_subgraphs(node)
        random, reads = any(map(is_random, inner)), _among(walk.reads(node), varying)
        if random or (reads and node.op_type not in ("Shape", "Size")):
            varying.update(filter(None, node.output))
        outputs = _among(node.output, shared)
        if not outputs or not all(dtype(name) in NUMBERS | {UNKNOWN} for name in outputs):
            continue
        if region := ends.get(outputs[0]):
            if region.rounds or region.dtype in INTEGERS or region.coarse:
                inputs = _among(_among(region.inputs, varying), shared)
                found.append(Discontinuity(node, inputs, outputs, region=region))
            continue
        reads_floats = any(dtype(name) in FLOATS | {UNKNOWN} for name in reads)
        samples = any(name in stepping for each in inner for name in each.output)
        if random or samples or (reads_floats and any(_steps(scope, each) for each in inner)):
            narrows = node.op_type.startswith("Cast") and dtype(node.output[0]) in FLOATS
            whole = node.op_type in ROUNDING_OPS and not narrows
            truncated = _passed_on(node, integers)
            inputs = _among(reads, shared)
            found.append(Discontinuity(node, inputs, outputs, random, whole, truncated))
    return found


def _steps(scope: Scope, node: NodeProto) -> bool:
    if node.op_type.startswith("Cast"):
        return tensor_in(scope, node.output[0]).dtype not in (FLOAT32, FLOAT64)
    return any(node.output[1:]) if node.op_type == "MaxPool" else node.op_type in _DISCONTINUOUS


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
