"""What the forms without indices share: they read one whole image at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gsrewrite.emit.graph import Size, Value, add, static_product
from gsrewrite.emit.layout import Labelled, label
from gsrewrite.errors import Refusal
from gsrewrite.model.tensors import FLOAT32
from gsrewrite.sampling.spec import Sampling

TILE = 4096  # points in a plane; RKNN overflows a register on longer axes
_BLOCK = 32  # channels


@dataclass(frozen=True)
class WholeImages:
    """The parameters that these forms share."""

    reflect_by_clip: bool = False  # for a device that has no Floor
    rank4_reshapes_only: bool = False  # a Reshape must be 4-D and keep the last axis, on RKNN

    def level_by_level(self, s: Sampling, read: Callable[[Sampling], Value]) -> Labelled:
        """`read` samples the one level (N·H, C, pixels), and gives (N·H, C, terms, points)."""
        if s.dtype != FLOAT32:
            raise Refusal("its pixels are integers that float32 does not hold; export with floats")
        at, image, results = s.coordinates, s.image.cast(s.dtype), []
        counts = [level.terms for level in s.levels]
        weights = s.weights.chunks("g", counts) if s.weights else [None] * len(counts)
        for level, coordinates, weight in zip(s.levels, at.chunks("g", counts), weights):
            pixels = image.slice("s", level.start, level.pixels)
            found = read(replace(s, image=pixels, levels=(level,), coordinates=coordinates))
            if weight is not None:
                found = found * weight.arrange("nh", "", "g", "p").cast(s.dtype)
            results.append(self.sum_rows(found, at["nh"], image["c"], level.terms, at["p"]))
        result = label(add(results), i=at["nh"], c=image["c"], p=at["p"])
        return s.merge.apply(result) if s.merge else result

    def sum_rows(self, x: Value, images: Size, channels: Size, rows: Size, points: Size) -> Value:
        """Sum (images, channels, rows, points) over the rows."""
        if rows == 1 or not self.rank4_reshapes_only:
            return x.reshape(images, channels, rows, points).sum(2)
        # A Conv for each block of channels, as two equal grouped ones crash RKNN's compiler.
        count, length = static_product(rows), static_product(channels)
        blocks = [min(_BLOCK, length - start) for start in range(0, length, _BLOCK)]
        parts = x.reshape(images, length * count, 1, points).split(1, [n * count for n in blocks])
        ones = (np.eye(size).repeat(count, 1)[..., None, None] for size in blocks)
        sums = [part.apply("Conv", w, kernel_shape=(1, 1)) for part, w in zip(parts, ones)]
        return x.builder.concat(sums, 1)


def columns_of(s: Sampling) -> int:
    """The length of the rows in which the points are kept. None is longer than a tile."""
    at = s.coordinates
    columns = static_product(at["p"] if s.columns is None or at["g"] != 1 else s.columns)
    return largest_divisor(columns, TILE)


def largest_divisor(number: int, most: int) -> int:
    return next(part for part in range(min(number, most), 0, -1) if number % part == 0)
