"""Print tables. A figure that is missing is NaN, and shows as a dash."""

import math
import statistics


def mean(ratios):
    known = [each for each in ratios if not math.isnan(each)]
    return statistics.geometric_mean(known) if known else math.nan


def cell(value):
    """A tuple is a figure before and after."""
    if isinstance(value, tuple):
        return " → ".join(map(cell, value))
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.0f}" if value >= 100 else f"{value:.2f}"
    return str(value)


def print_table(header, rows):
    """A short row is filled with empty cells."""
    lines = [[*map(cell, row), *[""] * (len(header) - len(row))] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)
