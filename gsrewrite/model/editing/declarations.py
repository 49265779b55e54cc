"""Clear the sizes in value_info that could mislead a runtime about new nodes, and no others.

A runtime trusts a declared number, and takes sizes of one name as equal. Either goes stale when
an input is edited, and would then be baked into the new nodes. So these are cleared:

    anywhere     a size that is wrong, since it would now fail onnx's checker
    upstream     unproven sizes, back to the last tensors of static shape
    downstream   unproven sizes that depend on what the new nodes read; in a stale file, all
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from onnx import FunctionProto, TensorShapeProto, ValueInfoProto

from gsrewrite.model import walk
from gsrewrite.model.editing.splice import Edit
from gsrewrite.model.functions import key_of
from gsrewrite.model.inference.folding import is_small
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Dim, Symbolic, Tensor, nominal, unknown_size

# Names that onnx or an exporter's algebra derived. They hold unless the inputs were edited since.
_DERIVED = re.compile(r"unk__\d+|.+[-+*/].+")
_Links = defaultdict[str, list[list[str]]]


@dataclass(frozen=True)
class DeclaredSize:
    """One declared size, and what inference found in its place."""

    info: ValueInfoProto
    dim: TensorShapeProto.Dimension
    size: Dim

    @property
    def number(self) -> int | None:
        fixed = self.dim.HasField("dim_value") and self.dim.dim_value >= 0
        return self.dim.dim_value if fixed else None


def refresh_declarations(scopes: Sequence[Scope], edits: Iterable[Edit]) -> int:
    """Call this before the edits go in. Return how many declarations changed."""
    main = next(scope for scope in scopes if not scope.path)
    declared = [
        (info, scope.tensors[info.name])
        for scope in scopes
        for info in walk.declarations(scope.body)
        if scope.called and info.name in scope.tensors
    ]
    inputs = set(map(id, main.body.input))
    reranked = {id(info) for info, tensor in declared if _correct_rank(info, tensor)}
    claims = [claim for info, tensor in declared for claim in _declared_sizes(info, tensor)]
    wrong = [c for c in claims if isinstance(c.size, int) and c.number not in (None, c.size)]
    # The names of the model's outputs are its interface, and mislead only a node that reads them.
    ends = set(walk.output_names(main.body)).difference(*map(walk.reads, main.body.node))
    unproven = [
        claim
        for claim in _unproven(claims)
        if id(claim.info) not in inputs and not (claim.dim.dim_param and claim.info.name in ends)
    ]
    contradicted = bool(wrong or reranked)
    stale = wrong + (_misleading(unproven, scopes, edits, contradicted) if unproven else [])
    for claim in stale:
        claim.dim.ClearField("value")
    return len(reranked | {id(claim.info) for claim in stale})


def _misleading(
    unproven: list[DeclaredSize], scopes: Sequence[Scope], edits: Iterable[Edit], contradicted: bool
) -> list[DeclaredSize]:
    """Tensors are told apart by name alone. Where two scopes share a name, both count."""
    scopes, new = [s for s in scopes if s.called], [e for e in edits if e.nodes]
    inputs = [e.scope.tensors.get(name) for e in new for node in e.nodes for name in node.input]
    read = [tensor for tensor in inputs if tensor and not _is_static(tensor)]
    written = [name for e in new for name in e.scope.body.node[e.index].output]
    sources, readers, custom = _links(scopes)
    dynamic = {name for s in scopes for name, t in s.tensors.maps[0].items() if _may_vary(t)}
    upstream = walk.reachable(
        dynamic.intersection(tensor.name for tensor in read),
        lambda name: dynamic.intersection(chain(*sources[name])),
    )
    nearby = upstream | walk.reachable(written, lambda name: chain(*readers[name]))
    symbols = {name for tensor in read for size in tensor.shape or () for name in _symbols(size)}
    direct = [
        claim
        for claim in unproven
        if claim.info.name in (nearby if symbols & _symbols(claim.size) else upstream)
        if not (_DERIVED.fullmatch(claim.dim.dim_param) and "?" in str(claim.size))
    ]
    main = next(scope for scope in scopes if not scope.path)
    static = all(_is_static(main.tensors[name]) for name in walk.names(main.body.input))
    if static and upstream & custom.difference(written) and not contradicted:
        # A custom node hides sizes that are static, and nothing says that the file is stale.
        return [claim for claim in direct if claim.info.name in upstream]
    return [c for c in unproven if c.info.name in nearby] if direct or contradicted else []


def _links(scopes: Sequence[Scope]) -> tuple[_Links, _Links, set[str]]:
    """Each tensor's sources and readers, across subgraphs and calls, and custom nodes' outputs."""
    functions = {key_of(s.body): s.body for s in scopes if isinstance(s.body, FunctionProto)}
    sources, readers, custom = defaultdict(list), defaultdict(list), set()
    for node in (node for scope in scopes for node in scope.body.node):
        inner: list[walk.Body] = [graph for _, graph in walk.subgraphs(node)]
        if key_of(node) in functions:
            inner.append(functions[key_of(node)])
        elif domain_of(node.domain):
            custom.update(node.output)
        ins = [*filter(None, node.input), *(n for b in inner for n in walk.output_names(b))]
        outs = [*filter(None, node.output), *(n for b in inner for n in walk.names(b.input))]
        for name in outs:
            sources[name].append(ins)
        for name in ins:
            readers[name].append(outs)
    return sources, readers, custom


def _symbols(size: Dim) -> set[str]:
    return set(size.names) if isinstance(size, Symbolic) else set()


def _is_static(tensor: Tensor) -> bool:
    return tensor.shape is not None and all(isinstance(size, int) for size in tensor.shape)


def _may_vary(tensor: Tensor) -> bool:
    """Whether its shape is dynamic, or it may hold the sizes of another tensor."""
    return not _is_static(tensor) or (is_small(tensor.shape) and tensor.constant is None)


def _unproven(claims: Sequence[DeclaredSize]) -> Iterator[DeclaredSize]:
    """The numbers given to dynamic sizes, and the names given to sizes that may differ."""
    meanings = defaultdict(set)
    for claim in claims:
        meanings[claim.dim.dim_param].add(nominal(claim.size))
    for claim in claims:
        name, size = claim.dim.dim_param, nominal(claim.size)
        disputed = name and len(meanings[name]) > 1 and size != Symbolic((repr(name),))
        if isinstance(claim.size, Symbolic) and (disputed or claim.number is not None):
            yield claim


def _declared_sizes(info: ValueInfoProto, tensor: Tensor) -> list[DeclaredSize]:
    if info.type.HasField("sequence_type"):
        dims = info.type.sequence_type.elem_type.tensor_type.shape.dim
        return [DeclaredSize(info, dim, unknown_size()) for dim in dims]
    pairs = zip(info.type.tensor_type.shape.dim, tensor.shape or ())
    return [DeclaredSize(info, dim, size) for dim, size in pairs]


def _correct_rank(info: ValueInfoProto, tensor: Tensor) -> bool:
    kind = info.type.tensor_type
    if tensor.shape is None or not kind.HasField("shape") or len(kind.shape.dim) == tensor.rank:
        return False
    del kind.shape.dim[:]
    for _ in tensor.shape:
        kind.shape.dim.add()
    return True
