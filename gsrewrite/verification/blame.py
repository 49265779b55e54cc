"""The outputs differ. Find the node at which the models part, and whose fault that is."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from onnx import NodeProto

from gsrewrite.errors import Refusal
from gsrewrite.model import walk
from gsrewrite.model.nodes import domain_of, qualified
from gsrewrite.report import some
from gsrewrite.verification import agreement, jumps, lockstep
from gsrewrite.verification.agreement import Agreement
from gsrewrite.verification.compare import differing
from gsrewrite.verification.lockstep import Pair
from gsrewrite.verification.request import Values
from gsrewrite.verification.trial import Run, Trial, run

_REMEDY = "try real --inputs, or --atol and --rtol"
_PARTS = 4  # so that not every tensor of the model is held at once


@dataclass(frozen=True)
class Ruling:
    agreement: Agreement
    fault: str = ""  # empty if the rewrite is cleared


def rule(trial: Trial, first: Agreement, actual: Run, samples: Sequence[Values]) -> Ruling:
    """The baseline may be the odd one out, so the original can get a second run elsewhere."""
    assert first.at_odds is not None
    pair, engines, outputs = first.at_odds, trial.engines, some(differing(first.found))
    trial.progress((), "Finding the first difference")
    level = replace(pair, new_engine=engines.stand_in)
    node = _first_node(level)

    # A runtime's own sampler can stray from PyTorch's. And if the models agree on one runtime, the
    # target may compute the original just as it does the rewritten one.
    judge = (
        actual.engine if node is None else engines.reference if _may_sample(pair, node) else None
    )
    tried = ""
    if judge is not None and judge is not pair.old_engine:
        trial.progress((), "Running the original model elsewhere")
        try:
            expected = run(judge, trial.original, samples)
            second = agreement.between(actual, expected, samples, pair.tolerance)
        except Refusal as error:
            tried = f"; it does not run the original: {error}"
        else:
            if second.holds:
                note = f"the original itself gives another {outputs} on {first.against} than on "
                return Ruling(replace(second, notes=[note + second.against, *second.notes]))

    if node is not None:
        cause = _explain(pair, node)
    elif pair.new_engine is level.new_engine:
        cause = f"no node was found to differ on {first.against}; {_REMEDY}"
    else:
        cause = _blame_runtime(_first_node(pair), actual, first.against) + tried
    return Ruling(first, f"the output {outputs} differs: {cause}")


def _first_node(pair: Pair) -> NodeProto | None:
    """The first node of the original's main graph whose result is another in the rewritten one."""
    scope, shared = pair.original.main, pair.rewritten.main.producers
    nodes: list[NodeProto] = [scope.body.node[index] for index in scope.order]
    writers = {name: node for node in nodes for name in node.output if name in shared}
    names, step = list(writers), max(len(writers) // _PARTS + 1, 100)
    with suppress(Refusal):
        for start in range(0, len(names), step):
            found = lockstep.follow(pair, names[start : start + step], pair.tolerance.inner)
            faulty = {*differing(found.found), *(jump.outputs[0] for jump in found.unexplained)}
            if faulty:
                return writers[min(faulty, key=names.index)]
    return None


def _may_sample(pair: Pair, node: NodeProto) -> bool:
    """Whether the node is a sampler, ends a fused block of them, or may hold one in a body."""
    old, new = pair.original.main, pair.rewritten.main
    sampled = {name for site in pair.original.found.sites for name in site.proto.output}
    hidden = old.ancestors(walk.reads(node), stop=new.producers)  # what the rewrite took away
    nodes = [node, *(old.body.node[index] for index in hidden)]
    samples = any(name in sampled for each in nodes for name in each.output)
    return samples or bool(domain_of(node.domain)) or any(walk.subgraphs(node))


def _explain(pair: Pair, node: NodeProto) -> str:
    place = f"the models part at {_named(node)}"
    if _may_sample(pair, node):
        return f"{place}, where these inputs may hit a tie or magnify a rounding error; {_REMEDY}"
    stops = jumps.find(pair.original, pair.rewritten, pair.feeds, node.output)
    if not stops or stops[-1].node != node:
        return f"{place}, which is no sampler"
    chance = "chance" if stops[-1].random else "a near-tie"
    return f"{place}, which is no sampler, and {chance} does not account for it"


def _blame_runtime(node: NodeProto | None, actual: Run, against: str) -> str:
    agree = f"no node was found to differ on {against}"
    where = actual.session.where + ", which computes in float16," * actual.session.half
    if node is None:
        return f"{agree}, so the cause may be how {where} computes it; {_REMEDY}"
    return f"{agree}, but {where} gives other values from {_named(node)} on"


def _named(node: NodeProto) -> str:
    return f"{qualified(node)} '{walk.label(node)}'"
