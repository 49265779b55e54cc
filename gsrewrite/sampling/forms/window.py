"""Points that lie whole pixels apart share one fraction, and most of their pixels.

A window of k × k points reads (k + 1) × (k + 1) pixels once, and blends neighbours axis by axis.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gsrewrite.emit.graph import Value
from gsrewrite.emit.layout import Labelled, combine, label
from gsrewrite.sampling import formula, tables
from gsrewrite.sampling.forms.gather import Indexed, along_axes, images_merged
from gsrewrite.sampling.spec import WINDOW_AXES, Sampling
from gsrewrite.sampling.tables import Table
from gsrewrite.sampling.tiles import in_tiles


@dataclass(frozen=True)
class Window(Indexed):
    def __str__(self) -> str:
        return self.describe(f"one {'row' if self.rows else 'flat'} Gather per window")

    def sample(self, s: Sampling) -> Labelled:
        return self.by_groups(s, self._sample)

    def _sample(self, s: Sampling, tiles: int) -> Labelled:
        table = tables.as_rows(tables.plain(s)) if self.rows else tables.plain(s)
        table = tables.with_zero_entry(table, s.dtype) if self.outside == "zero entry" else table
        at = images_merged(s.coordinates)
        first = tables.first_indices(table, self.index_type)
        return in_tiles(s, tiles, lambda *tile: self._tile(s, table, *tile), [at, first])

    def _tile(self, s: Sampling, table: Table, at: Labelled, first: Labelled) -> Labelled:
        reads = pixels_read(s)
        longest = max(map(len, reads))
        steps = np.transpose([each + each[-1:] * (longest - len(each)) for each in reads])
        axes, whole, fraction = self.locator(s.mode)(
            at.arrange("", "r", "", "ip"), formula.axes_of(s), steps.ravel().tolist()
        )
        pixel, beyond = formula.PADDINGS[s.padding](whole + steps[..., None, None], axes)
        offsets, start = tables.axis_offsets(s, table, axes, pixel, self.index_type)

        def per_axis(x: Value) -> list[Value]:
            parts = along_axes(x, range(s.rank))
            return [part.slice(0, 0, len(each)) for part, each in zip(parts, reads)]

        # The image's own place joins the offsets along x, which is smaller than the whole window.
        across, *others = per_axis(offsets)
        points = {"g": s.terms, "i": at["i"], "p": at["p"]}
        start = s.builder.value(start, self.index_type)
        place = first.arrange("", "", "i", "") + start.reshape(1, start.shape[2], 1, 1)
        across = (across.reshape(len(reads[0]), *points.values()) + place).reshape(*across.sizes)
        index = formula.corners(operator.add, [across, *others])
        if beyond is not None and self.outside == "zero entry":
            inside = (1 - beyond).relu().cast(self.index_type)
            index = index * formula.corners(operator.mul, per_axis(inside))

        window = dict(reversed(list(zip(WINDOW_AXES, map(len, reads)))))
        pixels = tables.read(table, label(index, **window, **points)).cast(s.dtype)
        if beyond is not None and self.outside == "mask":
            inside = formula.corners(operator.add, per_axis(1 / 8 - beyond))  # above 0 if all are
            mask = label(inside, **window, **points)
            pixels = combine(Value.where, pixels, mask, "".join(pixels.sizes))
        return _blend(s, pixels, label(fraction.cast(s.dtype), r=s.rank, **points))


def pixels_read(s: Sampling) -> list[list[int]]:
    """On each axis, the steps from the centre to the pixels that the window touches."""
    return [sorted({*steps, *(step + 1 for step in steps)}) for steps in s.window]


def _blend(s: Sampling, pixels: Labelled, fractions: Labelled) -> Labelled:
    """Interpolate along the outermost axis first, since its slices are the cheapest."""
    letters = WINDOW_AXES[: s.rank]
    before, after = "".join(pixels.sizes).split(letters[::-1])
    # Axes that the fractions have stay apart from those that they lack.
    rest = [after] if "c" not in after or pixels["c"] == 1 else after.partition("c")
    layout = [each for each in (before, *letters[::-1], *rest) if each]
    x, sizes = pixels.arrange(*layout), dict(pixels.sizes)
    shape = [fractions[each.replace("c", "")] for each in layout]
    uppers = fractions.value.split(1, [1] * s.rank)
    per_axis = list(zip(letters, s.window, pixels_read(s), uppers))
    for letter, steps, read, upper in reversed(per_axis):
        below, above = (
            _take(x, layout.index(letter), [read.index(step + up) for step in steps])
            for up in (0, 1)
        )
        upper = upper.reshape(*shape)
        x, sizes[letter] = below * (1 - upper) + above * upper, len(steps)
    return Labelled(x, sizes)


def _take(x: Value, axis: int, places: Sequence[int]) -> Value:
    """Runs of neighbours are sliced out together."""
    starts = [0, *(i for i in range(1, len(places)) if places[i] != places[i - 1] + 1)]
    runs = zip(starts, [*starts[1:], len(places)])
    return x.builder.concat([x.slice(axis, places[a], places[b - 1] + 1) for a, b in runs], axis)
