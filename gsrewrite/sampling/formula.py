"""GridSample as a formula: from coordinates to the pixels that a point reads, and their weights.

    position = unnormalize(coordinate) = whole + fraction
    pixel    = padding(whole + step)         for each step of the interpolation
    sample   = Σ over the corners of  Π over the axes of weight(fraction) · X[corner]

All axes go together: tensors are (taps, axes, terms, points), with the long axis last.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gsrewrite.emit.graph import Value
from gsrewrite.sampling.reflection import mirror, reflect
from gsrewrite.sampling.spec import Axes, Mode, Padding, Sampling, along_taps, unnormalize


class Position(NamedTuple):
    axes: Axes
    whole: Value  # finite, whatever the coordinate was
    fraction: Value


Locate = Callable[[Value, Axes, Sequence[int]], Position]


def taps(s: Sampling, coordinates: Value, locate: Locate) -> tuple[Axes, Value, float | Value]:
    """On each axis, the pixels that a point reads, and their weights."""
    steps, kernel = INTERPOLATIONS[s.mode]
    coordinates, axes, padding = without_reflection(s, coordinates)
    axes, whole, fraction = locate(coordinates, axes, steps)
    pixel, beyond = PADDINGS[padding](whole + along_taps(steps), axes)
    weight = kernel(fraction)
    return axes, pixel, weight if beyond is None else masked(weight, beyond, s.mode)


def floor_and_fraction(coordinates: Value, axes: Axes, steps: Sequence[int]) -> Position:
    """Far positions, and NaN, are clamped to the nearest one whose taps are all outside."""
    axes = axes.numbered_from(max(steps) + 1)  # so that the clamp is at 0, where it is cheapest
    position = (coordinates * axes.scale + axes.shift).clamp(*reach(axes, steps))
    return Position(axes, position.floor(), position - position.floor())


def linear(t: Value) -> Value:
    """1 - t for the pixel below, and t for the one above."""
    return t * along_taps([-1, 1]) + along_taps([1, 0])


def border(pixel: Value, axes: Axes) -> tuple[Value, None]:
    return pixel.at_least(axes.first).at_most(axes.last), None


def zeros(pixel: Value, axes: Axes) -> tuple[Value, Value]:
    """The nearest pixel of the image, and how far beyond it the tap lies: 0, or at least 1."""
    nearest, _ = border(pixel, axes)
    return nearest, abs(pixel - nearest)


def masked(weight: float | Value, beyond: Value, mode: Mode) -> Value:
    """The weight inside the image, and 0 beyond it. Only cubic weights lie outside [0, 1]."""
    if mode == "cubic":
        return (1 - beyond).relu() * weight
    return (weight - beyond).relu()


def corners(combine: Callable[[Value, Value], Value], per_axis: Sequence[Value]) -> Value:
    """Combine each tap of x with each of y, and of z. The corners lie on the first two axes."""
    total, *others = per_axis
    for part in others:
        done = total.shape[0] * total.shape[1]
        total = combine(total.reshape(1, done, *total.sizes[2:]), part)
    return total


def nearest_pixel(coordinates: Value, axes: Axes, steps: Sequence[int]) -> Position:
    """Rounding decides ties, so this keeps PyTorch's order of operations."""
    position = ((coordinates + axes.lead) * axes.scale + axes.shift).clamp(*reach(axes, steps))
    return Position(axes, position.round(), position)


def reach(axes: Axes, steps: Sequence[int]) -> tuple[Any, Any]:
    """The nearest positions, below and above the image, whose taps are all outside."""
    return axes.first - max(steps) - 1, axes.last + (1 - min(steps))


def cubic(t: Value) -> Value:
    a, b, c, d = (along_taps(column) for column in zip(*CUBIC))
    return ((t * a + b) * t + c) * t + d


def without_reflection(s: Sampling, coordinates: Value) -> tuple[Value, Axes, Padding]:
    """Once the coordinates are reflected into the image, only cubic taps reach past its edge."""
    if s.padding != "reflection":
        return coordinates, axes_of(s), s.padding
    return *reflect(s, coordinates, axes_of(s)), "reflection" if s.mode == "cubic" else "border"


def reflection(pixel: Value, axes: Axes) -> tuple[Value, None]:
    """The mirrors stand on the edge pixels' centres if aligned, and otherwise on their rims."""
    rim = 0 if axes.aligned else 0.5
    return border(mirror(pixel, axes.first - rim, axes.last + rim), axes)


def axes_of(s: Sampling) -> Axes:
    """The scale and shift that unnormalize the coordinates, for all axes together."""
    dtype = s.coordinates.value.dtype
    size = s.sizes(dtype)
    scale, shift = s.per_axis(lambda x: x.scale, dtype), s.per_axis(lambda x: x.shift, dtype)
    if not s.normalized:
        return Axes(size, scale, shift)
    scale, shift = unnormalize(size, scale, shift, s.aligned)
    if s.mode == "nearest":  # PyTorch adds 1 to the coordinate first
        return Axes(size, scale, shift - scale, s.aligned, lead=1)
    return Axes(size, scale, shift, s.aligned)


# Keys' kernel with a = -0.75: each tap's weight as a polynomial, highest power first.
CUBIC = [(-0.75, 1.5, -0.75, 0), (1.25, -2.25, 0, 1), (-1.25, 1.5, 0.75, 0), (0.75, -0.75, 0, 0)]

# The steps from the whole part to each tap, and the taps' weights for a fraction.
INTERPOLATIONS: dict[Mode, tuple[tuple[int, ...], Callable[[Value], float | Value]]] = {
    "nearest": ((0,), lambda _: 1),
    "linear": ((0, 1), linear),
    "cubic": ((-1, 0, 1, 2), cubic),
}

PADDINGS: dict[Padding, Callable[[Value, Axes], tuple[Value, Value | None]]] = {
    "zeros": zeros,
    "border": border,
    "reflection": reflection,
}
