"""The table of patterns, and the search that both planning and verification use."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress

from gsrewrite.model import walk
from gsrewrite.model.scopes import Scope
from gsrewrite.operators.record import Description
from gsrewrite.patterns import attention
from gsrewrite.patterns.matcher import Match, Matcher, Mismatch

PATTERNS = (attention,)  # each has ROOTS and match(matcher, root)

# What may go with a match, once nothing reads it.
_PLAIN = {"Add", "Cast", "Concat", "Constant", "Gather", "Mul", "Reshape", "Shape", "Slice"}
_PLAIN |= {"Split", "Squeeze", "Transpose", "Unsqueeze"}


def find_matches(
    scope: Scope, samplers: Mapping[int, Description], wanted: Callable[[Match], bool]
) -> list[Match]:
    """Put each sampler into one match, the trivial one if no pattern that is wanted holds it."""
    found = []
    for index in scope.order:
        for pattern in PATTERNS:
            if scope.body.node[index].op_type in pattern.ROOTS:
                with suppress(Mismatch):
                    found.append(pattern.match(Matcher(scope, samplers), index))
    found = list(filter(wanted, found))
    # Matches may share inner nodes, so they stand or fall together.
    while (dead := dead_nodes(scope, found)) and not all(m.inner <= dead for m in found):
        found = [match for match in found if match.inner <= dead]
    taken = {index for match in found for index in match.samplers}
    return [Match(s, i, (i,)) for i, s in samplers.items() if i not in taken] + found


def dead_nodes(scope: Scope, matches: list[Match]) -> set[int]:
    """The nodes that only these matches read, their roots included."""
    nodes = scope.body.node
    readers = Counter(name for node in nodes for name in walk.reads(node))
    readers.update(walk.output_names(scope.body))
    readers.update(name for match in matches for name in match.inputs)
    roots, inner = (
        {m.root for m in matches if m.inner},
        {index for m in matches for index in m.inner},
    )
    dead, released = set(), set[str]()
    for index in reversed(scope.order):
        node = nodes[index]
        plain = index in inner or (node.op_type in _PLAIN and not node.domain)
        freed = released.intersection(node.output) and not any(readers[n] for n in node.output)
        if index in roots or (plain and freed):
            dead.add(index)
            readers.subtract(node.input)
            released.update(node.input)
    return dead
