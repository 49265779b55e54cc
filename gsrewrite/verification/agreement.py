"""Whether two runs agree: at once, or else past their near-ties and random nodes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gsrewrite.errors import Refusal
from gsrewrite.report import some
from gsrewrite.verification import jumps, lockstep
from gsrewrite.verification.compare import Difference, compare, differing, worst
from gsrewrite.verification.jumps import Jump
from gsrewrite.verification.lockstep import Pair
from gsrewrite.verification.request import Values
from gsrewrite.verification.tolerance import Tolerance
from gsrewrite.verification.trial import Run


@dataclass(frozen=True)
class Agreement:
    found: dict[str, Difference]  # the worst of each output
    against: str  # where the original ran
    notes: list[str]
    at_odds: Pair | None  # with the first inputs on which the outputs differ

    @property
    def holds(self) -> bool:
        return self.at_odds is None


def between(actual: Run, expected: Run, samples: Sequence[Values], bounds: Tolerance) -> Agreement:
    each_set, notes, at_odds = [], list[str](), None
    for feeds, new, old in zip(samples, actual.results, expected.results):
        found = {name: compare(new[name], value, bounds.output) for name, value in old.items()}
        if differing(found) and at_odds is None:
            sides = expected.model.flat, expected.engine, actual.model.flat, actual.engine
            pair = Pair(*sides, feeds, bounds)
            with suppress(Refusal):  # the difference then stands
                notes += _look_past_jumps(pair, found)
            at_odds = pair if differing(found) else None
        each_set.append(found)
    worst_of = {name: worst(found[name] for found in each_set) for name in each_set[0]}
    return Agreement(worst_of, expected.session.where, notes, at_odds)


def _look_past_jumps(pair: Pair, found: dict[str, Difference]) -> Iterator[str]:
    """Correct the differences that near-ties and random nodes account for, and say so."""
    scope, shared = pair.original.main, pair.rewritten.main.producers
    names = [name for name in differing(found) if name in scope.producers and name in shared]
    if not jumps.find(pair.original, pair.rewritten, pair.feeds, names):
        return
    walk, excused = lockstep.follow(pair, names, pair.tolerance.output), dict[Jump, list[str]]()
    for name in names:
        before = scope.ancestors([name])
        causes, doubts = (
            [jump for jump in kind if scope.producers[jump.outputs[0]] in before]
            for kind in (walk.explained, walk.unexplained)
        )
        if causes and not doubts:
            found[name] = walk.found[name]
            for jump in causes:
                excused.setdefault(jump, []).append(name)
    for random in (False, True):
        if nodes := [jump for jump in walk.explained if jump in excused and jump.random == random]:
            outputs = list(dict.fromkeys(name for jump in nodes for name in excused[jump]))
            yield _not_compared(nodes, outputs, random)


def _not_compared(nodes: Sequence[Jump], outputs: Sequence[str], random: bool) -> str:
    where = ", ".join(map(str, nodes[:3])) + f" and {len(nodes) - 3} more" * (len(nodes) > 3)
    what = "the random numbers of" if random else "which way a near-tie falls at"
    return (
        f"not compared: {what} {where}. The inputs there agree within rounding, and the original "
        f"was given the rewritten model's result to compare {some(outputs)}"
    )
