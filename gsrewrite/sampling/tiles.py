"""Cut the work into parts that stay in a CPU's cache, or that bound its memory."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gsrewrite.emit.value import Size, Value, known, quotient
from gsrewrite.sampling import Sampling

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
        result_axes: tuple[int, int],
        per_image: Sequence[Value] = (),
    ) -> Value:
        """Join work(images, points, *parts of per_image, *parts of tensors) of each tile.

        Images lie along `axis` and points along the next, and in a result along `result_axes`.
        """
        b, groups = tensors[0].builder, []
        by_group = (tensor.split(axis, self.images) for tensor in (*per_image, *tensors))
        for images, *parts in zip(self.images, *by_group):
            whole = parts[: len(per_image)]
            runs = zip(self.points, *(x.split(axis + 1, self.points) for x in parts[len(whole) :]))
            results = [work(images, points, *whole, *run) for points, *run in runs]
            groups.append(b.concat(results, result_axes[1]))
        return b.concat(groups, result_axes[0])


def cut(s: Sampling, per_point: int, nodes: int) -> Tiles:
    """Tiles of `nodes` nodes each. A dynamic batch counts as 1."""
    b, images, points = s.builder, s.coordinates["nh"], s.coordinates["p"]
    tuning, unit = b.profile.tuning, s.merge.count if s.merge else 1
    wanted = -(-(known(images) or 1) * (known(points) or s.usual_points) * per_point // tuning.tile)
    count = min(wanted, tuning.most_tiles, max(FEWEST, int(MODEL_BUDGET * b.share / nodes)))
    groups = max(min(count, known(images)), 1)
    runs = [unit * run for run in _parts(quotient(points, unit), count // groups)]
    return Tiles(_parts(images, groups), runs if len(runs) > 1 else [points])


def _parts(total: Size, count: int) -> list[Size]:
    count = max(min(count, known(total) or count), 1)
    bounds = [0, *(quotient(total * part, count) for part in range(1, count)), total]
    return [stop - start for start, stop in itertools.pairwise(bounds)]
