"""From coordinates to the pixels that each point reads, and their weights. All axes go together.

    position = coordinate·scale + shift = whole + fraction
    pixel    = padding(whole + step)          for each step of the mode
    weight   = kernel(fraction)               and 0 outside, if the padding is zeros

Tensors here are (taps, axes, terms, points): the long axis is last, where it is fast.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gsrewrite.emit import quirks
from gsrewrite.emit.builder import Builder
from gsrewrite.emit.quirks import Quirk
from gsrewrite.emit.value import Operand, Size, Value, cast, known
from gsrewrite.model.tensors import Array
from gsrewrite.sampling import Axis, Level, Mode, Sampling
from gsrewrite.sampling.reflection import folded

STEPS: dict[Mode, tuple[int, ...]] = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}
# Each step's weight as a polynomial in the fraction, highest power first. Keys' kernel, a = -0.75.
KERNELS: dict[Mode, Sequence[Sequence[float]]] = {
    "linear": [(-1, 1), (1, 0)],
    "cubic": [
        (-0.75, 1.5, -0.75, 0),
        (1.25, -2.25, 0, 1),
        (-1.25, 1.5, 0.75, 0),
        (0.75, -0.75, 0, 0),
    ],
}
FLOAT16_EXACT = 2048  # float16 holds every whole number up to here


@dataclass(frozen=True)
class Frame:
    """The axes of some levels, with pixels counted from an origin of each axis's own."""

    builder: Builder
    levels: Sequence[Level]
    dtype: int
    origin: Callable[[Axis], Operand]

    def each(self, entry: Callable[[Axis], Operand]) -> Operand:
        """One number for each term and axis, to broadcast over the points."""
        return self.table(
            [[entry(axis) for axis in level.axes] for level in self.levels], self.dtype
        )

    def table(self, rows: Sequence[Sequence[Operand]], dtype: int) -> Operand:
        """The same from a row for each level."""
        b, width = self.builder, len(rows[0])
        counts = [level.terms for level in self.levels] if len(rows) > 1 else [1]
        if known(*counts):
            terms = [row for row, count in zip(rows, counts) for _ in range(known(count))]
            entries = [entry for column in zip(*terms) for entry in column]
            return b.array(entries, (1, width, len(terms), 1), dtype)
        parts = (b.vector(row, dtype).reshape(1, width, 1, 1) for row in rows)
        return b.concat([part.expand(1, width, count, 1) for part, count in zip(parts, counts)], 2)

    def first(self, axis: Axis) -> Operand:
        return 0 - self.origin(axis)

    def last(self, axis: Axis) -> Operand:
        return cast(axis.size, self.dtype) - 1 - self.origin(axis)

    def clamp(self, pixel: Value, after_first: int = 0, after_last: int = 0) -> Value:
        pixel = pixel.at_least(self.each(lambda axis: self.first(axis) + after_first))
        return pixel.at_most(self.each(lambda axis: self.last(axis) + after_last))

    @property
    def exact_in_float16(self) -> bool:
        ends = [
            end(a) for level in self.levels for a in level.axes for end in (self.first, self.last)
        ]
        return all(not isinstance(end, Value) and abs(end) <= FLOAT16_EXACT for end in ends)


@dataclass(frozen=True)
class Position:
    frame: Frame
    whole: Value  # finite, whatever the coordinate was
    fraction: Value


@dataclass(frozen=True)
class Taps:
    frame: Frame
    pixel: Value  # a whole number inside the image
    weight: Value | None  # None if all are 1
    trusted: bool  # the pixel is inside even if this was computed in float16
    steps: Sequence[int] = ()  # if given, `pixel` is one, and the taps lie these steps from it


