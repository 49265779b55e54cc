"""What the forms with indices share: every combination of the axes' taps, and sums over them."""

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gsrewrite.emit import quirks
from gsrewrite.emit.labelled import Labelled
from gsrewrite.emit.value import Operand, Size, Value, add, cast, known, multiply
from gsrewrite.sampling import TAPS, Axis, Level, Sampling
from gsrewrite.sampling.taps import STEPS, Frame, known_positions, taps

NODES = 45  # about as many as `corners` and a weighted sum take


@dataclass(frozen=True)
class Corners:
    """Each tensor is (count, terms, images, points)."""

    count: int
    index: Value
    weight: Value | None  # None if all are 1
    coverage: Value | None  # with a count of 1; 0 where the result is 0 whatever X holds


def corners(
    s: Sampling, coordinates: Value, first: Value, step: Size, images: Size, points: Size
) -> Corners:
    """Take coordinates (axes, terms, images, points). Pixel p is at first[image] + p·step."""
    terms, run, each = s.coordinates["g"], images * points, [1] * s.rank
    found = taps(s, coordinates.reshape(1, s.rank, terms, run))
    # The taps of an axis of size 1 are all one pixel, which is read once.
    lone = [
        s.mode != "nearest" and all(level.axes[a].size == 1 for level in s.levels)
        for a in range(s.rank)
    ]
    counts = [1 if alone else TAPS[s.mode] for alone in lone]
    count = math.prod(counts)

    def product(combine: Callable[[Value, Value], Value], parts: Mapping[int, Value]) -> Value:
        (axis, total), *others = parts.items()
        done = counts[axis]
        for axis, part in others:
            total = combine(total if done == 1 else total.reshape(1, done, terms, run), part)
            done *= counts[axis]
        return total.reshape(count, terms, images, points)

    dtype, moving = first.dtype, [axis for axis in range(s.rank) if not lone[axis]] or [0]
    pixel = found.pixel.slice(0, 0, 1) if all(lone) else found.pixel
    deep = (s.mode, s.padding) == ("nearest", "reflection") and not known(run)
    offsets = strided(found.frame, pixel, found.trusted, dtype, step, found.steps)
    shares = quirks.columns(offsets, s.rank, moving, deep)
    first = first + origins(found.frame, dtype, step)
    if found.steps:
        strides = reversed(_strides(s.levels[0], dtype, step))
        moves = itertools.product(*([each * stride for each in found.steps] for stride in strides))
        first = first + s.builder.array([sum(move) for move in moves], (count, 1, 1, 1), dtype)
        index = add(shares).reshape(1, 1, images, points) + first
    else:
        index = product(operator.add, dict(zip(moving, shares))) + first
    if found.weight is None:
        return Corners(count, index, None, None)
    parts = enumerate(found.weight.split(1, each))
    merged = {a: add(x.split(0, [1] * TAPS[s.mode])) if lone[a] else x for a, x in parts}
    weight = product(operator.mul, merged)
    if s.padding != "zeros" or terms != 1:
        return Corners(count, index, weight, None)
    if s.mode == "nearest":
        return Corners(count, index, None, weight)
    sizes = abs(weight) if s.mode == "cubic" else weight
    coverage = total(sizes, 1, count, run, small=True).reshape(1, 1, images, points)
    return Corners(count, index, weight, coverage)


def strided(
    frame: Frame, pixel: Value, trusted: bool, dtype: int, step: Size, moves: Sequence[int] = ()
) -> Value:
    """Each axis's share of the index, as an integer that is in range whatever the floats did."""

    def bound(pixel: Callable[[Axis], Size]) -> Operand:
        rows = [
            [cast(pixel(a), dtype) - _origin(frame, a, dtype) for a in level.axes]
            for level in frame.levels
        ]
        return frame.table(rows, dtype)

    index, low, high = pixel.cast(dtype), min(moves, default=0), max(moves, default=0)
    if not trusted:
        index = index.at_least(bound(lambda _: -low)).at_most(
            bound(lambda axis: axis.size - 1 - high)
        )
    return index * frame.table([_strides(level, dtype, step) for level in frame.levels], dtype)


