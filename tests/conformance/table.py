"""Keep the tables of docs/conformance.md. A run replaces only the rows of the runtimes it tried."""

import itertools
import re
from pathlib import Path

from tests.conformance.runtimes import ROWS, RUNTIMES
from tests.conformance.suite import CUSTOM_NODES, PATTERNS, SIZES
from tests.support import MODES, PADDINGS

PAGE = Path(__file__).parents[2] / "docs" / "conformance.md"

WORDS = {  # for each verdict, the worst first
    "wrong": "**wrong**",
    "crashed": "crashes or times out",
    "refused": "refused",
    "rejected": "rejected",
    "refused, allowed": "refused",
    "on CPU": "on the CPU",
    "ties": "other pixel at ties",
    "on CPU, allowed": "partly on the CPU",
}
SUCCESSES = {"builds": "builds", "placed": "placed on the GPU", "right": "right"}


def _groups():
    """A name for each set of rows that often share a verdict, the largest sets first."""
    axes = [[f"{rank}-D" for rank in SIZES], MODES, PADDINGS]
    groups = {"patterns": set(PATTERNS), "custom nodes": set(CUSTOM_NODES)}
    for words in itertools.product(*([None, *axis] for axis in axes)):
        members = itertools.product(*([word] if word else axis for word, axis in zip(words, axes)))
        groups[" ".join(filter(None, words)) or "GridSample"] = set(map(" ".join, members))
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))


def update(page, name, description, outcomes):
    """Return the page with one runtime's rows written afresh."""
    target = RUNTIMES[name].target
    before, after, generic = (
        [outcome for outcome in outcomes if outcome.target == each]
        for each in (None, target, "generic")
    )
    # `generic` promises no placement.
    generic = summary([o for o in generic if o.result.verdict != "on CPU, allowed"])
    headings = ["Runtime", "Target", "Result", "With `generic`"]
    cells = [f"`{target}`", summary(after), generic if target != "generic" else "the same"]
    page = set_row(page, "after", headings, ROWS, name, cells)
    headings = ["Runtime", "Version", "Result"]
    return set_row(page, "before", headings, ROWS, name, [description, summary(before)])


def summary(outcomes):
    """What fails in each way, and then what holds for the rest."""
    if not outcomes:
        return "not tried"
    phrases, named = [], set()
    for verdict, words in WORDS.items():
        rows = {o.check.row for o in outcomes if o.result.verdict == verdict} - named
        named |= rows
        if rows:
            phrases.append(f"{words}: {', '.join(_names(rows))}")
    rest = {outcome.result.verdict for outcome in outcomes if outcome.check.row not in named}
    if rest:
        success = next((w for v, w in SUCCESSES.items() if v in rest), "right to float16's error")
        phrases.append(f"otherwise {success}" if phrases else success)
    return "; ".join(phrases)


def _names(rows):
    left = set(rows)
    for name, members in _groups().items():
        if members <= rows and members & left:
            left -= members
            yield name
    yield from sorted(left)


def set_row(page, table, headings, order, name, cells):
    found = re.search(rf"<!-- {table} -->\n(.*?)<!-- end -->", page, re.DOTALL)
    rows = {line.split("`")[1]: line for line in found[1].strip().splitlines()[2:]}
    rows[name] = _line([f"`{name}`", *cells])
    lines = [_line(headings), "|" + "---|" * len(headings)]
    lines += [rows[each] for each in order if each in rows]
    return page[: found.start(1)] + "\n" + "\n".join(lines) + "\n\n" + page[found.end(1) :]


def _line(cells):
    return f"| {' | '.join(cells)} |"