def taps(s: Sampling, coordinates: Value) -> Taps:
    if s.mode == "nearest":
        return _nearest(coordinates, s.levels, s.padding, s.aligned)
    if s.padding == "margin":  # far outside, all taps are in the margin
        return _taps_in_margin(s, coordinates)
    steps, levels = STEPS[s.mode], s.levels
    if s.padding == "reflection":
        coordinates, levels = _reflected(s, coordinates)
    at = position(coordinates, levels, steps[-1] + 1, steps[-1] + 1)
    wanted, weight = at.whole + along_taps(coordinates, steps), weights(at.fraction, s.mode)
    if s.padding == "reflection" and s.mode == "cubic":
        wanted = _mirrored(at.frame, wanted, s.aligned)
    pixel = at.frame.clamp(wanted)
    if s.padding == "zeros":
        beyond = abs(wanted - pixel)  # 0 inside, and at least 1 outside
        weight = (
            (weight - beyond).at_least(0)
            if s.mode == "linear"
            else weight * (1 - beyond).at_least(0)
        )
    return Taps(at.frame, pixel, weight, at.frame.exact_in_float16)


def _taps_in_margin(s: Sampling, coordinates: Value) -> Taps:
    b, steps, dtype = s.builder, STEPS[s.mode], coordinates.dtype
    if (exact := known_positions(s.levels[0], coordinates)) is not None:
        lasts = np.array(s.levels[0].sizes[::-1]).reshape(1, -1, 1, 1) - 1
        exact = np.nan_to_num(exact, nan=-1).clip(-steps[0], np.nextafter(lasts - steps[-1] + 1, 0))
        whole, fraction = (b.constant(part, dtype) for part in np.divmod(exact, 1))
        return Taps(
            Frame(b, s.levels, dtype, lambda _: 0), whole, weights(fraction, s.mode), True, steps
        )
    at = position(coordinates, s.levels, steps[0], 0.5 - steps[-1])  # no rounding reaches X
    whole = (
        at.frame.clamp(at.whole, -steps[0], -steps[-1]) if b.suffers(Quirk.DEMOTES) else at.whole
    )
    return Taps(at.frame, whole, weights(at.fraction, s.mode), at.frame.exact_in_float16, steps)


def known_positions(level: Level, coordinates: Value) -> Array | None:
    """The positions of constant coordinates (1, axes, 1, points) on an image of fixed size."""
    if coordinates.array is None or not known(*level.sizes):
        return None
    scales = np.array([axis.scale for axis in level.axes], float).reshape(1, -1, 1, 1)
    shifts = np.array([axis.shift for axis in level.axes], float).reshape(1, -1, 1, 1)
    return np.asarray(coordinates.array * scales + shifts)


def position(coordinates: Value, levels: Sequence[Level], below: int, above: float) -> Position:
    """Positions are clamped to so many pixels below the first and above the last, NaN too."""
    b, dtype = coordinates.builder, coordinates.dtype
    demotes = b.suffers(Quirk.DEMOTES)
    # Numbers near 0 are the finest. Where that does not matter, a clamp at 0 is the cheapest.
    origin = _nearest_to_shift if demotes else lambda _: -below
    frame = Frame(b, levels, dtype, origin)

    def shift(axis: Axis) -> Operand:
        return axis.shift - frame.origin(axis)

    def low(axis: Axis) -> Operand:
        return frame.first(axis) - below

    def top(axis: Axis) -> Operand:
        return frame.last(axis) + above

    if not demotes or all(_excess(axis) == 0 for level in levels for axis in level.axes):
        exact = coordinates * frame.each(lambda axis: axis.scale) + frame.each(shift)
        exact = exact.within(frame.each(low), frame.each(top))
        return Position(frame, exact.floor(), exact - exact.floor())

    # In float16, a product as large as the position loses more than the coordinate ever held. So
    # scale by the nearest power of 2, which is exact, and add the excess to the fraction alone.
    def before_excess(bound: Callable[[Axis], Operand]) -> Operand:
        return frame.each(lambda axis: (bound(axis) - shift(axis)) / (1 + _excess(axis)))

    coarse = coordinates * frame.each(lambda axis: axis.scale / (1 + _excess(axis)))
    coarse = coarse.within(before_excess(low), before_excess(top))
    rest = coarse - coarse.floor() + frame.each(shift) + coarse * frame.each(_excess)
    return Position(frame, coarse.floor() + rest.floor(), rest - rest.floor())


