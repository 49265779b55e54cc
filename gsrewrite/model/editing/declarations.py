"""Withdraw the declared sizes that could mislead a runtime about new nodes, and no others.

A runtime believes a declared number, and takes sizes of one name as equal. Either goes stale when
an input is edited, and would then be baked into the new nodes. So these go:

    anywhere           a size that is simply wrong, since it would now fail onnx's check
    before new nodes   what is not proven, back to the last tensors of fixed size
    after them         what is not proven of the sizes that they read; in a stale file, of any
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from onnx import TensorShapeProto, ValueInfoProto

from gsrewrite.model import walk
from gsrewrite.model.editing.reach import Reach, reach_of
from gsrewrite.model.editing.splice import Edit
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Dim, Symbolic, Tensor, nominal, unknown_size

# Names that onnx or an exporter's algebra derived. They hold unless the inputs were edited since.
_DERIVED = re.compile(r"unk__\d+|.+[-+*/].+")


@dataclass(frozen=True)
class Claim:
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
    claims = [claim for info, tensor in declared for claim in _claims(info, tensor)]
    wrong = [c for c in claims if isinstance(c.size, int) and c.number not in (None, c.size)]
    # The names of the model's outputs are its interface, and mislead only a node that reads them.
    ends = set(walk.output_names(main.body)).difference(*map(walk.reads, main.body.node))
    doubted = [
        claim
        for claim in _unproven(claims)
        if id(claim.info) not in inputs and not (claim.dim.dim_param and claim.info.name in ends)
    ]
    contradicted = bool(wrong or reranked)
    stale = wrong + (_misleading(doubted, reach_of(scopes, edits), contradicted) if doubted else [])
    for claim in stale:
        claim.dim.ClearField("value")
    return len(reranked | {id(claim.info) for claim in stale})


def _misleading(doubted: list[Claim], reach: Reach, contradicted: bool) -> list[Claim]:
    near = [c for c in doubted if c.info.name in reach.before or c.info.name in reach.after]
    direct = [
        claim
        for claim in near
        if claim.info.name in reach.before or reach.reads(claim.size)
        if not (_DERIVED.fullmatch(claim.dim.dim_param) and "?" in str(claim.size))
    ]
    if reach.opaque and not contradicted:  # nothing says that the file is stale
        return [claim for claim in direct if claim.info.name in reach.before]
    return near if direct or contradicted else []


def _unproven(claims: Sequence[Claim]) -> Iterator[Claim]:
    """The numbers given to dynamic sizes, and the names given to sizes that may differ."""
    meanings = defaultdict(set)
    for claim in claims:
        meanings[claim.dim.dim_param].add(nominal(claim.size))
    for claim in claims:
        name, size = claim.dim.dim_param, nominal(claim.size)
        disputed = name and len(meanings[name]) > 1 and size != Symbolic((repr(name),))
        if isinstance(claim.size, Symbolic) and (disputed or claim.number is not None):
            yield claim


def _claims(info: ValueInfoProto, tensor: Tensor) -> list[Claim]:
    if info.type.HasField("sequence_type"):
        dims = info.type.sequence_type.elem_type.tensor_type.shape.dim
        return [Claim(info, dim, unknown_size()) for dim in dims]
    pairs = zip(info.type.tensor_type.shape.dim, tensor.shape or ())
    return [Claim(info, dim, size) for dim, size in pairs]


def _correct_rank(info: ValueInfoProto, tensor: Tensor) -> bool:
    kind = info.type.tensor_type
    if tensor.shape is None or not kind.HasField("shape") or len(kind.shape.dim) == tensor.rank:
        return False
    del kind.shape.dim[:]
    for _ in tensor.shape:
        kind.shape.dim.add()
    return True
