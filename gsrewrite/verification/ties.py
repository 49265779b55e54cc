"""A near-tie or a random node excuses a difference only if it is shown to be the cause.

The rewritten model runs as it is, and the original is handed its result at each discontinuity, so
all that follows is compared on equal terms. Where the two results differ, the node's inputs must
differ by rounding only, and the node itself must be the same.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from onnx import NodeProto, helper

from gsrewrite.errors import Refusal
from gsrewrite.model import walk
from gsrewrite.model.nodes import qualified
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import FLOAT32, FLOAT64, FLOATS, INTEGERS, NUMBERS, UNKNOWN, Array
from gsrewrite.report import and_more, some
from gsrewrite.runtimes.runner import Runner, Values
from gsrewrite.verification import regions
from gsrewrite.verification.compare import (
    Bounds,
    Difference,
    Tolerance,
    compare,
    differing,
)
from gsrewrite.verification.extract import Model, compute, submodel, tensor_in
from gsrewrite.verification.regions import Reference, Region

_ROUNDING = {"Round", "Floor", "Ceil", "Sign", "Cast", "CastLike"}
# These turn a rounding error in their input into a step in their output.
_DISCONTINUOUS = {
    *_ROUNDING,
    *("TopK", "ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "NonZero", "Unique"),
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "ThresholdedRelu", "Shrink"),
    *("Mod", "QuantizeLinear", "DynamicQuantizeLinear"),
}
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_RANDOM |= {"Bernoulli", "Multinomial"}
_NEAR = 0.25  # of the step between two whole numbers


@dataclass(frozen=True, eq=False)
class Discontinuity:
    """A node at which two right models may give different results."""

    node: NodeProto
    inputs: list[str]  # the ones that both models compute from the models' inputs
    outputs: list[str]  # the ones that both models have
    random: bool = False
    whole: bool = False  # it rounds to whole numbers
    truncated: Container[str] = ()  # the outputs that come from an integer sampler in its bodies
    region: Region | None = None  # that it ends, if its samplers round or have 16-bit positions

    def __str__(self) -> str:
        return title(self.node)


@dataclass(frozen=True)
class Pair:
    """Two models, where each runs, and one set of inputs."""

    original: Model
    old_runner: Runner
    rewritten: Model
    new_runner: Runner
    feeds: Values
    tolerance: Tolerance


@dataclass(frozen=True)
class Trace:
    found: dict[str, Difference]  # of the tensors that were asked for
    explained: list[Discontinuity]  # where the results differ, and rightly may
    unexplained: list[Discontinuity]


def title(node: NodeProto) -> str:
    return f"{qualified(node)} '{walk.label(node)}'"


def is_random(node: NodeProto) -> bool:
    return node.op_type in _RANDOM or (node.op_type == "Dropout" and any(node.input[2:]))


def find(
    original: Model, rewritten: Model, fed: Iterable[str], names: Iterable[str]
) -> list[Discontinuity]:
    """The discontinuities of the main graph that the named tensors depend on, in their order."""
    scope = original.main
    shared = rewritten.main.producers
    varying = set(fed)
    samplers = {s.proto.output[0]: s.parsed.description for s in original.found.sites if s.parsed}
    integers = {name for name, sampler in samplers.items() if sampler.result.dtype in INTEGERS}
    stepping = integers | {name for name, sampler in samplers.items() if sampler.rounds}
    ends = {r.output: r for r in regions.find(original, rewritten) if r.scope is scope}

    def dtype(name: str) -> int:
        return tensor_in(scope, name).dtype

    found = []
    ancestors = scope.ancestors(names)
    for node in (scope.body.node[index] for index in scope.order if index in ancestors):
        inner = [node, *(each for _, graph in walk.subgraphs(node) for each in walk.nodes(graph))]
        random = any(map(is_random, inner))
        reads = _among(walk.reads(node), varying)
        if random or (reads and node.op_type not in ("Shape", "Size")):
            varying.update(filter(None, node.output))
        outputs = _among(node.output, shared)
        if not outputs or not all(dtype(name) in NUMBERS | {UNKNOWN} for name in outputs):
            continue
        if region := ends.get(outputs[0]):
            if region.rounds or region.dtype in INTEGERS or region.is_16_bit:
                inputs = _among(_among(region.inputs, varying), shared)
                found.append(Discontinuity(node, inputs, outputs, region=region))
            continue
        reads_floats = any(dtype(name) in FLOATS | {UNKNOWN} for name in reads)
        samples = any(name in stepping for each in inner for name in each.output)
        if (
            random
            or samples
            or (reads_floats and any(_is_discontinuous(scope, each) for each in inner))
        ):
            narrows = node.op_type.startswith("Cast") and dtype(node.output[0]) in FLOATS
            whole = node.op_type in _ROUNDING and not narrows
            truncated = _passed_on(node, integers)
            inputs = _among(reads, shared)
            found.append(Discontinuity(node, inputs, outputs, random, whole, truncated))
    return found


def _is_discontinuous(scope: Scope, node: NodeProto) -> bool:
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


def excuse(pair: Pair, found: dict[str, Difference]) -> Iterator[str]:
    """Correct the differences that discontinuities are shown to cause, and yield a note on each."""
    scope = pair.original.main
    shared = pair.rewritten.main.producers
    names = [name for name in differing(found) if name in scope.producers and name in shared]
    if not find(pair.original, pair.rewritten, pair.feeds, names):
        return
    trace = follow(pair, names, pair.tolerance.output)
    excused: dict[str, list[tuple[Discontinuity, str]]] = {}  # by what was not compared
    for name in names:
        before = scope.ancestors([name])
        causes, doubts = (
            [each for each in kind if scope.producers[each.outputs[0]] in before]
            for kind in (trace.explained, trace.unexplained)
        )
        if causes and not doubts:
            found[name] = trace.found[name]
            for cause in causes:
                excused.setdefault(_what_differs(cause), []).append((cause, name))
    for what, pairs in excused.items():
        nodes, outputs = (list(dict.fromkeys(map(str, each))) for each in zip(*pairs))
        more = and_more(len(nodes[3:]))
        yield (
            f"not compared: {what} {', '.join(nodes[:3])}{more}. The inputs there agree within "
            "rounding, and the original was given the rewritten model's result to compare "
            + some(outputs)
        )


def _what_differs(cause: Discontinuity) -> str:
    if cause.random:
        return "the random numbers of"
    if cause.region and cause.region.is_16_bit:
        return "how 16-bit positions are rounded at"
    return "which way a near-tie falls at"


def follow(pair: Pair, names: Sequence[str], bounds: Callable[[Array], Bounds]) -> Trace:
    """Compare the named tensors, which both main graphs compute. Raises Refusal if it cannot."""
    steps = find(pair.original, pair.rewritten, pair.feeds, names)
    wanted = [*names, *(name for step in steps for name in (*step.inputs, *step.outputs))]
    new = compute(pair.rewritten, pair.new_runner, wanted, pair.feeds)
    handed = {name: new[name] for step in steps for name in step.outputs}
    if pair.tolerance.half and pair.new_runner is pair.old_runner:
        # A runtime may skip the rounding to 16 bits at a tensor, but not at one that it is fed.
        new = compute(pair.rewritten, pair.new_runner, wanted, {**pair.feeds, **handed})
    operands = [name for step in steps if step.region for name in step.region.inputs]
    wanted += [name for name in operands if name not in pair.feeds]
    old = compute(pair.original, pair.old_runner, wanted, {**pair.feeds, **handed})

    differ = [step for step in steps if not _same_result(pair, step, new, old)]
    seen = {**old, **pair.feeds, **handed}  # what the original's nodes read
    explained = [step for step in differ if _is_explained(pair, step, new, seen)]
    if steps and not differ:  # the rounding in what was handed over may itself have tipped a tie
        unaided = compute(pair.original, pair.old_runner, handed, pair.feeds)
        explained = [step for step in steps if not _same_result(pair, step, new, unaided)]
    expected = {**old, **{name: new[name] for step in explained for name in step.outputs}}
    found = {name: compare(new[name], expected[name], bounds) for name in names}
    return Trace(found, explained, [step for step in differ if step not in explained])


def is_rounding(
    tolerance: Tolerance, step: Discontinuity, actual: object, expected: object
) -> bool:
    """Whether two values of one of the node's inputs differ by rounding only."""
    found = compare(actual, expected, tolerance.at_a_tie)
    return not found.differs and not (step.whole and (found.error or 0) > _NEAR)


