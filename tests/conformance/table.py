"""Keep the tables of docs/conformance.md. A run replaces only the rows of the runtimes it tried."""

import re
from pathlib import Path

from tests.conformance.runtimes import ROWS, RUNTIMES
from tests.conformance.suite import FAMILIES, MORE_FAMILIES, SIZES
from tests.support import MODES, PADDINGS

PAGE = Path(__file__).parents[2] / "docs" / "conformance.md"
TABLES = {
    "gridsample": [f"{rank}-D {mode}" for rank in SIZES for mode in MODES],
    "others": ["Shapes", "Dynamic", *FAMILIES],
    "more": list(MORE_FAMILIES),
}
MARKS = {  # worst first
    "wrong": "**W**",
    "crashed": "**X**",
    "refused": "**refused**",
    "rejected": "R",
    "stays": "S",
    "on CPU": "CPU",
    "ties": "T",
    "on CPU, allowed": "(CPU)",
    "builds": "B",
    "placed": "P",
    "right": "✓",
}


def update(page, name, description, outcomes):
    """Return the page with one runtime's rows written afresh."""
    rows = {"versions": [description, f"`{RUNTIMES[name].target}`"]}
    for table, columns in TABLES.items():
        rows[table] = [cell([o for o in outcomes if o.check.column == c]) for c in columns]
    for table, cells in rows.items():
        page = _set_row(page, table, name, cells)
    return page


def cell(outcomes):
    before = _marks([outcome for outcome in outcomes if outcome.target is None])
    rewritten = [outcome for outcome in outcomes if outcome.target is not None]
    # Beside a target of the runtime's own, `generic` shows only if it fails.
    own = [outcome for outcome in rewritten if outcome.target != "generic"]
    failed = [o for o in rewritten if own and o.target == "generic" and not o.result.passed]
    marks = " → ".join(filter(None, (before, _marks(own or rewritten)))) or "n/a"
    return f"{marks}; generic {_marks(failed)}" if failed else marks


def _marks(outcomes):
    """The worst mark for each padding, or one for all if they agree."""
    marks = []
    for padding in (*PADDINGS, ""):
        verdicts = {o.result.verdict for o in outcomes if o.check.padding == padding}
        marks += [mark for verdict, mark in MARKS.items() if verdict in verdicts][:1]
    return marks[0] if len(set(marks)) == 1 else "/".join(marks)


def _set_row(page, table, name, cells):
    found = re.search(rf"<!-- {table} -->\n(.*?)<!-- end -->", page, re.DOTALL)
    rows = {line.split("`")[1]: line for line in found[1].strip().splitlines()[2:]}
    rows[name] = _line([f"`{name}`", *cells])
    headings = ["Runtime", *TABLES.get(table, ["Version", "Its target"])]
    lines = [_line(headings), "|" + "---|" * len(headings)]
    lines += [rows[runtime] for runtime in ROWS if runtime in rows]
    return page[: found.start(1)] + "\n" + "\n".join(lines) + "\n\n" + page[found.end(1) :]


def _line(cells):
    return f"| {' | '.join(cells)} |"
