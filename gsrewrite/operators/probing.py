"""Inputs that put one sampler to the test. Static sizes are kept, and the others chosen unequal."""

from collections.abc import Sequence

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.model.tensors import BOOL, FLOAT32, INTEGERS, Array, Tensor, static_size

SIZES = (5, 7, 6, 4, 3, 2)


class Probe:
    """Draws the inputs of one run, with points inside, on the edges and outside."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.feeds: dict[str, Array] = {}
        self.longest = 1  # of the axes that are sampled

    def put(self, tensor: Tensor, content: object, otherwise: int = FLOAT32) -> None:
        dtype = tensor_dtype_to_np_dtype(tensor.dtype or otherwise)
        content = content if tensor.constant is None else tensor.constant  # it may be baked in
        self.feeds.setdefault(tensor.name, np.ascontiguousarray(content).astype(dtype))

    def values(self, tensor: Tensor, shape: Sequence[int]) -> None:
        low, high = (0, 100) if tensor.dtype in INTEGERS else (-1, 1)
        values = self.rng.uniform(low, high, shape)
        self.put(tensor, values > 0 if tensor.dtype == BOOL else values)

    def fractions(self, size: int, shape: Sequence[int]) -> Array:
        """Places on an axis, with 0 and 1 at its outer edges."""
        self.longest = max(self.longest, size)
        edge = self.rng.choice([-1, -0.75, -0.25, 0, 0.25, 0.5, 0.75, 1.25], shape) / size
        inside = self.rng.random(shape)
        return self.mix(inside, inside, edge, 1 - edge, 3 * inside - 1)

    def mix(self, *kinds: Array) -> Array:
        return np.asarray(np.choose(self.rng.integers(len(kinds), size=kinds[0].shape), kinds))

    def points(self, sizes: Sequence[int], shape: Sequence[int]) -> Array:
        return np.stack([self.fractions(size, shape) for size in reversed(sizes)], -1)


def size_or(otherwise: int, *places: tuple[Tensor, int]) -> int:
    size = static_size(*places)
    return otherwise if size is None else size


def shape_or(tensor: Tensor, otherwise: Sequence[int]) -> list[int]:
    return [size_or(size, (tensor, axis)) for axis, size in enumerate(otherwise)]


def entries_or(tensor: Tensor, otherwise: Sequence[int]) -> list[int]:
    known = otherwise if tensor.content is None else tensor.content.ravel().tolist()
    return [a if isinstance(a, int) else b for a, b in zip(known, otherwise)]
