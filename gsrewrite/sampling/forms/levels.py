"""What the forms without indices share: they read one whole image at a time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gsrewrite.emit.labelled import Labelled, label
from gsrewrite.emit.value import Size, Value, add, known
from gsrewrite.sampling import Sampling

BLOCK = 32


def level_by_level(s: Sampling, read: Callable[[Sampling], Value]) -> Labelled:
    """`read` samples the one level (N·H, C, pixels), and gives (N·H, C, terms, points)."""
    at, image, results = s.coordinates, s.image.cast(s.dtype), []
    counts = [level.terms for level in s.levels]
    weights = _parts(s.weights, "g", counts) if s.weights else [None] * len(counts)
    for level, coordinates, weight in zip(s.levels, _parts(at, "g", counts), weights):
        pixels = image
        if len(s.levels) > 1 or level.start != 0 or level.pixels != image["s"]:
            run = image.arrange(*image.order.partition("s")).slice(
                1, level.start, level.start + level.pixels
            )
            pixels = Labelled(run, {**image.sizes, "s": level.pixels})
        found = read(replace(s, image=pixels, levels=(level,), coordinates=coordinates))
        if weight is not None:
            found = found * weight.arrange("nh", "", "g", "p").cast(s.dtype)
        results.append(sum_rows(found, at["nh"], image["c"], level.terms, at["p"]))
    return label(add(results), n=at["n"], h=at["h"], c=image["c"], p=at["p"])


def sum_rows(x: Value, images: Size, channels: Size, rows: Size, points: Size) -> Value:
    """Sum (images, channels, rows, points) over the rows. Not every NPU has a ReduceSum."""
    b, count, length = x.builder, known(rows), known(channels)
    if rows == 1 or not b.profile.tuning.shuns_reshapes:
        x = x.reshape(images, channels, rows, points)
        if rows == 1 or x.has("ReduceSum"):
            return x if rows == 1 else x.reduce("ReduceSum", 2)
        return b.constant(np.ones((1, count)), x.dtype) @ x
    # A Conv for each block of channels, as two equal grouped ones crash a compiler.
    blocks = [min(BLOCK, length - start) for start in range(0, length, BLOCK)]
    parts = x.reshape(images, length * count, 1, points).split(1, [size * count for size in blocks])
    ones = (b.constant(np.eye(size).repeat(count, 1)[..., None, None], x.dtype) for size in blocks)
    return b.concat([part.apply("Conv", w, kernel_shape=(1, 1)) for part, w in zip(parts, ones)], 1)


def _parts(x: Labelled, letter: str, sizes: list[Size]) -> list[Labelled]:
    if len(sizes) == 1:
        return [x]
    parts = x.arrange(*x.order.partition(letter)).split(1, sizes)
    return [Labelled(part, {**x.sizes, letter: size}) for part, size in zip(parts, sizes)]
