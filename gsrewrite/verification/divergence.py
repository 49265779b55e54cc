"""Find the node at which two models part, and say what that means."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from onnx import NodeProto

from gsrewrite.errors import Refusal
from gsrewrite.files.read import Source
from gsrewrite.files.write import writing
from gsrewrite.model import walk
from gsrewrite.model.nodes import domain_of, qualified
from gsrewrite.model.tensors import Feeds
from gsrewrite.verification import outputs
from gsrewrite.verification.probes import Replacement
from gsrewrite.verification.running import Loader

# These turn a rounding error into a jump.
_STEPS = {"TopK", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "QuantizeLinear"}
_STEPS |= {"Round", "Floor", "Ceil", "Sign", "Cast", "Greater", "Less", "Equal"}
_REMEDY = "try real --inputs, or `gsrewrite verify` with --atol"
_PARTS = 4  # so that not every tensor of the model is held at once


def first_node(
    original: Source,
    rewritten: Source,
    old_loaders: Sequence[Loader],
    new_loaders: Sequence[Loader],
    samples: list[Feeds],
    tolerance: outputs.Tolerance,
) -> NodeProto | None:
    """The first node of the original's main graph whose result is another in the rewritten one."""
    graph, shared = original.model.graph, walk.producers(rewritten.model.graph)
    nodes: list[NodeProto] = [graph.node[index] for index in walk.execution_order(graph)]
    writers = {name: node for node in nodes for name in node.output if name in shared}
    names, step = list(writers), max(len(writers) // _PARTS + 1, 100)
    for start in range(0, len(names), step):
        part = names[start : start + step]
        try:
            expected = _expose(original, part, old_loaders, samples)
            actual = _expose(rewritten, part, new_loaders, samples)
        except Refusal:
            return None
        for name, found in outputs.compare(actual, expected, tolerance).items():
            if found.fault and not found.blank:
                return writers[name]
    return None


def may_sample(node: NodeProto, replacements: Iterable[Replacement]) -> bool:
    """Whether the node is a sampler, or has a body that may hold one."""
    replaced = any(item.output in node.output for item in replacements)
    return replaced or bool(domain_of(node.domain)) or any(walk.subgraphs(node))


def blame_runtime(node: NodeProto | None, actual: outputs.Run, base: outputs.Run) -> str:
    """The models agree on one runtime. `node` is the first that the other computes differently."""
    agree, where = f"no node was found to differ on {base.session.where}", actual.session.where
    if node is None:
        return f"{agree}, so the cause may be how {where} computes it; {_REMEDY}"
    return f"{agree}, but {where} gives other values from {qualified(node)} '{walk.label(node)}' on"


def explain(node: NodeProto | None, samples: bool, base: outputs.Run) -> str:
    if node is None:
        return f"no node was found to differ on {base.session.where}; {_REMEDY}"
    place = f"the models part at {qualified(node)} '{walk.label(node)}'"
    if samples:
        return f"{place}, where these inputs may hit a tie or magnify a rounding error; {_REMEDY}"
    if node.op_type in _STEPS:
        return f"{place}, which is no sampler, and turns a rounding error into a jump; {_REMEDY}"
    return f"{place}, which is no sampler"


def _expose(
    source: Source, names: list[str], loaders: Sequence[Loader], samples: list[Feeds]
) -> outputs.Run:
    """Run the model with these tensors for its outputs."""
    copy = source.copy()
    del copy.model.graph.output[:]
    for name in names:
        copy.model.graph.output.add(name=name)
    with tempfile.TemporaryDirectory() as folder, writing(copy, Path(folder, "m.onnx")) as staged:
        return outputs.run(loaders, outputs.job_of(staged.path, copy.model.graph, samples))
