"""One axis at a time: from a pixel position to the pixels it reads and their weights."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gsrewrite.emit import quirks
from gsrewrite.emit.builder import Operand, Size, Value, add, cast, multiply, stride

Mode = Literal["linear", "nearest", "cubic"]
Padding = Literal["zeros", "border", "reflection"]

MARGIN = 2  # zeros at each end of a padded axis; even, so that it keeps ties even
FLOAT16_EXACT = 2048  # float16 holds every whole number up to here


@dataclass(frozen=True)
class Axis:
    """An axis of the image, read at pixel position coordinate·scale + shift."""

    size: Size
    coordinate: Value
    scale: Operand = 1
    shift: float | Value = 0
    padding: Padding = "zeros"
    aligned: bool = False
    margin: int = 0  # zeros that the table holds at each end, in place of coverage

    @property
    def position(self) -> Value:
        return self.coordinate * self.scale + self.shift

    @property
    def length(self) -> Size:
        """The axis's size in the table."""
        return self.size + 2 * self.margin


@dataclass(frozen=True)
class Tap:
    index: Value  # an integer in [0, length - 1], whatever the position was
    weight: Operand = 1


@dataclass(frozen=True)
class Taps:
    taps: list[Tap]
    coverage: Value | None = None  # for zeros padding: 0 where no tap is inside the image


def nearest(axis: Axis, index_type: int) -> Taps:
    if axis.padding != "zeros":
        return Taps([Tap(_index(axis, _pad(axis, axis.position).round(), index_type))])
    wanted = axis.position.round() + axis.margin
    pixel = _clamp(axis, wanted)
    coverage = None if axis.margin else _coverage(wanted, pixel)
    return Taps([Tap(_index(axis, pixel, index_type))], coverage)


def linear(axis: Axis, index_type: int) -> Taps:
    if axis.margin:
        return _linear_with_margin(axis, index_type)
    position = axis.position
    padded = _pad(axis, position)
    # Up to a pixel outside, both taps are the edge pixel, which fades out with the distance.
    coverage = _coverage(position, padded) if axis.padding == "zeros" else None
    total = 1 if coverage is None else coverage
    if axis.size == 1:
        return Taps([Tap(_index(axis, padded, index_type), total)], coverage)
    upper = padded - padded.floor()  # 0 wherever total is below 1
    taps = [
        Tap(_index(axis, padded.floor(), index_type), total - upper),
        Tap(_index(axis, padded.ceil(), index_type), upper),
    ]
    return Taps(taps, coverage)


def _linear_with_margin(axis: Axis, index_type: int) -> Taps:
    """Far outside, both taps land in the margin, so nothing needs a mask."""
    # Without its last pixel, the axis has room for the upper tap.
    short = replace(axis, size=axis.length - 1, shift=axis.shift + axis.margin, margin=0)
    position = _clamp(short, short.position)
    lower = _index(short, position, index_type)  # the cast rounds down
    upper = position - lower.cast(position.dtype)
    return Taps([Tap(lower, 1 - upper), Tap(lower + 1, upper)])


def cubic(axis: Axis, index_type: int) -> Taps:
    position = axis.position
    if axis.padding != "reflection":
        position = quirks.floorable(position, cast(axis.size + 2, position.dtype))
    base = position.floor()
    t = (position - base).positive()  # an infinite position leaves NaN here
    s = 1 - t
    # Keys' kernel with a = -0.75, at distances 1 + t, t, s and 1 + s.
    edge = t * s * -0.75
    weights = [edge * s, _cubic_near(t), _cubic_near(s), edge * t]
    masked = axis.padding == "zeros" and not axis.margin
    taps = []
    for step, weight in zip((-1, 0, 1, 2), weights):
        wanted = base + (step + axis.margin)
        pixel = _pad(axis, wanted)
        inside = _coverage(wanted, pixel) if masked else 1
        taps.append(Tap(_index(axis, pixel, index_type), weight * inside))
    return Taps(taps, _coverage(position, _clamp(axis, position), reach=2) if masked else None)


TAPS: dict[Mode, Callable[[Axis, int], Taps]] = {
    "nearest": nearest,
    "linear": linear,
    "cubic": cubic,
}


def corners(
    axes: Sequence[Axis], mode: Mode, index_type: int, starts: Value | int, step: Size = 1
) -> Taps:
    """Take every combination of the axes' taps. Pixel p of an image is at starts + p·step."""
    per_axis = [TAPS[mode](axis, index_type) for axis in axes]
    lengths = [axis.length for axis in axes]
    strides = [stride(index_type, step, *lengths[a + 1 :]) for a in range(len(axes))]
    taps = []
    for corner in itertools.product(*(axis.taps for axis in per_axis)):
        index = add([starts, *(tap.index * each for tap, each in zip(corner, strides))])
        taps.append(Tap(index, multiply(tap.weight for tap in corner)))
    coverages = [axis.coverage for axis in per_axis if axis.coverage is not None]
    return Taps(taps, multiply(coverages) if coverages else None)


def tap_count(axes: Sequence[Axis], mode: Mode) -> int:
    """How many pixels one point reads."""
    each = {"nearest": 1, "linear": 2, "cubic": 4}[mode]
    return math.prod(1 if mode == "linear" and axis.size == 1 else each for axis in axes)


def _cubic_near(distance: Value) -> Value:
    return (distance * 1.25 - 2.25) * distance * distance + 1


def _pad(axis: Axis, position: Value) -> Value:
    """Bring any position, NaN included, into [0, length - 1]."""
    return _clamp(axis, _reflect(axis, position) if axis.padding == "reflection" else position)


def _clamp(axis: Axis, position: Value) -> Value:
    return position.positive().at_most(cast(axis.length - 1, position.dtype))


def _reflect(axis: Axis, position: Value) -> Value:
    """Fold into [0, size - 1] if aligned, else into [-0.5, size - 0.5]."""
    low, span = (0.0, axis.size - 1) if axis.aligned else (-0.5, axis.size)
    period = cast(span * 2, position.dtype)
    if period == 0:
        return position
    distance = position - low
    return abs(distance - (distance / period + 0.5).floor() * period) + low


def _coverage(wanted: Value, clamped: Value, reach: int = 1) -> Value:
    """`reach` inside the image, falling to 0 at `reach` pixels outside."""
    return (reach - abs(wanted - clamped)).positive()


def _index(axis: Axis, pixel: Value, index_type: int) -> Value:
    """Cast a clamped position to an integer that stays in range even in a float16 copy."""
    index, last = pixel.cast(index_type), axis.length - 1
    if isinstance(last, int) and last <= FLOAT16_EXACT:
        return index
    return index.at_least(0).at_most(cast(last, index_type))
