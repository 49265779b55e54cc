"""Cut the work into parts that stay in a CPU's cache, or that bound its memory."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from gsrewrite.emit.graph import Size, static_product
from gsrewrite.emit.layout import Labelled, join
from gsrewrite.sampling.spec import Sampling


def in_tiles(
    s: Sampling, count: int, work: Callable[..., Labelled], tensors: Sequence[Labelled | None]
) -> Labelled:
    """Join what `work` gives for each tile's part of the tensors. A dynamic batch is not cut.

    The images (i) are cut into groups, and each group into the same runs of points (p).
    """
    images, points = s.coordinates["nh"], s.coordinates["p"]
    merged = s.merge.count if s.merge else 1
    groups = even_parts(images, min(count, static_product(images)))
    count //= len(groups)
    columns = static_product(s.columns)
    unit = columns if 0 < count * columns <= static_product(points) else merged
    runs = [unit * run for run in even_parts(points // unit, count)] if count > 1 else [points]

    results = [
        join([work(*tile) for tile in cut(group, "p", runs)], "p", points // merged)
        for group in cut(tensors, "i", groups)
    ]
    return join(results, "i", images)


def cut(tensors: Sequence[Labelled | None], letter: str, sizes: Sequence[Size]) -> list[Any]:
    """For each size, a tuple with that part of each tensor."""
    return list(zip(*(x.chunks(letter, sizes) if x else [None] * len(sizes) for x in tensors)))


def even_parts(total: Size, count: int) -> list[Size]:
    count = max(min(count, static_product(total) or count), 1)
    bounds = [0, *(total * part // count for part in range(1, count)), total]
    return [stop - start for start, stop in itertools.pairwise(bounds)]
