"""A near-tie or a random node excuses a difference only if it is shown to be the cause.

`excuse` has two graphs. The rewritten one runs as it is, and the original is handed its result at
each discontinuity, so all that follows is compared on equal terms. Where the results differ, the
node's inputs must differ by rounding only, and the node itself must be the same.

`explain` has one graph, and outputs from elsewhere. It moves the inputs of the same nodes by a
rounding error, and every value that differs must be one that moves.
"""

import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import helper, numpy_helper

from gsrewrite.errors import Refusal
from gsrewrite.files.read import Source
from gsrewrite.model import walk
from gsrewrite.model.tensors import FLOAT32, Array
from gsrewrite.report import some
from gsrewrite.runtimes import runner as runtimes
from gsrewrite.runtimes.adapter import Unavailable
from gsrewrite.runtimes.runner import Runner, Values
from gsrewrite.verification import evaluator
from gsrewrite.verification.compare import (
    Bounds,
    Difference,
    Tolerance,
    compare,
    differing,
    typical,
)
from gsrewrite.verification.discontinuities import (
    ORDERING_OPS,
    ROUNDING_OPS,
    Discontinuity,
    find,
    is_random,
    with_subgraphs,
)
from gsrewrite.verification.extract import Model, compute, submodel
from gsrewrite.verification.regions import Reference

_NEAR = 0.25  # of the step between two whole numbers
_JITTER = {2: 2e-3, 4: 1e-5, 8: 1e-5}  # a relative rounding error, by the bytes of the type
_JITTER_SEEDS = 4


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


def excuse(pair: Pair, found: dict[str, Difference]) -> Iterator[str]:
    """Correct the differences that discontinuities are shown to cause, and yield a note on each."""
    scope, shared = pair.original.main, pair.rewritten.main.producers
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
        more = f" and {len(nodes) - 3} more" if len(nodes) > 3 else ""
        yield (
            f"not compared: {what} {', '.join(nodes[:3])}{more}. The inputs there agree within "
            "rounding, and the original was given the rewritten model's result to compare "
            + some(outputs)
        )


def _what_differs(cause: Discontinuity) -> str:
    if cause.random:
        return "the random numbers of"
    if cause.region and cause.region.coarse:
        return "how 16-bit positions are rounded at"
    return "which way a near-tie falls at"


def follow(pair: Pair, names: Sequence[str], bounds: Callable[[Array], Bounds]) -> Trace:
    """Compare the named tensors, which both main graphs compute. Raises Refusal if it cannot."""
    stops = find(pair.original, pair.rewritten, pair.feeds, names)
    wanted = [*names, *(name for stop in stops for name in (*stop.inputs, *stop.outputs))]
    new = compute(pair.rewritten, pair.new_runner, wanted, pair.feeds)
    handed = {name: new[name] for stop in stops for name in stop.outputs}
    operands = [name for stop in stops if stop.region for name in stop.region.inputs]
    wanted += [name for name in operands if name not in pair.feeds]
    old = compute(pair.original, pair.old_runner, wanted, {**pair.feeds, **handed})

    differ = [stop for stop in stops if not _same_result(pair.tolerance, stop, new, old)]
    seen = {**old, **pair.feeds, **handed}  # what the original's nodes read
    explained = [stop for stop in differ if _is_explained(pair, stop, new, seen)]
    if stops and not differ:  # the rounding in what was handed over may itself have tipped a tie
        unaided = compute(pair.original, pair.old_runner, handed, pair.feeds)
        explained = [stop for stop in stops if not _same_result(pair.tolerance, stop, new, unaided)]
    expected = {**old, **{name: new[name] for stop in explained for name in stop.outputs}}
    found = {name: compare(new[name], expected[name], bounds) for name in names}
    return Trace(found, explained, [stop for stop in differ if stop not in explained])


def is_rounding(
    tolerance: Tolerance, stop: Discontinuity, actual: object, expected: object
) -> bool:
    """Whether two values of one of the node's inputs differ by rounding only."""
    found = compare(actual, expected, tolerance.at_a_tie)
    return not found.differs and not (stop.whole and (found.error or 0) > _NEAR)