def _is_explained(pair: Pair, step: Discontinuity, new: Values, seen: Values) -> bool:
    if not all(is_rounding(pair.tolerance, step, new[name], seen[name]) for name in step.inputs):
        return False
    if step.region:
        feeds = {name: (new if name in step.inputs else seen)[name] for name in step.region.inputs}
        reference = Reference(step.region, feeds, pair.new_runner.info.half)
        # A runtime may skip the rounding to 16 bits between two nodes, so the inputs are uncertain.
        slack = reference.sensitivity(feeds) if step.region.is_16_bit else 0
        actual = new[step.region.output]
        return not reference.judge(feeds, actual, pair.tolerance.longest, slack).differs
    feeds = {**pair.feeds, **new}
    if step.random:  # both nodes must give the same numbers from one seed, on one runtime
        draws = [_seeded(pair, model, step, feeds) for model in (pair.rewritten, pair.original)]
        return _same_result(pair, step, *draws)
    # Runtimes break exact ties in their own ways, so the target may vouch for the node too.
    runners = dict.fromkeys([pair.old_runner, pair.new_runner])
    return any(_decides_alike(pair, step, runner, feeds) for runner in runners)


def _decides_alike(pair: Pair, step: Discontinuity, runner: Runner, feeds: Values) -> bool:
    """Whether the original's node gives the rewritten model's result from that model's inputs."""
    try:
        own = compute(pair.original, runner, step.outputs, feeds)
    except Refusal:
        return False
    return _same_result(pair, step, feeds, own, step.truncated)


def _seeded(pair: Pair, model: Model, step: Discontinuity, feeds: Values) -> Values:
    part = submodel(model, step.outputs, feeds)
    for node in filter(is_random, walk.nodes(part.model)):
        if all(attribute.name != "seed" for attribute in node.attribute):
            seed = 1 if node.op_type == "Dropout" else 1.0
            node.attribute.append(helper.make_attribute("seed", seed))
    return dict(zip(step.outputs, pair.old_runner.run(part, feeds).values()))


def _same_result(
    pair: Pair, step: Discontinuity, new: Values, old: Values, off_by_one: Container[str] = ()
) -> bool:
    def bounds(name: str, expected: Array) -> Bounds:
        if name in off_by_one:
            return Bounds(atol=1)
        exact = step.region.is_16_bit if step.region else step.node.op_type in _ROUNDING
        return Bounds() if exact else pair.tolerance.inner(expected)

    return not any(compare(new[n], old[n], partial(bounds, n)).differs for n in step.outputs)
