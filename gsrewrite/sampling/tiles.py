"""Cutting a long run of points, so that the work on each part stays in a CPU's cache."""

import math

from gsrewrite.emit.builder import Size
from gsrewrite.emit.profile import Tuning


def tile(tuning: Tuning, images: Size, points: Size, per_point: int, most: int) -> tuple[Size, ...]:
    """Cut a run of images × points into nearly equal parts whose work stays in a CPU's cache."""
    if known(images):  # otherwise, cut as for one image
        images, points = 1, images * points
    count = min(known(points) * per_point // tuning.tile, known(points), most) if tuning.tile else 0
    if count < 3:  # cutting and joining costs more than it saves
        return (images * points,)
    total = known(points)
    return tuple(images * (total * (i + 1) // count - total * i // count) for i in range(count))


def describe(tiles: tuple[Size, ...]) -> str:
    return f", {len(tiles)} tiles" if len(tiles) > 1 else ""


def known(*sizes: Size) -> int:
    """The product of the sizes, or 0 if any is dynamic."""
    return math.prod(size if isinstance(size, int) else 0 for size in sizes)
