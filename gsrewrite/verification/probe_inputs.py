"""Inputs that put one sampler to the test. Static sizes are kept, and the others chosen unequal."""

import math
from collections.abc import Sequence

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite import description as d
from gsrewrite.model.tensors import BOOL, FLOAT32, INT64, INTEGERS, Array, Tensor, static_size

_SIZES = (5, 7, 6, 4, 3, 2)


class Probe:
    """Draws the inputs of one run, with points inside, on the edges and outside."""

    def __init__(self, op: d.Description, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.feeds: dict[str, Array] = {}
        self.longest = 1  # of the axes that are sampled
        match op:
            case d.GridSample():
                self._grid_sample(op)
            case d.AffineGrid():
                batch = op.theta.static(0) or _entries(op.size, [2] * (op.rank + 2))[0]
                self._values(op.theta, [batch, op.rank, op.rank + 1])
                self._put(op.size, _entries(op.size, [batch, 1, *_SIZES[: op.rank]]), INT64)
            case d.Correlation():
                self._correlation(op)
            case d.Attention():
                self._attention(op)
            case d.AttentionBlock():
                self._block(op)
            case d.DeformConv():
                self._convolution(op)

    def _put(self, tensor: Tensor, content: object, otherwise: int = FLOAT32) -> None:
        dtype = tensor_dtype_to_np_dtype(tensor.dtype or otherwise)
        content = content if tensor.constant is None else tensor.constant  # it may be baked in
        self.feeds.setdefault(tensor.name, np.ascontiguousarray(content).astype(dtype))

    def _values(self, tensor: Tensor, shape: Sequence[int]) -> None:
        low, high = (0, 100) if tensor.dtype in INTEGERS else (-1, 1)
        values = self.rng.uniform(low, high, shape)
        self._put(tensor, values > 0 if tensor.dtype == BOOL else values)

    def _fractions(self, size: int, shape: Sequence[int]) -> Array:
        """Places on an axis, with 0 and 1 at its outer edges."""
        self.longest = max(self.longest, size)
        edge = self.rng.choice([-1, -0.75, -0.25, 0, 0.25, 0.5, 0.75, 1.25], shape) / size
        inside = self.rng.random(shape)
        return self._mix(inside, inside, edge, 1 - edge, 3 * inside - 1)

    def _mix(self, *kinds: Array) -> Array:
        return np.asarray(np.choose(self.rng.integers(len(kinds), size=kinds[0].shape), kinds))

    def _points(self, sizes: Sequence[int], shape: Sequence[int]) -> Array:
        return np.stack([self._fractions(size, shape) for size in reversed(sizes)], -1)

    def _grid_sample(self, op: d.GridSample) -> None:
        batch = _size(2, (op.image, 0), (op.grid, 0))
        shape = _shape(op.image, [batch, 3, *_SIZES[: op.rank]])
        points = [_size(4 + axis, (op.grid, axis)) for axis in op.point_axes]
        self._values(op.image, shape)
        grid = (2 * self._points(shape[2:], [batch, *points]) - 1) * op.grid_span
        if op.mode == "nearest":  # a tie may fall either way, so move those to the first pixel
            stored = grid.astype(tensor_dtype_to_np_dtype(op.grid.dtype or FLOAT32)).astype(float)
            sizes = np.array(shape[:1:-1])
            position = stored / op.grid_span * (sizes - op.aligned) / 2 + (sizes - 1) / 2
            tie = np.abs(position % 1 - 0.5) < np.minimum(1e-6 * (sizes + 100), 0.25)
            grid = np.where(tie, op.grid_span * (-1 if op.aligned else -1 + 1 / sizes), grid)
        self._put(op.grid, np.moveaxis(grid, -1, op.grid_axis))

    def _correlation(self, op: d.Correlation) -> None:
        pairs = zip((2, 3, 4), (0, 1, 2), (0, 2, 3))
        batch, height, width = (_size(n, (op.volume, v), (op.coords, c)) for n, v, c in pairs)
        length = _size(9, (op.volume, 3))
        self._values(op.volume, [batch, height, width, length])
        places = self._fractions(length, _shape(op.coords, [batch, 1, height, width]))
        self._put(op.coords, places * length - 0.5)

    def _attention(self, op: d.Attention) -> None:
        roomy = _size(6 * op.levels, (op.value, 1)) >= 6 * op.levels
        shapes = np.reshape(_entries(op.shapes, ([2, 3] if roomy else [1, 1]) * op.levels), (-1, 2))
        areas = shapes.prod(axis=1)
        starts = _entries(op.starts, (areas.cumsum() - areas).tolist())
        batch, heads = (_size(2, (op.value, a), (op.locations, a), (op.weights, a)) for a in (0, 2))
        queries, points = (_size(3, (op.locations, a), (op.weights, a)) for a in (1, 4))
        self._values(op.value, _shape(op.value, [batch, int(max(starts + areas)), heads, 4]))
        self._put(op.shapes, shapes, INT64)
        self._put(op.starts, starts, INT64)
        levels = [self._points(size, [batch, queries, heads, points]) for size in shapes.tolist()]
        self._put(op.locations, np.stack(levels, 3))
        self._put(op.weights, self.rng.random([batch, queries, heads, op.levels, points]) / points)

    def _block(self, op: d.AttentionBlock) -> None:
        batch, _, heads, depth = _shape(op.value, [2, 0, 2, 4])
        queries, counts, rows = _size(5, (op.weights, 2)), 0, 0
        for level in op.levels:
            shape = _entries(level.shape, [batch * heads, depth, 2, 3])
            self._put(level.shape, shape, INT64)
            points = _size(4, (level.grid, 2))
            self._put(level.grid, 2 * self._points(shape[2:], [batch * heads, queries, points]) - 1)
            counts, rows = counts + points, rows + shape[2] * shape[3]
        self._values(op.value, _shape(op.value, [batch, rows, heads, depth]))
        self._put(op.weights, self.rng.random([batch * heads, 1, queries, counts]) * 2 / counts)

    def _convolution(self, op: d.DeformConv) -> None:
        rank, taps = len(op.kernel), math.prod(op.kernel) * op.offset_groups
        batch = _size(2, (op.image, 0), (op.offset, 0))
        depth = (
            op.filters.static(1) or _size(op.groups * op.offset_groups, (op.image, 1)) // op.groups
        )
        filters = _shape(op.filters, [op.groups, depth, *op.kernel])
        image = _shape(op.image, [batch, depth * op.groups, *_SIZES[:rank]])
        offset = _shape(op.offset, [batch, taps * rank, *_SIZES[:rank]])
        self.longest = max(image[2:])
        self._values(op.image, image)
        self._put(op.filters, self.rng.uniform(-1, 1, filters) / math.sqrt(math.prod(filters[1:])))
        moves = self.rng.uniform(-1, 1, offset)
        self._put(op.offset, self._mix(moves, moves.round(), moves * self.longest))
        if op.mask:
            self._values(op.mask, [batch, taps, *offset[2:]])
        if op.bias:
            self._values(op.bias, filters[:1])


def _size(otherwise: int, *places: tuple[Tensor, int]) -> int:
    size = static_size(*places)
    return otherwise if size is None else size


def _shape(tensor: Tensor, otherwise: Sequence[int]) -> list[int]:
    return [_size(size, (tensor, axis)) for axis, size in enumerate(otherwise)]


def _entries(tensor: Tensor, otherwise: Sequence[int]) -> list[int]:
    known = otherwise if tensor.content is None else tensor.content.ravel().tolist()
    return [a if isinstance(a, int) else b for a, b in zip(known, otherwise)]
