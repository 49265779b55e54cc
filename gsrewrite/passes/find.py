"""Find the samplers and the other custom nodes of a model."""

import math
from dataclasses import dataclass

from onnx import ModelProto, NodeProto

from gsrewrite import dialects
from gsrewrite.description import Description, GridSample
from gsrewrite.dialects import foreign
from gsrewrite.dialects.contract import Reading
from gsrewrite.errors import Refusal
from gsrewrite.model import walk
from gsrewrite.model.functions import key_of
from gsrewrite.model.inference import Reader, infer
from gsrewrite.model.nodes import Node, qualified
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Tensor
from gsrewrite.report import CustomNode


@dataclass(frozen=True, eq=False)
class Site:
    """A sampler node."""

    scope: Scope
    index: int
    reading: Reading | None
    refusal: str = ""  # why there is no reading

    @property
    def node(self) -> NodeProto:
        node: NodeProto = self.scope.body.node[self.index]
        return node


@dataclass(frozen=True)
class Survey:
    scopes: list[Scope]  # each after those inside it
    sites: list[Site]
    custom_nodes: tuple[CustomNode, ...]

    def descriptions(self) -> dict[Scope, dict[int, Description]]:
        """The samplers that could be read, by scope and index, in execution order."""
        found: dict[Scope, dict[int, Description]] = {}
        for site in self.sites:
            if site.reading:
                found.setdefault(site.scope, {})[site.index] = site.reading.description
        return found


def survey(model: ModelProto, read: Reader, assume_rank: int | None = None) -> Survey:
    """Infer and find. A function whose calls disagree is split, so pass a model of your own."""

    def result(node: Node) -> Tensor | None:
        if (dialect := dialects.find_dialect(node)) is None:
            return None
        try:
            return Tensor("", *dialects.read(dialect, node, assume_rank).description.result)
        except Refusal:
            return Tensor("")

    walk.check_names(model)
    scopes, sites, others = infer(model, result, read, dialects.may_be_sampler), [], []
    functions = {key_of(function) for function in model.functions}
    for scope in sorted(scopes, key=lambda scope: len(scope.path)):
        for index in scope.order:
            proto = scope.body.node[index]
            if key_of(proto) in functions:
                continue
            node = scope.node(proto) if dialects.may_be_sampler(proto) else None
            if node and (dialect := dialects.find_dialect(node)):
                try:
                    _require_defined(scope, node)
                    sites.append(Site(scope, index, dialects.read(dialect, node, assume_rank)))
                except Refusal as refusal:
                    sites.append(Site(scope, index, None, str(refusal)))
            elif foreign.is_foreign(proto):
                others.append(_custom_node(scope, proto))
    return Survey(scopes, sites, tuple(others))


def _require_defined(scope: Scope, node: Node) -> None:
    for tensor in filter(None, node.inputs):
        if tensor.name not in scope.tensors:
            raise Refusal(f"its input '{tensor.name}' is defined nowhere; export the model again")


def quantization_warning(op: Description) -> tuple[str, ...]:
    """A quantized grid moves every point, with or without a rewrite."""
    if not isinstance(op, GridSample) or op.grid.step is None:
        return ()
    sizes = [op.image.static(2 + axis) for axis in range(op.rank)]
    step = op.grid.step / op.grid_span
    if math.isnan(step):
        amount = "a step that is set at run time"
    elif None in sizes:
        amount = f"a step of {step * 500:.3g} pixels per 1000 pixels of image"
    else:
        amount = f"a step of {step * (max(filter(None, sizes)) - op.aligned) / 2:.3g} pixels"
    return (f"its grid is quantized, with {amount}; exclude the grid from quantization",)


def _custom_node(scope: Scope, node: NodeProto) -> CustomNode:
    return CustomNode(
        name=walk.label(node),
        op=qualified(node),
        scope=" > ".join(scope.path),
        sampler_like=foreign.looks_like_sampler(node) or node.op_type == "PythonOp",
        advice=foreign.advice(node),
    )