def origins(frame: Frame, dtype: int, step: Size) -> Operand:
    """The index of each term's origin, as (1, terms, 1, 1)."""

    def of(level: Level) -> Operand:
        pairs = zip((_origin(frame, a, dtype) for a in level.axes), _strides(level, dtype, step))
        shares = (origin * stride for origin, stride in pairs if 0 not in (origin, stride))
        return sum(shares, cast(level.start * step, dtype))

    table = frame.table([[of(level)] for level in frame.levels], dtype)
    if len(frame.levels) == 1 or not isinstance(table, Value):
        return table
    return table.reshape(1, sum(level.terms for level in frame.levels), 1, 1)


def _origin(frame: Frame, axis: Axis, dtype: int) -> Operand:
    origin = frame.origin(axis)
    return origin.cast(dtype) if isinstance(origin, Value) else origin


def _strides(level: Level, dtype: int, step: Size) -> list[Size]:
    """An axis of size 1 has no share in an index."""
    sizes = [cast(size, dtype) for size in (step, *(axis.size for axis in level.axes))]
    return [0 if a.size == 1 else multiply(sizes[: n + 1]) for n, a in enumerate(level.axes)]


def firsts(image: Labelled, dtype: int, unit: Callable[[str], Size]) -> Value:
    """Where each image begins, as (1, 1, N·H, 1), given the stride of each letter."""
    b, batch, heads = image.value.builder, image["n"], image["h"]
    first = b.arange(batch, dtype, cast(unit("n"), dtype) if batch != 1 else 1)
    if heads != 1:
        across = b.arange(heads, dtype, cast(unit("h"), dtype)).reshape(1, heads)
        first = quirks.outer_sum(first.reshape(batch, 1), across, batch, heads)
    return first.reshape(1, 1, batch * heads, 1)


def total(x: Value, before: Size, count: Size, after: Size, small: bool = False) -> Value:
    """Sum (before, count, after) over its middle axis. The result has some shape of its size."""
    b, whole = x.builder, known(count)
    way = b.profile.tuning.sums_by
    if count == 1:
        return x
    halves = way == "only halves" or (way == "halves" and not small)
    if halves and whole.bit_count() == 1:
        axis, length = 0, x.shape[0] if x.shape else 1
        if before != 1 or length % whole:  # at rank 3, an NPU's optimizer moves the Split's axis
            x, axis, length = x.reshape(before, count, 1, after), 1, whole
        while whole := whole // 2:
            length //= 2
            x = operator.add(*x.split(axis, [length, length]))
        return x
    x = x.reshape(before, count, after)
    if whole and (way == "MatMul" or not x.has("ReduceSum")):
        return b.constant(np.ones((1, whole)), x.dtype) @ x
    return x.reduce("ReduceSum", 1)


def with_margin(s: Sampling, reads: int, width: int) -> Sampling:
    """A copy of X with zeros around it needs no mask, and pays if much is read from it."""
    b, level, image = s.builder, s.levels[0], s.image
    if s.mode == "nearest" or s.coordinates["g"] != 1 or 1 in level.sizes:
        return s
    if _always_inside(s):
        return replace(s, padding="margin")
    small = 0 < known(level.pixels) <= reads * known(s.coordinates["p"])
    if not (s.padding == "zeros" and b.profile.tuning.margin and b.has("Pad", s.dtype) and small):
        return s
    outer, inner = ([image[letters]] for letters in image.order.split("s"))
    inner = [] if inner == [1] else inner
    padded = image.value.cast(s.dtype).reshape(*outer, *level.sizes, *inner)
    padded = padded.pad([0, *[width] * s.rank, *[0] * len(inner)])
    level = Level(tuple(Axis(a.size + 2 * width, a.scale, a.shift + width) for a in level.axes))
    image = Labelled(padded, {**image.sizes, "s": level.pixels})
    return replace(s, image=image, levels=(level,), padding="margin")


def _always_inside(s: Sampling) -> bool:
    """Whether constant coordinates show that no tap is outside."""
    positions = known_positions(s.levels[0], s.coordinates.arrange("", "r", "", "nhp"))
    if positions is None:
        return False
    steps, sizes = STEPS[s.mode], np.array(s.levels[0].sizes[::-1]).reshape(1, -1, 1, 1)
    return bool(((positions >= -steps[0]) & (positions < sizes - steps[-1])).all())
