"""Find the regions that a rewrite replaced, and compute what their original nodes give.

A region ends in a tensor that both models have, and reaches back to other such tensors. No matcher
and no node's name takes part, so a fault in a matcher cannot vouch for itself.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from onnx import NodeProto, ValueInfoProto, numpy_helper

from gsrewrite.files.read import Source
from gsrewrite.limits import REFLECTION_REACH
from gsrewrite.model import walk
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import FLOATS, INTEGERS, Array, Feeds
from gsrewrite.operators import operator_of
from gsrewrite.operators.base import Description
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.operators.interpolation import as_type
from gsrewrite.operators.probing import Probe, stored
from gsrewrite.runtimes.runner import refusing
from gsrewrite.verification import evaluator
from gsrewrite.verification.compare import ROUNDING, Bounds, Difference, difference, for_region
from gsrewrite.verification.extract import Model, cut, declare_as, tensor_in

_GATHERS = {"Gather", "GatherElements", "GatherND"}
_SIZES = {"Shape", "Size"}
# What a region may hold beside samplers. With more, another tool has renamed the tensors.
_PLAIN = {
    *_GATHERS,
    *_SIZES,
    *("Constant", "ConstantOfShape", "Range", "Identity", "Cast", "CastLike", "Pad"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Concat", "Slice", "Split", "SplitToSequence", "SequenceAt", "ScatterND", "ScatterElements"),
    *("Add", "Sub", "Mul", "Div", "Sum", "Neg", "Abs", "Reciprocal", "Pow", "Sqrt", "Mod"),
    *("Floor", "Ceil", "Round", "Min", "Max", "Clip", "Relu", "ThresholdedRelu"),
    *("ReduceSum", "ReduceProd"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Not", "Where"),
    *("ReduceMin", "ReduceMax", "Sign", "Xor"),
}


@dataclass(frozen=True, eq=False)
class Region:
    source: Source  # the original model
    scope: Scope  # of the original
    new_scope: Scope  # the same scope of the rewritten model
    output: str
    inputs: list[str]  # without the stored constants, of which each model has its own
    nodes: set[int]
    samplers: Mapping[int, Description]  # none if the sampler was written out by hand

    @property
    def root(self) -> NodeProto:
        node: NodeProto = self.scope.body.node[self.scope.producers[self.output]]
        return node

    @property
    def lone(self) -> Description | None:
        """The sampler, if the region is nothing else."""
        alone = len(self.nodes) == 1 and set(self.inputs) <= set(self.root.input)
        return next(iter(self.samplers.values())) if alone else None

    @property
    def dtype(self) -> int:
        return (self.lone.result if self.lone else tensor_in(self.scope, self.output)).dtype

    @property
    def rounds(self) -> bool:
        return any(sampler.rounds for sampler in self.samplers.values())

    @property
    def is_16_bit(self) -> bool:
        """Whether it reads 16-bit floats, whose rounding moves a position visibly."""
        names = (name for index in self.nodes for name in self.scope.body.node[index].input)
        return any(tensor_in(self.scope, name).dtype in ROUNDING for name in names)

    @cached_property
    def constants(self) -> Feeds:
        """The stored operands of a lone sampler."""
        names = set(filter(None, self.root.input)) - set(self.inputs) - self.scope.omitted
        return {name: np.asarray(tensor_in(self.scope, name).stored()) for name in names}


def find(original: Model, rewritten: Model) -> Iterator[Region]:
    """Each region that samples, whether it was replaced or not. A lone sampler is a region."""
    new_scopes = {place: scope for scope, place in _places(rewritten).items()}
    samplers = original.found.descriptions()
    for scope, place in _places(original).items():
        if scope.called and place in new_scopes:
            yield from _regions(original.source, scope, new_scopes[place], samplers.get(scope, {}))


def _places(model: Model) -> dict[Scope, Hashable]:
    """A key for each scope. A subgraph goes by the outputs of the node that holds it."""
    places: dict[Scope, Hashable] = {}
    holders: dict[int, Hashable] = {}
    for scope in sorted(model.found.inferred.scopes, key=lambda scope: len(scope.path)):
        places[scope] = holders.get(id(scope.body), scope.path)
        for node in scope.body.node:
            for attribute, graph in walk.subgraphs(node):
                holders[id(graph)] = places[scope], attribute, *node.output
    return places


def _regions(
    source: Source, scope: Scope, new_scope: Scope, samplers: Mapping[int, Description]
) -> Iterator[Region]:
    shared = scope.tensors.keys() & new_scope.tensors.keys()
    body = scope.body.node
    for root in scope.order:
        output = next(iter(body[root].output), "")
        if output not in scope.producers or output not in new_scope.producers:
            continue
        nodes = _behind(scope, output, shared)
        op_types = {body[index].op_type for index in nodes - samplers.keys()}
        by_hand = op_types & _GATHERS and rounded(scope, nodes)
        if not (by_hand or nodes & samplers.keys()):
            continue
        if not all(_is_plain(body[index]) for index in nodes - samplers.keys()):
            continue
        old = _leaves(scope, nodes)
        new = _leaves(new_scope, _behind(new_scope, output, shared)) & shared
        inputs = {name for name in old | new if not _is_stored(scope, name)}
        if op_types - {"Constant"} or not inputs <= old:
            inputs = _independent(scope, inputs, new)
        nodes = {i for i in _behind(scope, output, inputs) if body[i].op_type != "Constant"}
        inside = {index: each for index, each in samplers.items() if index in nodes}
        yield Region(source, scope, new_scope, output, sorted(inputs), nodes, inside)


def _is_plain(node: NodeProto) -> bool:
    """Exporters also write an If, around a Squeeze of a dynamic axis."""
    inner = (each for _, graph in walk.subgraphs(node) for each in graph.node)
    return node.op_type in _PLAIN or (node.op_type == "If" and all(map(_is_plain, inner)))


def rounded(scope: Scope, nodes: Iterable[int]) -> list[str]:
    """The floats that these nodes round down: by Floor, or else by a Cast to integers."""
    protos = [scope.body.node[index] for index in sorted(nodes)]
    casts = [(x.input[0], x.output[0]) for x in protos if x.op_type == "Cast"]
    return [x.input[0] for x in protos if x.op_type == "Floor"] or [
        source
        for source, result in casts
        if tensor_in(scope, source).dtype in FLOATS and tensor_in(scope, result).dtype in INTEGERS
    ]


def _behind(scope: Scope, name: str, stop: set[str]) -> set[int]:
    index = scope.producers[name]
    return {index} | scope.ancestors(walk.reads(scope.body.node[index]), stop)


def _leaves(scope: Scope, nodes: set[int], skip: Iterable[str] = ()) -> set[str]:
    """What the nodes read and do not compute. Nodes of the types in `skip` read nothing."""
    readers = (node for index in nodes if (node := scope.body.node[index]).op_type not in skip)
    names = {name for node in readers for name in walk.reads(node)} - scope.omitted
    return {name for name in names if scope.producers.get(name) not in nodes}


def _is_stored(scope: Scope, name: str) -> bool:
    index = scope.producers.get(name)
    if index is not None and scope.body.node[index].op_type != "Constant":
        return False
    return tensor_in(scope, name).stored() is not None


def _independent(scope: Scope, inputs: set[str], read_by_replacement: set[str]) -> set[str]:
    """Replace each input that follows from the others, or from sizes, by what it follows from.

    A replacement may bypass a tensor that other nodes still read. It is no free input then.
    """
    inputs = set(inputs)
    before = set[str]()
    while inputs != before:
        before = set(inputs)
        for name in sorted(before, key=lambda name: scope.producers.get(name, -1)):
            passable = _PLAIN if name in read_by_replacement else _PLAIN | {"AffineGrid"}
            nodes = _plain_ancestors(scope, name, inputs - {name}, passable)
            values = {each for each in _leaves(scope, nodes, _SIZES) if not _is_stored(scope, each)}
            if nodes and (not values or values & inputs):
                inputs.remove(name)
                inputs |= {each for each in _leaves(scope, nodes) if not _is_stored(scope, each)}
    return inputs


def _plain_ancestors(scope: Scope, name: str, stop: set[str], passable: set[str]) -> set[int]:
    """The nodes of these types that compute a tensor's values, as far back as they reach."""

    def writers(names: Iterable[str]) -> list[int]:
        found = (scope.producers[n] for n in names if n in scope.producers and n not in stop)
        return [index for index in found if body[index].op_type in passable]

    def predecessors(index: int) -> list[int]:
        return [] if body[index].op_type in _SIZES else writers(body[index].input)

    body = scope.body.node
    return walk.reachable(writers([name]), predecessors)


