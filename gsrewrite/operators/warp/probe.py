"""Draw the leaves, then solve one in each coordinate so that the points fall where they should."""

import math

import numpy as np

from gsrewrite.model.tensors import INT64, Array
from gsrewrite.operators.probing import SIZES, Probe, entries_or, shape_or, size_or
from gsrewrite.operators.warp.description import Centres, Expression, Leaf, Warp, sources
from gsrewrite.operators.warp.reference import compute, select


def draw(probe: Probe, warp: Warp) -> None:
    sampler = warp.sampler
    batch = size_or(2, (sampler.image, 0), (sampler.grid, 0))
    image = shape_or(sampler.image, [batch, 3, *SIZES[: sampler.rank]])
    sizes = [batch, *(size_or(4 + axis, (sampler.grid, axis)) for axis in sampler.point_axes)]
    probe.values(sampler.image, image)
    if warp.inlines:  # its points are the only ones that it has
        probe.longest = max(image[2:])
        return
    for source in sources(*warp.coordinates):
        if isinstance(source, Centres):
            probe.put(source.size, entries_or(source.size, [batch, 1, *sizes[1:]]), INT64)
            continue
        lengths = (
            math.prod(sizes[a] for a in p) if isinstance(p, tuple) else p + 1 for p in source.places
        )
        stored, shape = source.tensor.stored(), shape_or(source.tensor, list(lengths))
        probe.put(source.tensor, probe.rng.uniform(0.5, 1, shape) if stored is None else stored)

    for coordinate, size in zip(warp.coordinates, reversed(image[2:])):
        wanted = probe.fractions(size, sizes) * size - 0.5
        if sampler.mode == "nearest":  # a tie may fall either way
            wanted = np.round(wanted) + 0.25
        if not warp.window:
            wanted = (2 * wanted + 1 - size) / max(size - sampler.aligned, 1)
        others = set(sources(*(x for x in warp.coordinates if x is not coordinate)))
        _solve(probe, coordinate, wanted, others)


def _solve(
    probe: Probe, coordinate: Expression, wanted: Array, others: set[Leaf | Centres]
) -> None:
    free = [
        s
        for s in sources(coordinate)
        if isinstance(s, Leaf) and s.axes and not s.tensor.load and s.tensor.constant is None
    ]
    free = [leaf for leaf in free if leaf not in others]
    if not free:
        return
    leaf, sizes = max(free, key=lambda leaf: len(leaf.axes)), wanted.shape
    entries = select(leaf, probe.feeds[leaf.tensor.name], sizes)

    def given(entry: float) -> Array:
        entries[...] = entry
        return compute(coordinate, probe.feeds, sizes, np.float64)

    with np.errstate(all="ignore"):
        at_1, at_2 = given(1), given(2)
        solved = np.nan_to_num(1 + (wanted - at_1) / (at_2 - at_1), nan=1, posinf=1, neginf=1)
    solved = solved[tuple(map(slice, entries.shape))]
    # A leaf that many points share would throw most of them far away.
    entries[...] = (
        solved if entries.size * 4 > wanted.size or len(free) == 1 else solved.clip(-2, 2)
    )
