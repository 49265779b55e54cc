"""The choice of form, margin and tiles, from the target and the shapes."""

import math
from dataclasses import dataclass

from gsrewrite.emit.builder import Size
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
    merged: bool  # the points of all images are one run, since a CPU pays for each short one
    repeats_weights: bool  # a MatMul with ones stands in for broadcasting over short rows
    tiles: tuple[Size, ...]  # the points in each

    def __str__(self) -> str:
        form = {"flat": "flat Gather", "planes": "GatherElements", "rows": "row Gather"}[self.form]
        return form + ", zero margin" * self.margin + describe(self.tiles)


def choose(target: Target, work: Workload, taps: int, zeros: bool) -> Plan:
    channels, pixels, points = known(work.channels), known(*work.sizes), known(work.points)
    # A copy of X pays only if it is small beside what is read from it.
    reads_per_pixel = taps * points / pixels if points and pixels else None
    many_channels = target.rows_from is not None and channels >= target.rows_from
    rows = many_channels and (reads_per_pixel is None or reads_per_pixel >= 1 / 3)
    margin = target.margin and zeros and (reads_per_pixel or 0) >= 1 and 1 not in work.sizes
    short_runs = channels == 1 and points < 1024
    merged = bool(target.tile and points and work.batch != 1 and (rows or short_runs))
    repeats_weights = rows and channels <= target.repeats_up_to

    images, across = (work.batch, 1) if merged else (1, known(work.batch) or 1)
    most = min(MOST_TILES, MOST_READS // taps)
    tiles = tile(target, images, work.points, across * (channels + 1), most)
    return Plan("rows" if rows else target.form, margin, merged, repeats_weights, tiles)


def tile(target: Target, images: Size, points: Size, per_point: int, most: int) -> tuple[Size, ...]:
    """Cut a run of images × points into nearly equal parts whose work stays in a CPU's cache."""
    if known(images):  # otherwise, cut as for one image
        images, points = 1, images * points
    count = min(known(points) * per_point // target.tile, known(points), most) if target.tile else 0
    if count < 3:  # cutting and joining costs more than it saves
        return (images * points,)
    return tuple(images * (points * (i + 1) // count - points * i // count) for i in range(count))


def describe(tiles: tuple[Size, ...]) -> str:
    return f", {len(tiles)} tiles" if len(tiles) > 1 else ""


def known(*sizes: Size) -> int:
    """The product of the sizes, or 0 if any is dynamic."""
    return math.prod(size if isinstance(size, int) else 0 for size in sizes)
