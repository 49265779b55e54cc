"""Reflect a grid into [-1, 1]. No step rounds, so float16 loses nothing either."""

from gsrewrite.emit.value import Value

MIRRORS = (2047, 729, 243, 81, 27, 9, 3, 1)  # each odd, and a third of the range that it folds


def folded(grid: Value) -> Value:
    """A device without Floor does it by Clip alone, and gives an edge beyond ±6141."""
    if "Floor" not in grid.builder.profile.on_cpu:
        return _mirrored(grid - (grid * 0.25 + 0.5).floor() * 4, 1)
    grid = grid.clip(-3 * MIRRORS[0], 3 * MIRRORS[0])
    for edge in MIRRORS:
        grid = _mirrored(grid, edge)
    return grid


def _mirrored(grid: Value, edge: int) -> Value:
    inside = grid.clip(-edge, edge)
    return inside - (grid - inside)
