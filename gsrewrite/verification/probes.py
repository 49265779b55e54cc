"""Cut each replacement out of the rewritten model, and hold it alone to the NumPy reference."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, helper

from gsrewrite.description import Description
from gsrewrite.files.read import Source
from gsrewrite.fusion import find_fusions
from gsrewrite.graph import walk
from gsrewrite.graph.scope import Scope
from gsrewrite.survey import Survey
from gsrewrite.tensors import BFLOAT16, FLOAT16, INTEGERS, Array
from gsrewrite.verification.compare import Difference, difference, worst
from gsrewrite.verification.oracle import as_type, evaluate
from gsrewrite.verification.probe_inputs import REGIONS, Probe
from gsrewrite.verification.runtimes import Loader

ROUNDING = {FLOAT16: 2e-3, BFLOAT16: 2e-2}  # relative, of one result of that type


@dataclass(frozen=True)
class Replacement:
    name: str
    description: Description
    output: str
    scope: Scope | None  # of the rewritten model; None if the output is not found there


def replacements(before: Survey, after: Survey) -> Iterator[Replacement]:
    """Pair each sampler, or each fused block, with the scope that now computes it."""
    homes = {
        (scope.path, name): scope
        for scope in after.scopes
        for node in scope.body.node
        for name in node.output
    }
    for scope, samplers in before.descriptions().items():
        nodes, pending = scope.body.node, dict(samplers)
        for fusion in find_fusions(scope, samplers, 0)[0]:
            if (scope.path, nodes[fusion.samplers[0]].output[0]) not in homes:
                pending = {i: op for i, op in pending.items() if i not in fusion.samplers}
                pending[fusion.root] = fusion.block
        for index, op in pending.items():
            output = nodes[index].output[0]
            yield Replacement(walk.label(nodes[index]), op, output, homes.get((scope.path, output)))


def run_probe(item: Replacement, source: Source, load: Loader) -> tuple[str, Difference] | None:
    """Return where it ran and how it did, or None if the replacement cannot be cut out."""
    op, differences, session = item.description, [], None
    with tempfile.TemporaryDirectory() as folder:
        for region in REGIONS:
            probe = Probe(op, region)
            if session is None:
                if (model := _cut_out(item, probe.feeds, source)) is None:
                    return None
                onnx.save(model, path := Path(folder, "probe.onnx"))
                session, names = load(path), [info.name for info in model.graph.input]
            (actual,) = session.run({name: probe.feeds[name] for name in names})
            dtype = op.result[0]
            expected = as_type(evaluate(op, probe.feeds), helper.tensor_dtype_to_np_dtype(dtype))
            # Positions are float32, so their error grows with the axis. Integers are truncated.
            rounding = ROUNDING.get(dtype, 0)
            atol = 1 if dtype in INTEGERS else 1e-4 + 2e-6 * probe.longest + rounding
            differences.append(difference(actual, expected, atol, rounding))
    assert session is not None
    return session.where, worst(differences)


def _cut_out(item: Replacement, feeds: dict[str, Array], source: Source) -> ModelProto | None:
    if (scope := item.scope) is None:
        return None
    body, wanted = scope.body, scope.ancestors([item.output], stop=feeds)
    nodes = []
    for index in filter(wanted.__contains__, scope.order):
        node, op = body.node[index], scope.operation(body.node[index])
        nodes.append(helper.make_node(op.op, node.input, node.output, node.name, domain=op.domain))
        nodes[-1].attribute.extend(op.attributes.values())
    needed = {name for node in nodes for name in walk.reads(node)}
    needed -= {name for node in nodes for name in node.output}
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
    dtype, shape = item.description.result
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
    return Source(model, source.path, source.files).load_weights()