def values_behind(scope: Scope, names: Sequence[str]) -> set[str]:
    """The named tensors, and all whose values they depend on."""
    sizes = {node.output[0] for node in scope.body.node if node.op_type in _SIZES}
    nodes = scope.ancestors(names, sizes)
    return {*names, *(name for index in nodes for name in scope.body.node[index].input)}


def holds_sizes(array: Array) -> bool:
    return array.dtype.kind == "i" and array.ndim <= 2


def _reflected_within_reach(sampler: Description, operands: Feeds) -> Array:
    """On an NPU, reflection ends thousands of images away, where a probe may land."""
    if isinstance(sampler, GridSample) and sampler.padding == "reflection":
        grid = operands[sampler.grid.name].clip(-REFLECTION_REACH, REFLECTION_REACH)
        operands = {**operands, sampler.grid.name: grid}
    return evaluator.reference(sampler, operands)


def _load(
    part: Source, float64: bool, sample: evaluator.Sample = evaluator.reference
) -> Callable[[Feeds], list[Array]]:
    """Errors of loading and of running both become a Refusal."""
    return refusing(refusing(evaluator.load)(part, None, sample, float64))


def _noise_limit(values: Array) -> float:
    """A tenth of the values' range is no rounding error."""
    return 0.1 * float(np.abs(values[np.isfinite(values)]).max(initial=0))


