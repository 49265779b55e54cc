"""Find the samplers and the other custom nodes of a model."""

from dataclasses import dataclass, replace

from onnx import ModelProto, NodeProto

from gsrewrite import operators
from gsrewrite.errors import Misfit, Refusal
from gsrewrite.lifting.identify import find_sites
from gsrewrite.model import walk
from gsrewrite.model.functions import key_of
from gsrewrite.model.inference import Reader, infer
from gsrewrite.model.metadata import Replacements, find_replacements
from gsrewrite.model.nodes import Node, qualified
from gsrewrite.model.scopes import Inferred, Scope
from gsrewrite.model.tensors import Tensor
from gsrewrite.operators import unknown
from gsrewrite.operators.base import Description, Site
from gsrewrite.report import CustomNode


@dataclass(frozen=True)
class Survey:
    inferred: Inferred
    sites: list[Site]
    custom_nodes: tuple[CustomNode, ...]
    replacements: Replacements

    def descriptions(self) -> dict[Scope, dict[int, Description]]:
        """The samplers that could be read, by scope and index, in execution order."""
        found: dict[Scope, dict[int, Description]] = {}
        for site in self.sites:
            if site.parsed:
                found.setdefault(site.scope, {})[site.index] = site.parsed.description
        return found


def survey(model: ModelProto, read: Reader, assume_rank: int | None = None) -> Survey:
    """Infer and find. The model is left alone, and a function that nothing calls is ignored."""

    def result(node: Node) -> Tensor | None:
        if (parser := operators.find_parser(node)) is None:
            return None
        try:
            return operators.read(parser, node, assume_rank).description.result
        except Refusal:
            return Tensor("")

    walk.check_names(model)
    inferred, sites, others = infer(model, result, read, operators.may_be_sampler), [], []
    functions = {key_of(function) for function in model.functions}
    running = (scope for scope in inferred.scopes if scope.called)
    for scope in sorted(running, key=lambda scope: len(scope.path)):
        for index in scope.order:
            proto = scope.body.node[index]
            if key_of(proto) in functions:
                continue
            try:
                if site := _site(scope, index, assume_rank):
                    sites.append(site)
                elif unknown.is_custom(proto):
                    others.append(_custom_node(scope, proto))
            except Misfit as misfit:
                others.append(_custom_node(scope, proto, str(misfit)))
    earlier = find_replacements(model, inferred.scopes)
    sites = [replace(x, prepared=earlier.nodes.get(x.scope, {}).get(x.index, False)) for x in sites]
    return Survey(inferred, sites, tuple(others), earlier)


def with_hand_written(found: Survey) -> Survey:
    """Add the samplers that were written out by hand. Verification does without them."""
    sites = []
    for scope in sorted(found.inferred.scopes, key=lambda scope: len(scope.path)):
        own = found.replacements.nodes.get(scope, {})
        lifted = find_sites(scope, own) if scope.called else []
        here = {site.index: site for site in (*found.sites, *lifted) if site.scope is scope}
        sites += [here[index] for index in scope.order if index in here]
    return replace(found, sites=sites)


def _site(scope: Scope, index: int, assume_rank: int | None) -> Site | None:
    """Raises Misfit for a custom node that has a sampler's name, but not its signature."""
    proto = scope.body.node[index]
    node = scope.node(proto) if operators.may_be_sampler(proto) else None
    if node is None or (parser := operators.find_parser(node)) is None:
        return None
    try:
        _require_defined(scope, node)
        return Site(scope, index, operators.read(parser, node, assume_rank))
    except Refusal as refusal:
        if isinstance(refusal, Misfit) and unknown.is_custom(proto):
            raise
        return Site(scope, index, None, str(refusal))


def _require_defined(scope: Scope, node: Node) -> None:
    for tensor in filter(None, node.inputs):
        if tensor.name not in scope.tensors:
            raise Refusal(f"its input '{tensor.name}' is defined nowhere; export the model again")


def _custom_node(scope: Scope, node: NodeProto, misfit: str = "") -> CustomNode:
    return CustomNode(
        name=walk.label(node),
        op=qualified(node),
        scope=" > ".join(scope.path),
        sampler_like=bool(misfit) or unknown.looks_like_sampler(node) or node.op_type == "PythonOp",
        advice=f"it cannot be replaced, since {misfit}" if misfit else unknown.advice(node),
    )
