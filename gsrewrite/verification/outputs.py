"""Run the whole models and compare their outputs. If they differ, find the first node that does."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from onnx import NodeProto

from gsrewrite.errors import Refusal
from gsrewrite.model import walk
from gsrewrite.model.nodes import domain_of
from gsrewrite.report import some
from gsrewrite.runtimes.runner import Runner, Values
from gsrewrite.verification import inputs, ties
from gsrewrite.verification.compare import (
    Difference,
    Tolerance,
    compare,
    differing,
    for_outputs,
    worst,
)
from gsrewrite.verification.context import (
    Context,
    Results,
    run,
    run_on_fallback,
    run_on_target,
    run_original,
)
from gsrewrite.verification.request import Shapes
from gsrewrite.verification.ties import Pair, title

_LOOSEN = "--atol and --rtol set the tolerance"
_PARTS = 4  # so that not every tensor of the model is in memory at once


@dataclass(frozen=True)
class _Verdict:
    found: dict[str, Difference]  # the worst of each output
    against: str  # where the original ran
    notes: list[str]
    mismatch: Pair | None  # with the first inputs on which the outputs differ
    fault: str = ""


def check(context: Context) -> None:
    own = context.runners.own
    samples = context.samples
    known = len(context.faults)
    try:
        expected = run_original(context)
        # Float16 would hide a small fault, so such a model is also compared tightly.
        if own is None or not own.runs or own.info.half:
            _check_results(context, run_on_fallback(context, samples, expected), expected)
        if own is not None and (actual := run_on_target(context, own)).outputs:
            _check_results(context, actual, expected)
        if context.made_up is not None and all(each.passed for each in context.comparisons):
            _check_second_size(context, expected.runner, context.made_up)
    except Refusal as error:
        context.faults.append(str(error))
    failed = [fault for fault in context.faults[known:] if "--require-runtime" not in fault]
    if failed and context.made_up is not None:
        context.faults.append("the inputs were made up: to use real ones, pass --inputs or --shape")


def _check_results(context: Context, actual: Results, expected: Results) -> None:
    verdict = _judge(context, actual, expected, context.samples)
    for name, found in verdict.found.items():
        context.record("output", name, actual.session.where, verdict.against, found)
    if verdict.fault:
        context.faults.append(verdict.fault)
    elif names := [name for name, each in verdict.found.items() if each.nothing_finite]:
        context.faults.append(f"the output {some(names)} has no finite value to compare")
    if empty := [name for name, each in verdict.found.items() if not each.count and not each.fault]:
        context.notes.append(f"not compared but for its shape: {some(empty)}, which is empty")


def _check_second_size(context: Context, runner: Runner, first: Shapes) -> None:
    """A size that was baked in shows only at another. That is no matter of the runtime."""
    graph = context.original.graph
    sizes = ""
    for shapes in inputs.other_shapes(graph, first):
        context.progress((), "Trying a second size")
        samples = [inputs.random(graph, shapes)]
        sizes = " and ".join(f"'{n}' {s}" for n, s in shapes.items() if s != list(first[n]))
        try:
            expected = run(runner, context.original, samples)
        except Refusal:
            continue
        try:
            actual = run_on_fallback(context, samples, expected)
        except Refusal as error:
            fault = f"a dynamic axis may be frozen: at a second size, {sizes}, {error}"
            raise Refusal(fault) from None
        verdict = _judge(context, actual, expected, samples)
        for name in differing(verdict.found):
            context.record(
                "output", name, actual.session.where, verdict.against, verdict.found[name]
            )
        if verdict.fault:
            context.faults.append(f"at a second size, {sizes}, {verdict.fault}")
        return
    if sizes:
        context.notes.append(
            f"only one size was compared: the original does not run at others, as {sizes}"
        )


def _judge(
    context: Context, actual: Results, expected: Results, samples: Sequence[Values]
) -> _Verdict:
    tolerance = for_outputs(context.original, samples, context.request)
    if actual.session.half or expected.session.half:
        tolerance = tolerance.in_half()
    if actual.runner is not expected.runner and context.original.has_16_bit_tensors:
        tolerance = tolerance.with_skipped_roundings()
    verdict = _compare(context, actual, expected, samples, tolerance)
    if verdict.mismatch and all(each.passed for each in context.comparisons):
        verdict = _diagnose(context, verdict, verdict.mismatch, actual, samples)
    elif verdict.mismatch:  # the cause is known
        verdict = replace(verdict, fault=f"the output {some(differing(verdict.found))} differs")
    context.notes.extend(verdict.notes)
    return verdict


def _compare(
    context: Context,
    actual: Results,
    expected: Results,
    samples: Sequence[Values],
    tolerance: Tolerance,
) -> _Verdict:
    """Compare the outputs as they are, and then past near-ties and random nodes."""
    each_set = []
    notes = list[str]()
    mismatch = None
    for feeds, new, old in zip(samples, actual.outputs, expected.outputs):
        found = {name: compare(new[name], value, tolerance.output) for name, value in old.items()}
        if differing(found) and mismatch is None:
            context.progress((), "Looking for near-ties")
            sides = expected.model.flat, expected.runner, actual.model.flat, actual.runner
            pair = Pair(*sides, feeds, tolerance)
            with suppress(Refusal):  # the difference then stands
                notes += ties.excuse(pair, found)
            mismatch = pair if differing(found) else None
        each_set.append(found)
    worst_of = {name: worst(found[name] for found in each_set) for name in each_set[0]}
    return _Verdict(worst_of, expected.session.where, notes, mismatch)


def _diagnose(
    context: Context, first: _Verdict, pair: Pair, actual: Results, samples: Sequence[Values]
) -> _Verdict:
    """Name the cause. It may be the original's runtime, so the original can get a second run."""
    context.progress((), "Finding the first difference")
    runners = context.runners
    outputs = some(differing(first.found))
    node = _first_mismatch(replace(pair, new_runner=runners.fallback))

    # A runtime's own sampler can stray from PyTorch's. And if the models agree on one runtime, the
    # target may compute the original just as it does the rewritten one.
    other = actual.runner if node is None else runners.evaluator
    tried = ""
    if other is not pair.old_runner and (node is None or _may_sample(pair, node)):
        context.progress((), "Running the original model elsewhere")
        try:
            expected = run(other, context.original, samples)
            second = _compare(context, actual, expected, samples, pair.tolerance)
            if second.mismatch is None:
                note = f"the original itself gives another {outputs} on {first.against} than on "
                return replace(second, notes=[note + second.against, *second.notes])
        except Refusal as error:
            tried = f"; it does not run the original: {error}"

    cause = f"no node was found to differ on {first.against}"
    where = actual.session.where
    if actual.session.half:
        where += ", which computes in float16,"
    if node is not None:
        cause = f"the first difference is at {title(node)}, {_role(pair, node)}"
    elif pair.new_runner is runners.fallback:
        cause += f"; {_LOOSEN}"
    elif node := _first_mismatch(pair):
        cause += f", but {where} gives other values from {title(node)} on{tried}"
    else:
        cause += f", so the cause may be how {where} computes it; {_LOOSEN}{tried}"
    return replace(first, fault=f"the output {outputs} differs: {cause}")


