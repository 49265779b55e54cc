"""The tensors whose sizes lead to new nodes, and those that follow from them.

Tensors are told apart by name alone. Where two scopes share a name, both count.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnx import FunctionProto

from gsrewrite.model import walk
from gsrewrite.model.editing.splice import Edit
from gsrewrite.model.functions import key_of
from gsrewrite.model.inference.folding import is_small
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Dim, Symbolic, Tensor


@dataclass(frozen=True)
class Reach:
    before: set[str]
    after: set[str]
    names: set[str]  # in the dynamic sizes of what the new nodes read
    opaque: bool  # the model's inputs are of fixed size, but a custom node hides what follows

    def reads(self, size: Dim) -> bool:
        return isinstance(size, Symbolic) and not self.names.isdisjoint(size.names)


def reach_of(scopes: Sequence[Scope], edits: Iterable[Edit]) -> Reach:
    scopes, new = [s for s in scopes if s.called], [e for e in edits if e.nodes]
    found = [e.scope.tensors.get(name) for e in new for node in e.nodes for name in node.input]
    read = [tensor for tensor in found if tensor and not _fixed(tensor)]
    written = [name for e in new for name in e.scope.body.node[e.index].output]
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

    unsettled = {name for s in scopes for name, t in s.tensors.maps[0].items() if _unsettled(t)}
    before = _closure((tensor.name for tensor in read), sources, unsettled)
    main = next(scope for scope in scopes if not scope.path)
    static = all(_fixed(main.tensors[name]) for name in walk.names(main.body.input))
    sizes = [size for tensor in read for size in tensor.shape or () if isinstance(size, Symbolic)]
    return Reach(
        before,
        _closure(written, readers),
        {name for size in sizes for name in size.names},
        static and not before.isdisjoint(custom.difference(written)),
    )


def _fixed(tensor: Tensor) -> bool:
    return tensor.shape is not None and all(isinstance(size, int) for size in tensor.shape)


def _unsettled(tensor: Tensor) -> bool:
    """Whether its shape is open, or it may hold the sizes of another tensor."""
    return not _fixed(tensor) or (is_small(tensor.shape) and tensor.constant is None)


def _closure(
    start: Iterable[str],
    links: Mapping[str, list[list[str]]],
    within: Container[str] | None = None,
) -> set[str]:
    found, pending = set(), list(start)
    while pending:
        name = pending.pop()
        if name not in found and (within is None or name in within):
            found.add(name)
            pending.extend(other for group in links.get(name, ()) for other in group)
    return found
