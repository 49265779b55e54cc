"""One Gather reads all corners of all points, which are then weighed and summed."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from gsrewrite.emit.graph import Operand, Value, add, number, static_product
from gsrewrite.emit.layout import Labelled, combine, join, label
from gsrewrite.model.tensors import INT32
from gsrewrite.sampling import float16, formula, tables
from gsrewrite.sampling.formula import INTERPOLATIONS
from gsrewrite.sampling.spec import Mode, Sampling
from gsrewrite.sampling.tables import Table
from gsrewrite.sampling.tiles import cut, even_parts, in_tiles


@dataclass(frozen=True)
class Indexed:
    """The parameters that all forms with indices share."""

    rows: bool = False  # an index reads all channels, from a channels-last copy if need be
    # How a tap outside gives 0, even beside a NaN: the result is masked, or X is copied with a
    # margin of zeros, or with one entry of zeros.
    outside: Literal["mask", "margin", "zero entry"] = "mask"
    tiles: int = 1
    groups: int = 1  # of the batch, each with a table of its own, which keeps the indices small
    index_type: int = INT32  # or int64, or float32 where the target has no integer arithmetic
    float16: bool = False  # positions stay accurate if they are computed in float16

    def locator(self, mode: Mode) -> formula.Locate:
        if mode == "nearest":
            return formula.nearest_pixel
        return float16.locate if self.float16 else formula.floor_and_fraction

    def by_groups(self, s: Sampling, sample: Callable[[Sampling, int], Labelled]) -> Labelled:
        """`sample` gets each group of the batch, and its share of the tiles."""
        sizes = even_parts(s.image["n"], self.groups)
        parts = cut([s.image, s.coordinates, s.weights], "n", sizes)
        groups = [replace(s, image=x, coordinates=at, weights=w) for x, at, w in parts]
        tiles = max(self.tiles // len(groups), 1)
        return join([sample(group, tiles) for group in groups], "i", s.coordinates["nh"])

    def describe(self, *words: str) -> str:
        if self.outside == "margin":
            words += ("zero margin",)
        if self.tiles > 1:
            words += (f"{self.tiles} tiles",)
        return ", ".join(words)


class Corners(NamedTuple):
    indices: Labelled  # k, g, i, p
    weight: Labelled | None  # k, q, g, i, p; None if all are 1
    coverage: Labelled | None  # i, p; 0 where the result is 0 whatever X holds


@dataclass(frozen=True)
class Gather(Indexed):
    packed: int = 0  # a row holds the taps of so many axes, which needs a margin
    by_corner: bool = False  # each corner has a Gather of its own, and the sum is a chain of Adds
    by_image: bool = False  # all corners of one image are read together, while it is in the cache
    # The pixels are weighed with the points last, with the channels last, or by a MatMul per point.
    weigh: Literal["planes", "rows", "matmul"] = "planes"

    def __str__(self) -> str:
        name = "packed Gather" if self.packed else "row Gather" if self.rows else "flat Gather"
        return self.describe(name, "MatMul") if self.weigh == "matmul" else self.describe(name)

    def sample(self, s: Sampling) -> Labelled:
        return self.by_groups(s, self._sample)

    def _sample(self, s: Sampling, tiles: int) -> Labelled:
        table = self._table(s)
        inputs = [
            images_merged(s.coordinates),
            tables.first_indices(table, self.index_type),
            s.weights and images_merged(s.weights),
        ]

        def blend(*corners: Labelled | None) -> Labelled:
            return self._blend(s, table, Corners(*corners))  # type: ignore[arg-type]

        if self.weigh == "planes":
            return in_tiles(s, tiles, lambda *tile: blend(*self._corners(s, table, *tile)), inputs)
        # Beside the rows, indices and weights are small: they are computed once, and then cut.
        found = self._corners(s, table, *inputs)  # type: ignore[arg-type]
        order = "ipkgq" if self.weigh == "matmul" else "kgipq"
        return in_tiles(s, tiles, blend, [x and x.ordered(order) for x in found])

    def _table(self, s: Sampling) -> Table:
        steps, _ = INTERPOLATIONS[s.mode]
        if self.outside == "margin":
            table = tables.with_margin(s, len(steps), [steps] * self.packed)
        else:
            table = tables.plain(s)
        table = tables.as_rows(table) if self.rows else table
        return tables.with_zero_entry(table, s.dtype) if self.outside == "zero entry" else table

    def _corners(
        self, s: Sampling, table: Table, at: Labelled, first: Labelled, weights: Labelled | None
    ) -> Corners:
        points = {"g": at["g"], "i": at["i"], "p": at["p"]}
        find = self._in_margin if self.outside == "margin" else self._clamped
        index, start, weight = find(s, table, at.arrange("", "r", "g", "ip"))
        found = label(index, k=index.shape[0] * index.shape[1], **points)
        start = s.builder.value(start, self.index_type)
        place = label(start, k=start.shape[1], g=start.size(2))
        found = combine(operator.add, found, combine(operator.add, first, place, "kgi"), "kgip")
        if weight is None:
            return Corners(found, weights, None)

        packed = table.entries["q"]
        weighed = label(weight, k=weight.shape[0] * weight.shape[1] // packed, q=packed, **points)
        coverage = None
        if s.padding == "zeros" and self.outside != "margin":
            sizes = abs(weight) if s.mode == "cubic" else weight
            coverage = Labelled(sizes, weighed.sizes).sum("kq")  # so ceil(coverage / 8) is 0 or 1
        if coverage and self.outside == "zero entry":
            inside = Labelled((coverage.value / 8).ceil().cast(self.index_type), coverage.sizes)
            found, coverage = combine(operator.mul, found, inside, "kgip"), None
        if s.mode == "nearest":  # its weight is 0 or 1
            return Corners(found, weights, coverage)
        if weights:
            weighed = combine(operator.mul, weighed, weights.cast(weight.dtype), "kqgip")
        return Corners(found, weighed, coverage)

    def _clamped(
        self, s: Sampling, table: Table, coordinates: Value
    ) -> tuple[Value, Operand, Value | None]:
        """Each corner's index within its image, what to add to that, and its weight."""
        axes, pixel, weight = formula.taps(s, coordinates, self.locator(s.mode))
        # The taps of an axis of size 1 are all one pixel, which is read once.
        lone = [all(level.axes[a].size == 1 for level in s.levels) for a in range(s.rank)]
        pixel = pixel.slice(0, 0, 1) if all(lone) else pixel
        offsets, start = tables.axis_offsets(s, table, axes, pixel, self.index_type)
        moving = [axis for axis in range(s.rank) if not lone[axis]] or [0]
        index = formula.corners(operator.add, along_axes(offsets, moving))
        if not isinstance(weight, Value):
            return index, start, None
        parts = along_axes(weight, range(s.rank))
        parts = [add(x.split(0, [1] * x.shape[0])) if alone else x for x, alone in zip(parts, lone)]
        return index, start, formula.corners(operator.mul, parts)

    def _in_margin(
        self, s: Sampling, table: Table, coordinates: Value
    ) -> tuple[Value, Operand, Value | None]:
        """No tap needs a clamp, so all lie at fixed distances from one index."""
        (steps, kernel), dtype = INTERPOLATIONS[s.mode], self.index_type
        locate = self.locator(s.mode)
        axes, whole, fraction = locate(coordinates, formula.axes_of(s), steps)
        if locate is float16.locate:
            whole = whole.clip(*formula.reach(axes, steps))
        beyond = max(steps) + 1, 1 - min(steps)
        offsets, start = tables.axis_offsets(s, table, axes, whole, dtype, beyond)
        unpacked = [[0]] * self.packed + [list(steps)] * (s.rank - self.packed)
        moves = (tables.distances(unpacked, strides) for strides in table.strides)
        start = start + s.per_level(
            [[number(x * table.step("s"), dtype) for x in row] for row in moves], dtype
        )
        index, weight = add(along_axes(offsets, range(s.rank))), kernel(fraction)
        if not isinstance(weight, Value):
            return index, start, None
        return index, start, formula.corners(operator.mul, along_axes(weight, range(s.rank)))

    def _blend(self, s: Sampling, table: Table, found: Corners) -> Labelled:
        sizes = [1] * static_product(found.indices["k"]) if self.by_corner else [found.indices["k"]]
        sums = [self._sum(s, table, *each) for each in cut(found[:2], "k", sizes)]
        result = Labelled(add(each.value for each in sums), sums[0].sizes)
        if found.coverage:  # a weight of 0 would turn an infinite edge pixel into NaN
            result = combine(Value.where, result, found.coverage, "".join(sums[0].sizes))
        if s.merge:
            return s.merge.apply(result)
        return result if s.columns is None else result.ordered("icp")  # while it is in the cache

    def _sum(
        self, s: Sampling, table: Table, indices: Labelled, weight: Labelled | None
    ) -> Labelled:
        indices = indices.ordered("ikgp") if self.by_image else indices
        pixels = tables.read(table, indices).cast(s.dtype)
        if self.by_image or (self.weigh == "planes" and table.row):
            pixels = pixels.ordered("kgqcip")
        if weight is None:
            return pixels.sum("kg")
        if self.weigh == "matmul":
            rows = weight.cast(s.dtype).arrange("ip", "", "kgq") @ pixels.arrange("ip", "kgq", "c")
            return label(rows, i=pixels["i"], p=pixels["p"], c=pixels["c"])
        return combine(operator.mul, pixels, weight.cast(s.dtype), "".join(pixels.sizes)).sum("kgq")


def images_merged(x: Labelled) -> Labelled:
    """With one axis i for the batch and the heads, and otherwise as it lies if that is possible."""
    letters = "".join(x.sizes).replace("h", "").replace("n", "i")
    letters = letters if "i" in letters and x["h"] == 1 else "rgip"
    return x.relabel(**{letter: "nh" if letter == "i" else letter for letter in letters})


def along_axes(x: Value, wanted: Sequence[int]) -> list[Value]:
    """Take (taps, axes, terms, points) apart. A Split with an unread output upsets WebGPU."""
    if len(wanted) == x.shape[1]:
        return x.split(1, [1] * len(wanted))
    return [x.gather(x.builder.constant([axis], INT32), axis=1) for axis in wanted]
