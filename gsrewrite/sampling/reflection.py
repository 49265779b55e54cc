"""Reflection padding: bring a coordinate from any distance back into the image."""

from gsrewrite.emit.graph import Operand, Value
from gsrewrite.limits import REFLECTION_REACH
from gsrewrite.sampling.spec import Axes, Sampling, unnormalize

_MIRRORS = (2047, 729, 243, 81, 27, 9, 3, 1)  # each odd, and a third of the range that it folds


def reflect(s: Sampling, coordinates: Value, axes: Axes) -> tuple[Value, Axes]:
    """Normalized coordinates that lie inside, and the axes that read them."""
    if s.mode == "nearest":  # ties are decided in pixels
        position = (coordinates + axes.lead) * axes.scale + axes.shift
        return reflect_position(position, axes.size, s.aligned), Axes(axes.size, 1, 0)
    dtype = coordinates.dtype
    scale, shift = s.per_axis(lambda x: x.scale, dtype), s.per_axis(lambda x: x.shift, dtype)
    inside = reflect_grid(coordinates * scale + shift)
    return inside, Axes(axes.size, *unnormalize(axes.size, 1, 0, s.aligned), s.aligned)


def reflect_position(position: Value, size: Operand, aligned: bool) -> Value:
    """In PyTorch's order of operations. A single pixel has any period."""
    low, period = 0 if aligned else -0.5, (size - int(aligned)) * 2
    period = position.builder.value(period, position.dtype).at_least(1)
    return abs(_wrap(position - low, period)) + low


def reflect_grid(grid: Value, by_clip: bool = False) -> Value:
    """Into [-1, 1]. No step rounds, so float16 loses nothing either.

    For a device without Floor it is done by Clip alone, which stops at ±6140.
    """
    mirrors = _MIRRORS if by_clip else (1,)
    grid = grid.clip(-REFLECTION_REACH, REFLECTION_REACH) if by_clip else _wrap(grid, 4)
    for edge in mirrors:
        inside = grid.clip(-edge, edge)
        grid = inside - (grid - inside)
    return grid


def mirror(x: Value, low: Operand, high: Operand) -> Value:
    """Reflect once at each end."""
    x = x.at_least(2 * low - x)
    return x.at_most(2 * high - x)


def _wrap(x: Value, period: Operand) -> Value:
    """Into [-period / 2, period / 2]."""
    return x - (x / period + 0.5).floor() * period