class Reference:
    """A region's original nodes, for inputs of one size. Samplers use the NumPy reference."""

    def __init__(self, region: Region, like: Feeds, half: bool) -> None:
        """`like` has each input's shape and type. `half`: the replacement runs in float16."""
        self.region = region
        self._like = like
        self.half = half
        self._loaded: dict[Hashable, Callable[[Feeds], list[Array]]] = {}

    @cached_property
    def model(self) -> Model:
        """The region alone, with static shapes."""
        region, like = self.region, self._like
        inputs = [declare_as(region.scope, name, like[name]) for name in region.inputs]
        part = cut(region.source, region.scope, inputs, [ValueInfoProto(name=region.output)])
        graph = part.model.graph
        for info in [info for info in graph.input if holds_sizes(like[info.name])]:
            graph.initializer.append(numpy_helper.from_array(like[info.name], info.name))
            graph.input.remove(info)
        return Model(part)

    def compute(
        self,
        names: Sequence[str],
        feeds: Feeds,
        float64: bool = False,
        sample: evaluator.Sample = evaluator.reference,
    ) -> list[Array]:
        """Compute tensors of the region. Raises Refusal if its nodes do not run."""
        model = self.model
        key = (float64, sample, *names)
        fed = {name: feeds[name] for name in walk.names(model.graph.input)}
        if key not in self._loaded:
            inner = [ValueInfoProto(name=name) for name in names if name not in fed]
            part = cut(model.source, model.main, model.graph.input, inner)
            self._loaded[key] = _load(part, float64, sample)
        results = iter(self._loaded[key](fed))
        return [fed[name] if name in fed else next(results) for name in names]

    def evaluate(self, feeds: Feeds, float64: bool = False) -> Array:
        if sampler := self.region.lone:
            return evaluator.reference(sampler, {**feeds, **self.region.constants})
        return self.compute([self.region.output], feeds, float64)[0]

    def sensitivity(self, feeds: Feeds) -> float:
        """How far the result moves when the 16-bit inputs change by their rounding error."""
        steps = {name: ROUNDING.get(tensor_in(self.region.scope, name).dtype) for name in feeds}
        moved = {name: feeds[name] * np.float64(1 + step) for name, step in steps.items() if step}
        before, after = (self.evaluate(x, float64=True) for x in (feeds, {**feeds, **moved}))
        return difference(after, before, Bounds()).error or 0

    def judge(self, feeds: Feeds, actual: Array, longest: int, slack: float = 0) -> Difference:
        """Compare a replacement's result, allowing for what rounding may decide."""
        region = self.region
        exact = self.evaluate(feeds)
        dtype = stored(0, region.dtype).dtype if region.dtype else exact.dtype
        bounds = for_region(exact, region.dtype, longest, self.half)
        bounds = Bounds(bounds.atol + slack, bounds.rtol)
        expected = as_type(exact, dtype)
        if actual.shape != expected.shape:
            return difference(actual, expected, bounds)
        if region.dtype in INTEGERS:
            if not region.rounds:  # only a value close to a whole number may fall either way
                margin = bounds.atol if region.lone else 1.0
                expected = np.clip(actual, *(as_type(exact + m, dtype) for m in (-margin, margin)))
            bounds = Bounds()
        del exact
        found = difference(actual, expected, bounds)
        if found.differs and region.rounds:
            for other in self._near_ties(feeds):
                other = as_type(other, dtype)
                np.copyto(expected, other, where=np.isclose(actual, other, bounds.rtol, 0))
            return difference(actual, expected, bounds)
        if found.differs and not region.lone and dtype.kind == "f":
            # The original's own arithmetic rounds too. A replacement may be as far from the exact
            # result as the original is.
            exact = self.evaluate(feeds, float64=True)
            own_error = difference(expected, exact, bounds).error or 0
            expected = np.clip(actual, np.fmin(expected, exact), np.fmax(expected, exact))
            bounds = Bounds(bounds.atol + min(2 * own_error, _noise_limit(exact)), bounds.rtol)
            (near,) = self.compute([region.output], feeds, sample=_reflected_within_reach)
            np.copyto(expected, near, where=np.isclose(actual, near, bounds.rtol, bounds.atol))
            return difference(actual, expected, bounds)
        return found

    def is_ill_conditioned(self, feeds: Feeds) -> bool:
        """Whether 16-bit arithmetic decides the result. Runtimes round that in other places."""
        if self.region.lone or not self.region.is_16_bit:
            return False
        exact = self.evaluate(feeds, float64=True)
        return (difference(self.evaluate(feeds), exact, Bounds()).error or 0) > _noise_limit(exact)

    def judge_in_float64(self, replacement: Source, probe: Probe) -> Difference:
        (actual,) = _load(replacement, float64=True)(probe.feeds)
        exact = self.evaluate(probe.feeds, float64=True)
        return difference(actual, exact, for_region(exact, self.region.dtype, probe.longest, False))

    def _near_ties(self, feeds: Feeds) -> Iterable[Array]:
        """The other results that the region gives if its positions are rounded otherwise."""

        def others(sampler: Description, operands: Feeds) -> Iterable[Array]:
            return operator_of(sampler).near_ties(sampler, operands, self.half)

        def nth(number: int, sampler: Description, operands: Feeds) -> Array:
            results = others(sampler, operands) if sampler.rounds else ()
            rest = itertools.islice(results, number, None)
            return next(rest, evaluator.reference(sampler, operands))

        if sampler := self.region.lone:
            return others(sampler, {**feeds, **self.region.constants})
        corners = 2 ** max(len(each.result.dims) - 2 for each in self.region.samplers.values())
        output = [self.region.output]
        return (self.compute(output, feeds, sample=partial(nth, n))[0] for n in range(corners))
