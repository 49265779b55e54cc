"""Cut each replacement out of the rewritten model, and hold it alone to the NumPy reference."""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper

from gsrewrite.emit.writer import MARK
from gsrewrite.files.read import Source
from gsrewrite.model import walk
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import INTEGERS, Array
from gsrewrite.operators import operator_of
from gsrewrite.operators.interpolation import as_type
from gsrewrite.operators.probing import Probe
from gsrewrite.operators.record import Description
from gsrewrite.passes.find import Survey
from gsrewrite.patterns import find_matches
from gsrewrite.patterns.matcher import Match
from gsrewrite.verification import outputs, running
from gsrewrite.verification.compare import ROUNDING, Difference, difference, worst
from gsrewrite.verification.running import Loader

_ENOUGH_VALUES, _MOST_RUNS = 4096, 32  # a small sampler is run again on other points


@dataclass(frozen=True)
class Replacement:
    name: str
    description: Description
    output: str
    scope: Scope | None  # of the rewritten model; None if the output is not found there


def replacements(before: Survey, after: Survey) -> Iterator[Replacement]:
    """Pair each sampler, or each fused block, with the scope that now computes it."""
    places, homes = _places(before), {place: scope for scope, place in _places(after).items()}
    for scope, samplers in before.descriptions().items():
        nodes, home = scope.body.node, homes.get(places[scope])
        written = home.producers if home else {}

        new = [node for node in home.body.node if MARK in node.name] if home else []
        touched = {name for node in new for name in (*node.input, *node.output)}
        for match in find_matches(scope, samplers, partial(_unapplied, nodes, touched)).matches:
            output, name = nodes[match.root].output[0], walk.label(nodes[match.root])
            yield Replacement(name, match.description, output, home if output in written else None)


def _unapplied(nodes: Sequence[NodeProto], touched: set[str], match: Match) -> str | None:
    """The new nodes show whether the rewrite applied a pattern."""
    applied = nodes[match.root].output[0] in touched and touched.isdisjoint(match.bypassed)
    return None if applied else "it was rewritten sampler by sampler"


def _places(found: Survey) -> dict[Scope, Hashable]:
    """Nodes may share a name, and so their bodies a path. Those are told apart by their order."""
    counts: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)
    return {scope: (scope.path, next(counts[scope.path])) for scope in found.inferred.scopes}


def run_probe(item: Replacement, source: Source, load: Loader) -> tuple[str, Difference] | None:
    """Return where it ran and how it did, or None if the replacement cannot be cut out."""
    sampler, dtype = item.description, item.description.result.dtype
    probe = _draw(sampler, 0)
    if (model := _cut_out(item, probe.feeds, source)) is None:
        return None
    differences: list[Difference] = []
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "probe.onnx"))
        session = load(outputs.job_of(path, model.graph, [probe.feeds]))
        for seed in range(_MOST_RUNS):
            feeds = _draw(sampler, seed).feeds if seed else probe.feeds
            (actual,) = running.run(
                session, {info.name: feeds[info.name] for info in model.graph.input}
            )
            expected = as_type(
                operator_of(sampler).reference(sampler, feeds),
                helper.tensor_dtype_to_np_dtype(dtype),
            )
            differences.append(difference(actual, expected, *_bounds(expected, dtype, probe)))
            if len(differences) * expected.size >= _ENOUGH_VALUES:
                break
    return session.where, worst(differences)


def _draw(sampler: Description, seed: int) -> Probe:
    operator_of(sampler).probe(probe := Probe(seed), sampler)
    return probe


def _bounds(expected: Array, dtype: int, probe: Probe) -> tuple[float, float]:
    """Positions are float32, so their error grows with the axis. Integers are truncated."""
    sizes, rtol = np.abs(expected.astype(np.float64)), ROUNDING.get(dtype, 0)
    scale = float(sizes.max(initial=1, where=np.isfinite(sizes)))
    return (1e-4 + 2e-6 * probe.longest + rtol) * scale + (dtype in INTEGERS), rtol


def _cut_out(item: Replacement, feeds: dict[str, Array], source: Source) -> ModelProto | None:
    scope, data = item.scope, [name for name, array in feeds.items() if array.dtype.kind != "i"]
    if scope is None or not all(name in scope.tensors for name in data):  # folded by another tool
        return None
    body, wanted = scope.body, scope.ancestors([item.output], stop=feeds)
    nodes = []
    for index in filter(wanted.__contains__, scope.order):
        proto, node = body.node[index], scope.node(body.node[index])
        nodes.append(
            helper.make_node(
                node.op_type, proto.input, proto.output, proto.name, domain=node.domain
            )
        )
        nodes[-1].attribute.extend(node.attributes.values())
    needed = {name for proto in nodes for name in walk.reads(proto)}
    needed -= {name for proto in nodes for name in proto.output}
    stored = (
        [t for t in body.initializer if t.name in needed - feeds.keys()]
        if isinstance(body, GraphProto)
        else []
    )
    if needed - feeds.keys() - {tensor.name for tensor in stored}:
        return None

    def declare(name: str, array: Array) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )

    inputs = [declare(name, array) for name, array in feeds.items() if name in needed]
    dtype, shape = item.description.result.dtype, item.description.result.dims
    output = helper.make_tensor_value_info(
        item.output, dtype, [s if isinstance(s, int) else None for s in shape]
    )
    standard = helper.make_opsetid("", scope.opset)
    others = [helper.make_opsetid(domain, 1) for domain in sorted({n.domain for n in nodes} - {""})]
    model = helper.make_model(
        helper.make_graph(nodes, "probe", inputs, [output], stored),
        opset_imports=[standard, *others],
        ir_version=max(source.model.ir_version, 4),
    )
    return replace(source, model=model).load_weights()
