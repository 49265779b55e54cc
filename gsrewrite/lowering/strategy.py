"""The choice of form, margin and tiles, from the target and the shapes."""

import math
from dataclasses import dataclass

from gsrewrite.builder import Size
from gsrewrite.targets import Form, Target

MOST_TILES = 32
MOST_READS = 256  # tiles × taps, which bounds the number of nodes


@dataclass(frozen=True)
class Workload:
    """An image (batch, channels, *sizes), read at `points` places per image."""

    batch: Size
    channels: Size
    sizes: tuple[Size, ...]
    points: Size


@dataclass(frozen=True)
class Plan:
    form: Form
    margin: bool  # surround X with zeros, in place of masking
    tiles: tuple[Size, ...]  # the points in each

    def __str__(self) -> str:
        form = {"flat": "flat Gather", "planes": "GatherElements", "rows": "row Gather"}[self.form]
        return form + ", zero margin" * self.margin + describe(self.tiles)


def choose(target: Target, work: Workload, taps: int, zeros: bool) -> Plan:
    channels, pixels, points = _known(work.channels), _known(*work.sizes), _known(work.points)
    # A copy of X pays only if it is small beside what is read from it.
    reads_per_pixel = taps * points / pixels if points and pixels else None
    many_channels = target.rows_from is not None and channels >= target.rows_from
    rows = many_channels and (reads_per_pixel is None or reads_per_pixel >= 1 / 3)
    margin = target.margin and zeros and (reads_per_pixel or 0) >= 1 and 1 not in work.sizes
    per_point = (_known(work.batch) or 1) * (channels or 1)
    tiles = tile(target, work.points, per_point, MOST_READS // taps)
    return Plan("rows" if rows else target.form, margin, tiles)


def tile(target: Target, points: Size, per_point: int, most: int = MOST_TILES) -> tuple[Size, ...]:
    """Cut the points into nearly equal runs whose intermediates stay in a CPU's cache."""
    if target.tile is None or not isinstance(points, int):
        return (points,)
    count = min(points * per_point // target.tile, most, MOST_TILES, points // 64)
    if count < 4:  # cutting and joining costs more than it saves
        return (points,)
    return tuple(points * (i + 1) // count - points * i // count for i in range(count))


def describe(tiles: tuple[Size, ...]) -> str:
    return f", {len(tiles)} tiles" if len(tiles) > 1 else ""


def _known(*sizes: Size) -> int:
    """The product of the sizes, or 0 if any is dynamic."""
    return math.prod(size if isinstance(size, int) else 0 for size in sizes)
