"""A rewritten model must take and give what the original does, by its declarations."""

from collections.abc import Iterator

from onnx import ValueInfoProto

from gsrewrite.model.tensors import ANONYMOUS, Symbolic, Tensor
from gsrewrite.verification import inputs
from gsrewrite.verification.models import Model


def other_names_or_types(original: Model, rewritten: Model) -> Iterator[str]:
    """After one of these, the models cannot be run side by side."""
    graphs = original.graph, rewritten.graph
    for title, (old, new) in {
        "inputs": [inputs.required(graph).values() for graph in graphs],
        "outputs": [graph.output for graph in graphs],
    }.items():
        was, now = (sorted(f"'{i.name}' {inputs.kind_of(i)}" for i in each) for each in (old, new))
        if was != now:
            yield f"the {title} are {', '.join(now) or 'none'}, but were {', '.join(was) or 'none'}"


def narrower_shapes(original: Model, rewritten: Model) -> Iterator[str]:
    taken = {info.name: info for info in rewritten.graph.input}
    for old in inputs.required(original.graph).values():
        new, declared = taken[old.name], inputs.sizes(old)
        if not (inputs.sizes(new) is None if declared is None else inputs.fits(new, declared)):
            yield _narrowed("input", old, new)
    given = {info.name: info for info in rewritten.graph.output}
    names = {size for info in original.graph.input for size in inputs.sizes(info) or ()}
    for old in original.graph.output:
        inferred = original.main.tensors.get(old.name) or Tensor(old.name)
        was, now = inputs.sizes(old) or [], inputs.sizes(given[old.name]) or []
        for axis, size in enumerate(now):
            before = was[axis] if len(was) == len(now) else "?"
            real = inferred.dims[axis] if inferred.rank == len(now) else None
            # A declared size may be stale, so what follows from the inputs goes first.
            named = isinstance(before, str) and before in names - ANONYMOUS
            follows = isinstance(real, Symbolic) and not any(n[0] == "?" for n in real.names)
            dynamic = follows or (named and not isinstance(real, int))
            if dynamic and isinstance(size, int) and size != before:
                yield _narrowed("output", old, given[old.name])
                break


def _narrowed(kind: str, old: ValueInfoProto, new: ValueInfoProto) -> str:
    pairs = zip(inputs.sizes(old) or (), inputs.sizes(new) or ())
    frozen = any(isinstance(was, str) and isinstance(now, int) for was, now in pairs)
    fault = f"the {kind} is {inputs.describe(new)}, but was {inputs.describe(old)}"
    return "a dynamic axis was frozen: " * frozen + fault