def along_taps(like: Value, numbers: Sequence[float]) -> Operand:
    return like.builder.array(numbers, (len(numbers), 1, 1, 1), like.dtype)


def _nearest_to_shift(axis: Axis) -> Operand:
    return axis.shift.floor() if isinstance(axis.shift, Value) else round(axis.shift)


def _excess(axis: Axis) -> float:
    """By what share the scale exceeds the nearest power of 2, or 0 if that is not known."""
    if isinstance(axis.scale, Value) or not axis.scale:
        return 0
    mantissa = abs(math.frexp(np.float32(axis.scale))[0])
    return (mantissa if mantissa > 0.75 else 2 * mantissa) - 1


def weights(x: Value, mode: Mode) -> Value:
    first, second, *others = (along_taps(x, column) for column in zip(*KERNELS[mode]))
    total = x * first + second
    for coefficient in others:
        total = total * x + coefficient
    return total


def _reflected(s: Sampling, coordinates: Value) -> tuple[Value, tuple[Level]]:
    """A grid in [-1, 1], and the axes that read it. Only cubic taps still reach past the edge."""
    (level,), dtype = s.levels, coordinates.dtype
    units = Level(tuple(axis.in_grid_units(s.aligned, dtype) for axis in level.axes))
    frame = Frame(s.builder, [units], dtype, lambda _: 0)
    grid = coordinates * frame.each(lambda axis: axis.scale) + frame.each(lambda axis: axis.shift)
    return folded(grid), (Level(tuple(Axis.of_grid(a.size, s.aligned, dtype) for a in level.axes)),)


def _mirrored(frame: Frame, pixel: Value, aligned: bool) -> Value:
    edge = 0 if aligned else 1
    pixel = pixel.at_least(frame.each(lambda axis: 2 * frame.first(axis) - edge) - pixel)
    return pixel.at_most(frame.each(lambda axis: 2 * frame.last(axis) + edge) - pixel)


def _period(size: Size, aligned: bool, dtype: int) -> Operand:
    """A single pixel has any period."""
    period = (cast(size, dtype) - int(aligned)) * 2
    return period.at_least(1) if isinstance(period, Value) else max(period, 1)


def exact_position(frame: Frame, coordinates: Value, padding: str, aligned: bool) -> Value:
    """In PyTorch's order of operations, and reflected if the padding says so."""
    exact = (coordinates + frame.each(lambda axis: axis.lead)) * frame.each(lambda axis: axis.scale)
    exact = exact + frame.each(lambda axis: axis.shift)
    if padding != "reflection":
        return exact
    low, period = (
        0 if aligned else -0.5,
        frame.each(lambda a: _period(a.size, aligned, frame.dtype)),
    )
    return abs(exact - low - ((exact - low) / period + 0.5).floor() * period) + low


def _nearest(coordinates: Value, levels: Sequence[Level], padding: str, aligned: bool) -> Taps:
    """Rounding decides ties, so nothing here is reordered."""
    b, dtype = coordinates.builder, coordinates.dtype
    frame = Frame(b, levels, dtype, lambda _: 0)
    exact = exact_position(frame, coordinates, padding, aligned)
    wanted = quirks.floorable(exact, frame.each(frame.last) + 1).round()
    if padding != "zeros":
        return Taps(frame, wanted.within(0, frame.each(frame.last)), None, frame.exact_in_float16)
    frame = replace(frame, origin=lambda _: -1)
    wanted = (wanted + 1).within(0, frame.each(lambda axis: frame.last(axis) + 1))
    pixel = frame.clamp(wanted)
    return Taps(frame, pixel, 1 - abs(wanted - pixel), frame.exact_in_float16)
