"""Inputs that put one sampler to the test. Static sizes are kept, and the others chosen unequal."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.model.tensors import BFLOAT16, BOOL, FLOAT32, INTEGERS, Array, Tensor, static_size

SIZES = (5, 7, 6, 4, 3, 2)
_PIECE = 2**18  # entries drawn at once, since NumPy draws in float64


class Probe:
    """Draws the inputs of one run, with points inside, on the edges and outside."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.feeds: dict[str, Array] = {}
        self.longest = 1  # of the axes that are sampled
        self.pixels: list[str] = []  # the tensors that `values` drew
        self._counts: list[int] = []  # of the points along each axis or level

    def again(self, seed: int) -> "Probe":
        """For another run, with other points in the same large images."""
        probe = Probe(seed)
        probe.feeds = {n: self.feeds[n] for n in self.pixels if self.feeds[n].size > 2**12}
        return probe

    def runs_for(self, points: int) -> int:
        """How many runs like this one it takes to see so many points."""
        return math.ceil(points / (min(self._counts, default=0) or points))

    def put(self, tensor: Tensor, content: object, otherwise: int = FLOAT32) -> None:
        content = content if tensor.constant is None else tensor.constant  # it may be baked in
        if tensor.name not in self.feeds:
            self.feeds[tensor.name] = np.asarray(
                stored(content, tensor.dtype or otherwise), order="C"
            )

    def values(self, tensor: Tensor, shape: Sequence[int]) -> None:
        if tensor.name not in self.feeds:
            low, high = (0, 100) if tensor.dtype in INTEGERS else (-1, 1)
            kind = FLOAT32 if tensor.dtype == BOOL else tensor.dtype or FLOAT32
            values = uniform(self.rng, low, high, shape, kind)
            self.put(tensor, values > 0 if tensor.dtype == BOOL else values)
            self.pixels.append(tensor.name)

    def fractions(self, size: int, shape: Sequence[int]) -> Array:
        """Places on an axis, with 0 and 1 at its outer edges."""
        self.longest = max(self.longest, size)
        self._counts.append(math.prod(shape))

        def draw(count: int) -> Array:
            edge = self.rng.choice([-1, -0.75, -0.25, 0, 0.25, 0.5, 0.75, 1.25], count) / size
            inside = self.rng.random(count)
            return self._choose(inside, inside, edge, 1 - edge, 3 * inside - 1)

        return _in_pieces(draw, shape, np.float64)

    def mix(self, *kinds: Array) -> Array:
        """Coordinates, each of one of these kinds."""
        self._counts.append(-(-kinds[0].size // 3))  # a point has up to three
        return self._choose(*kinds)

    def points(self, sizes: Sequence[int], shape: Sequence[int]) -> Array:
        return np.stack([self.fractions(size, shape) for size in reversed(sizes)], -1)

    def _choose(self, *kinds: Array) -> Array:
        return np.asarray(np.choose(self.rng.integers(len(kinds), size=kinds[0].shape), kinds))


def stored(content: object, dtype: int) -> Array:
    """As a tensor of this type holds it. NumPy lacks bfloat16, which comes rounded in float32."""
    if dtype != BFLOAT16:
        return np.asarray(content).astype(tensor_dtype_to_np_dtype(dtype), copy=False)
    values = np.asarray(content).astype(np.float32)
    bits = values.reshape(-1).view(np.uint32)
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    return np.where(np.isnan(values), values, rounded.reshape(values.shape))


def in_half(value: Any) -> Any:
    """Round floats to those that float16 has, and keep their type. Any that would overflow stay."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    with np.errstate(over="ignore"):
        rounded = value.astype(np.float16)
    return np.where(np.isinf(rounded), value, rounded)


def uniform(
    rng: np.random.Generator, low: float, high: float, shape: Sequence[int], dtype: int
) -> Array:
    kind = stored(0, dtype).dtype
    return _in_pieces(lambda count: stored(rng.uniform(low, high, count), dtype), shape, kind)


def _in_pieces(draw: Callable[[int], Array], shape: Sequence[int], dtype: Any) -> Array:
    flat = (result := np.empty(shape, dtype)).reshape(-1)
    for start in range(0, flat.size, _PIECE):
        flat[start : start + _PIECE] = draw(min(_PIECE, flat.size - start))
    return result


def size_or(otherwise: int, *places: tuple[Tensor, int]) -> int:
    size = static_size(*places)
    return otherwise if size is None else size


def shape_or(tensor: Tensor, otherwise: Sequence[int]) -> list[int]:
    return [size_or(size, (tensor, axis)) for axis, size in enumerate(otherwise)]


def levels_or(shapes: Tensor, count: int, rows: int | None) -> Array:
    """Each level's (height, width): the fixed ones, or small ones that fit into so many rows."""
    usual = [2, 3] if rows is None or rows >= 6 * count else [1, 1]
    return np.reshape(entries_or(shapes, usual * count), (count, 2))


def entries_or(tensor: Tensor, otherwise: Sequence[int]) -> list[int]:
    known = otherwise if tensor.content is None else tensor.content.ravel().tolist()
    return [a if isinstance(a, int) else b for a, b in zip(known, otherwise)]