def _is_explained(pair: Pair, stop: Discontinuity, new: Values, seen: Values) -> bool:
    if not all(is_rounding(pair.tolerance, stop, new[name], seen[name]) for name in stop.inputs):
        return False
    if stop.region:
        feeds = {name: (new if name in stop.inputs else seen)[name] for name in stop.region.inputs}
        reference = Reference(stop.region, feeds, pair.new_runner.info.half)
        # A runtime may skip the rounding to 16 bits between two nodes, so the inputs are uncertain.
        slack = reference.sensitivity(feeds) if stop.region.coarse else 0
        actual = new[stop.region.output]
        return not reference.judge(feeds, actual, pair.tolerance.longest, slack).differs
    feeds = {**pair.feeds, **new}
    if stop.random:  # both nodes must give the same numbers from one seed, on one runtime
        draws = [_seeded(pair, model, stop, feeds) for model in (pair.rewritten, pair.original)]
        return _same_result(pair.tolerance, stop, *draws)
    # Runtimes break exact ties in their own ways, so the target may vouch for the node too.
    runners = dict.fromkeys([pair.old_runner, pair.new_runner])
    return any(_decides_alike(pair, stop, runner, feeds) for runner in runners)


def _decides_alike(pair: Pair, stop: Discontinuity, runner: Runner, feeds: Values) -> bool:
    """Whether the original's node gives the rewritten model's result from that model's inputs."""
    try:
        own = compute(pair.original, runner, stop.outputs, feeds)
    except Refusal:
        return False
    return _same_result(pair.tolerance, stop, feeds, own, stop.truncated)


def _seeded(pair: Pair, model: Model, stop: Discontinuity, feeds: Values) -> Values:
    part = submodel(model, stop.outputs, feeds)
    for node in filter(is_random, walk.nodes(part.model)):
        if all(attribute.name != "seed" for attribute in node.attribute):
            seed = 1 if node.op_type == "Dropout" else 1.0
            node.attribute.append(helper.make_attribute("seed", seed))
    return dict(zip(stop.outputs, pair.old_runner.run(part, feeds).values()))


def _same_result(
    tolerance: Tolerance,
    stop: Discontinuity,
    new: Values,
    old: Values,
    off_by_one: Container[str] = (),
) -> bool:
    def bounds(name: str, expected: Array) -> Bounds:
        if name in off_by_one:
            return Bounds(atol=1)
        exact = stop.region.coarse if stop.region else stop.node.op_type in ROUNDING_OPS
        return Bounds() if exact else tolerance.inner(expected)

    return not any(compare(new[n], old[n], partial(bounds, n)).differs for n in stop.outputs)


def random_outputs(source: Source) -> set[str]:
    """The outputs that depend on a random node."""
    model = Model(source).flat
    body = model.graph.node
    random = {i for i, node in enumerate(body) if any(map(is_random, with_subgraphs(node)))}
    return {
        name for name in walk.output_names(model.graph) if random & model.main.ancestors([name])
    }


def explain(
    source: Source,
    feeds: Values,
    actual: Values,
    expected: Values,
    bounds: Callable[[Array], Bounds],
) -> dict[str, str]:
    """For each output that differs because of a near-tie in this model, the node with the tie."""
    model = Model(source).flat
    found = {name: compare(actual[name], value, bounds) for name, value in expected.items()}
    names = [name for name in differing(found) if name in model.main.producers]
    # Equal is left out: no rounding error can be made to land on an equality.
    stops = [s for s in find(model, model, feeds, names) if s.node.op_type != "Equal"]
    stops = [stop for stop in stops if not stop.random]
    if not stops:
        return {}
    try:
        base, *moved = _jittered_runs(model, stops, names, feeds, runtimes.find("onnxruntime"))
    except (Unavailable, Refusal):
        try:
            base, *moved = _jittered_runs(model, stops, names, feeds, evaluator.runner())
        except Refusal:
            return {}
    tied = [s for s in stops if not all(_same_result(Tolerance(), s, x, base) for x in moved)]
    causes = {}
    for name in names:
        before = model.main.ancestors([name])
        cause = next((s for s in tied if model.main.producers[s.outputs[0]] in before), None)
        values = (actual[name], expected[name], base[name], *(each[name] for each in moved))
        if cause and _moves_as_much(bounds(np.asarray(expected[name])), *values):
            causes[name] = str(cause)
    return causes


