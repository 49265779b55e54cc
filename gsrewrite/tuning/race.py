"""Time models that compute the same, and choose one."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from gsrewrite.errors import Refusal
from gsrewrite.files.read import Source
from gsrewrite.report import Trial
from gsrewrite.runtimes.adapter import Session, TimedOut
from gsrewrite.runtimes.runner import Runner, Values, laps, outputs_of

# A slower candidate ties with the fastest if it lies within their noise, held to this range.
_LEAST_NOISE, _MOST_NOISE = 0.03, 0.07


@dataclass(frozen=True)
class Candidate:
    method: str
    nodes: int
    source: Source
    objection: str = ""  # why it is timed only for comparison


def race(
    runner: Runner,
    candidates: Sequence[Candidate],
    feeds: Values,
    seconds: float,
    fault: Callable[[Values], str] = lambda outputs: "",
) -> list[Trial]:
    """Give each candidate about so many seconds, unless `fault` finds one in its outputs."""
    trials = [Trial(method=x.method, nodes=x.nodes, reason=x.objection) for x in candidates]
    sessions: dict[int, Session] = {}
    with ExitStack() as stack:
        for index, candidate in enumerate(candidates):
            try:
                session = stack.enter_context(runner.load(candidate.source, [feeds]))
                if found := fault(outputs_of(session, candidate.source, feeds)):
                    raise Refusal(f"it is wrong: {found}")
                sessions[index] = session
            except (Refusal, TimedOut) as error:
                trials[index] = replace(trials[index], reason=str(error))
        measured = laps(list(sessions.values()), feeds, seconds * len(sessions)) if sessions else []

    times = dict(zip(sessions, measured))
    eligible = [index for index in sessions if not trials[index].reason]
    # Speed does not make up for leaving the device.
    fewest = min((len(sessions[index].on_cpu) for index in eligible), default=0)
    for index in eligible:
        if len(left := sessions[index].on_cpu) > fewest:
            trials[index] = replace(trials[index], reason=f"it leaves {', '.join(left)} on the CPU")
    eligible = [index for index in eligible if not trials[index].reason]
    for index, own in times.items():
        trials[index] = replace(trials[index], milliseconds=statistics.median(own))
    if eligible:
        best = eligible[choose([times[i] for i in eligible], [trials[i].nodes for i in eligible])]
        trials[best] = replace(trials[best], chosen=True)
    return trials


def choose(times: Sequence[Sequence[float]], nodes: Sequence[int]) -> int:
    """The index of the candidate with the fewest nodes, among those that tie with the fastest."""
    medians = list(map(statistics.median, times))
    fastest = min(medians)
    lower, _, upper = statistics.quantiles(times[medians.index(fastest)])
    noise = min(max(upper - lower, _LEAST_NOISE * fastest), _MOST_NOISE * fastest)
    tied = [index for index, median in enumerate(medians) if median <= fastest + noise]
    return min(tied, key=lambda index: nodes[index])


def winner(trials: Sequence[Trial]) -> int | None:
    return next((index for index, trial in enumerate(trials) if trial.chosen), None)
