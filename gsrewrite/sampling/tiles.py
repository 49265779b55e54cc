"""Cut the work into parts that stay in a CPU's cache, or that bound its memory."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.value import Size, Value, known

MODEL_BUDGET = 1000  # nodes that all the tiles of a model may add, since each costs time to load
FEWEST = 4  # tiles that a sampler gets, if it needs them, whatever the budget says


@dataclass(frozen=True)
class Tiles:
    """Each group of images is cut into the same runs of points."""

    images: Sequence[Size]
    points: Sequence[Size]

    def __str__(self) -> str:
        count = len(self.images) * len(self.points)
        return f", {count} tiles" if count > 1 else ""

    def map(
        self,
        work: Callable[..., Value],
        tensors: Sequence[Value],
        axis: int,
        result_axis: int,
        per_image: Sequence[Value] = (),
    ) -> Value:
        """Join work(images, points, *parts of per_image, *parts of tensors) of each tile.

        Images lie along `axis` and points along the next, and in a result from `result_axis` on.
        """
        b, groups = tensors[0].builder, []
        by_group = (tensor.split(axis, self.images) for tensor in (*per_image, *tensors))
        for images, *parts in zip(self.images, *by_group):
            whole = parts[: len(per_image)]
            runs = zip(self.points, *(x.split(axis + 1, self.points) for x in parts[len(whole) :]))
            results = [work(images, points, *whole, *run) for points, *run in runs]
            groups.append(b.concat(results, result_axis + 1))
        return b.concat(groups, result_axis)


def cut(b: Builder, images: Size, points: Size, per_point: int, nodes: int, unit: int = 1) -> Tiles:
    """Tiles of `nodes` nodes each, in whole units of points. A dynamic batch counts as 1."""
    tuning, rows = b.profile.tuning, known(images)
    wanted = -(-(rows or 1) * known(points) * per_point // tuning.tile)
    count = min(wanted, tuning.most_tiles, max(FEWEST, int(MODEL_BUDGET * b.share / nodes)))
    if count < 2:
        return Tiles([images], [points])
    groups = min(count, rows or 1)
    runs = [unit * run for run in _parts(known(points) // unit, count // groups)]
    return Tiles(_parts(rows, groups) if rows else [images], runs)


def _parts(total: int, count: int) -> list[int]:
    bounds = sorted({total * part // count for part in range(count + 1)})
    return [stop - start for start, stop in itertools.pairwise(bounds)]
