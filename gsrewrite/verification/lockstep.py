"""Compare two models past their near-ties and random nodes.

The rewritten model runs as it is, and the original is handed its result at each such node. So all
that follows is compared on equal terms. Where the original would have had another result, that must
be explained: the node's inputs differ by rounding only, and the node itself is the same.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from onnx import ValueInfoProto, helper

from gsrewrite.errors import Refusal
from gsrewrite.files.read import Source
from gsrewrite.model import walk
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Array, Tensor
from gsrewrite.runtimes.runner import Runner
from gsrewrite.verification import jumps, models, oracle
from gsrewrite.verification.compare import Bounds, Difference, compare
from gsrewrite.verification.jumps import Jump
from gsrewrite.verification.models import Model
from gsrewrite.verification.request import Values
from gsrewrite.verification.tolerance import Tolerance

_NEAR = 0.25  # of the step between two whole numbers


@dataclass(frozen=True)
class Pair:
    """Two models, where each runs, and one set of inputs."""

    original: Model
    old_engine: Runner
    rewritten: Model
    new_engine: Runner
    feeds: Values
    tolerance: Tolerance


@dataclass(frozen=True)
class Walk:
    found: dict[str, Difference]  # of the tensors that were asked for
    explained: list[Jump]  # the nodes at which the models part, and rightly may
    unexplained: list[Jump]


def follow(pair: Pair, names: Sequence[str], bounds: Callable[[Array], Bounds]) -> Walk:
    """Compare the named tensors, which both main graphs compute. Raises Refusal if it cannot."""
    stops = jumps.find(pair.original, pair.rewritten, pair.feeds, names)
    wanted = [*names, *(name for jump in stops for name in (*jump.inputs, *jump.outputs))]
    new = _compute(pair.rewritten, pair.new_engine, wanted, pair.feeds)
    handed = {name: new[name] for jump in stops for name in jump.outputs}
    operands = [name for jump in stops if jump.sampler for name in jump.node.input]
    wanted += [name for name in operands if name and name not in pair.feeds]
    old = _compute(pair.original, pair.old_engine, wanted, {**pair.feeds, **handed})

    parted = [jump for jump in stops if not _same_result(pair, jump, new, old)]
    seen = {**old, **pair.feeds, **handed}  # what the original's nodes read
    explained = [jump for jump in parted if _is_explained(pair, jump, new, seen)]
    if stops and not parted:  # the rounding in what was handed over may itself have tipped a tie
        unaided = _compute(pair.original, pair.old_engine, list(handed), pair.feeds)
        explained = [jump for jump in stops if not _same_result(pair, jump, new, unaided)]
    expected = {**old, **{name: new[name] for jump in explained for name in jump.outputs}}
    found = {name: compare(new[name], expected[name], bounds) for name in names}
    return Walk(found, explained, [jump for jump in parted if jump not in explained])


def _is_explained(pair: Pair, jump: Jump, new: Values, seen: Values) -> bool:
    if not all(_is_rounding(pair, jump, new[name], seen[name]) for name in jump.inputs):
        return False
    inputs = {name: new[name] for name in jump.inputs}
    if jump.sampler:
        feeds, half = {**seen, **inputs}, pair.new_engine.info.half
        longest = max(feeds[jump.node.input[0]].shape[2:], default=1)
        return not oracle.judge(jump.sampler, feeds, new[jump.outputs[0]], longest, half).differs
    given = {**pair.feeds, **new}
    if jump.random:
        return _draws_alike(pair, jump, given)
    # Runtimes break exact ties in their own ways, so the target may vouch for the node too.
    engines = dict.fromkeys([pair.old_engine, pair.new_engine])
    return any(_decides_alike(pair, jump, engine, given) for engine in engines)


def _is_rounding(pair: Pair, jump: Jump, actual: object, expected: object) -> bool:
    found = compare(actual, expected, pair.tolerance.at_a_tie)
    return not found.differs and not (jump.whole and (found.error or 0) > _NEAR)


def _decides_alike(pair: Pair, jump: Jump, engine: Runner, given: Values) -> bool:
    """Whether the original's node gives the rewritten model's result from that model's inputs."""
    try:
        own = _compute(pair.original, engine, jump.outputs, given)
    except Refusal:
        return False
    return _same_result(pair, jump, given, own, jump.truncated)


def _draws_alike(pair: Pair, jump: Jump, given: Values) -> bool:
    """Whether both models' nodes give the same numbers from one seed, on one runtime."""
    draw = partial(_compute, engine=pair.old_engine, names=jump.outputs, given=given, seeded=True)
    return _same_result(pair, jump, draw(pair.rewritten), draw(pair.original))


def _same_result(
    pair: Pair, jump: Jump, new: Values, old: Values, off_by_one: Container[str] = ()
) -> bool:
    def bounds(name: str, expected: Array) -> Bounds:
        if name in off_by_one:
            return Bounds(atol=1)
        return Bounds() if jump.rounds else pair.tolerance.inner(expected)

    return not any(compare(new[n], old[n], partial(bounds, n)).differs for n in jump.outputs)


def _compute(
    model: Model, engine: Runner, names: Sequence[str], given: Values, seeded: bool = False
) -> Values:
    """Compute each named tensor of the main graph, reading what is given wherever it can."""
    scope, names = model.main, list(dict.fromkeys(names))
    inputs, outputs = ([_declared(scope, name) for name in each] for each in (given, names))
    for info in inputs:
        if not info.HasField("type") and isinstance(given[info.name], np.ndarray):
            info.CopyFrom(models.declare_as(scope, info.name, given[info.name]))
    if (part := models.cut(model.source, scope, inputs, outputs)) is None:
        raise Refusal("it reads a tensor that is defined nowhere")
    inner = set(walk.producers(part.model.graph)) - set(names)
    part.model.graph.value_info.extend(i for i in model.graph.value_info if i.name in inner)
    results = engine.run(_seeded(part) if seeded else part, given)
    return dict(zip(names, results.values(), strict=True))


def _declared(scope: Scope, name: str) -> ValueInfoProto:
    """As the file has it. A runtime that knew more sizes would fuse, and so round, otherwise."""
    info = scope.declarations.get(name)
    if info is not None and info.type.WhichOneof("value"):
        return info
    return models.declare(replace(scope.tensors.get(name) or Tensor(name), name=name))


def _seeded(part: Source) -> Source:
    for node in filter(jumps.is_random, walk.nodes(part.model)):
        if all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(
                helper.make_attribute("seed", 1 if node.op_type == "Dropout" else 1.0)
            )
    return part