def _jittered_runs(
    model: Model, stops: Sequence[Discontinuity], names: list[str], feeds: Values, runner: Runner
) -> Iterator[Values]:
    """One plain run, and then pairs of runs whose rounding errors are opposite."""
    names = list(dict.fromkeys([*names, *(name for stop in stops for name in stop.outputs)]))
    inner = [name for stop in stops for name in stop.inputs if name not in feeds]
    base = {**feeds, **compute(model, runner, names + inner, feeds)}
    yield base
    keeps_zeros: dict[str, bool] = {}
    for stop in stops:
        orders = bool(stop.region) or stop.node.op_type in ORDERING_OPS
        for name in [*stop.inputs, *(name for name in stop.node.input if name in feeds)]:
            values = np.asarray(base[name])
            # Whole numbers and zeros are exact. But they can be tied in an order, or on a grid.
            if values.dtype.kind == "f" and (orders or (values != np.floor(values)).any()):
                keeps_zeros[name] = keeps_zeros.get(name, True) and not orders
    for seed, sign in itertools.product(range(_JITTER_SEEDS), (1, -1)):
        part, rng = submodel(model, names, feeds), np.random.default_rng(seed)
        exact = {
            name: _jitter(part, name, base[name], sign, rng, seed > 0, keep)
            for name, keep in keeps_zeros.items()
        }
        fed = {exact.get(name, name): value for name, value in feeds.items()}
        yield dict(zip(names, runner.run(part, fed).values()))


def _jitter(
    part: Source,
    name: str,
    like: Array,
    sign: int,
    rng: np.random.Generator,
    scattered: bool,
    keep_zeros: bool,
) -> str:
    """Add noise to a tensor, or else one small shift. Return the name of the tensor without it."""
    graph, unique = part.model.graph, walk.namer(part.model)
    exact, step, draw, cast, signs, signed, noise = (unique(f"{name}/jitter") for _ in range(7))
    place = 0
    for index, node in enumerate(graph.node, 1):
        if name in node.output:
            node.output[:], place = [exact if each == name else each for each in node.output], index
    for info in (info for info in graph.input if info.name == name):
        info.name = exact
    scale = min(np.abs(like[np.isfinite(like)]).max(initial=0) or 1, 30 * typical(like))
    size = np.array(sign * scale * _JITTER[like.itemsize], like.dtype)
    graph.initializer.append(numpy_helper.from_array(size, step))
    low, seed = -1.0 if scattered else 0.99, float(rng.integers(2**24))
    nodes = [
        helper.make_node("RandomUniformLike", [exact], [draw], dtype=FLOAT32, low=low, seed=seed),
        helper.make_node("Cast", [draw], [cast], to=helper.np_dtype_to_tensor_dtype(like.dtype)),
        helper.make_node("Sign", [exact], [signs]),
        helper.make_node("Mul", [cast, signs], [signed]),
        helper.make_node("Mul", [signed if keep_zeros else cast, step], [noise]),
        helper.make_node("Add", [exact, noise], [name]),
    ]
    for node in reversed(nodes):
        graph.node.insert(place, node)
    return exact


def _moves_as_much(bounds: Bounds, *values: Array) -> bool:
    """Whether the values that differ are among those that the jitter moved, by about as much."""
    actual, expected, base, *moved = (
        np.nan_to_num(np.asarray(x, float), nan=1e300) for x in values
    )
    if actual.shape != expected.shape:
        sizes = [each.size for each in (base, *moved)]
        return len(set(sizes)) > 1 and bool(min(sizes) <= expected.size <= max(sizes))
    if base.size != expected.size:
        return False
    movement = np.zeros(expected.shape)
    for each in (each for each in moved if each.shape == base.shape):
        movement = np.maximum(movement, np.abs(each - base).reshape(expected.shape))
    error, allowed = np.abs(actual - expected), bounds.atol + bounds.rtol * np.abs(expected)
    unmoved = (error > allowed) & (movement <= allowed / 4)
    return bool(not unmoved.any() and error.max() <= 4 * movement.max())