def _first_mismatch(pair: Pair) -> NodeProto | None:
    """The first node of the original's main graph whose result differs in the rewritten one."""
    scope = pair.original.main
    shared = pair.rewritten.main.producers
    nodes: list[NodeProto] = [scope.body.node[index] for index in scope.order]
    writers = {name: node for node in nodes for name in node.output if name in shared}
    names = list(writers)
    step = max(len(writers) // _PARTS + 1, 100)
    with suppress(Refusal):
        for start in range(0, len(names), step):
            trace = ties.follow(pair, names[start : start + step], pair.tolerance.inner)
            if faulty := {*differing(trace.found), *(d.outputs[0] for d in trace.unexplained)}:
                return writers[min(faulty, key=names.index)]
    return None


def _may_sample(pair: Pair, node: NodeProto) -> bool:
    """Whether the node is a sampler, ends a region of them, or may hold one in a body."""
    old, new = pair.original.main, pair.rewritten.main
    sampled = {name for site in pair.original.found.sites for name in site.proto.output}
    removed = old.ancestors(walk.reads(node), stop=new.producers)
    nodes = [node, *(old.body.node[index] for index in removed)]
    samples = any(name in sampled for each in nodes for name in each.output)
    return samples or bool(domain_of(node.domain)) or any(walk.subgraphs(node))


def _role(pair: Pair, node: NodeProto) -> str:
    if _may_sample(pair, node):
        return f"where these inputs may hit a tie or magnify a rounding error; {_LOOSEN}"
    found = ties.find(pair.original, pair.rewritten, pair.feeds, node.output)
    if not found or found[-1].node != node:
        return "which is no sampler"
    chance = "chance" if found[-1].random else "a near-tie"
    return f"which is no sampler, and {chance} does not account for it"
