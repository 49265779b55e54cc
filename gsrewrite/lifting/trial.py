"""Run a candidate's own nodes on made-up inputs, at one choice of its dynamic sizes.

Inputs are functions of an element's index, so they take no memory and are the same on each run.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gsrewrite.lifting.lazy import FAILURES, Lazy, evaluator
from gsrewrite.lifting.sizes import Sizes
from gsrewrite.lifting.structure import Cut
from gsrewrite.model.tensors import (
    BFLOAT16,
    FLOAT16,
    Array,
    Dim,
    Symbolic,
    Tensor,
    nominal,
    product,
    unknown_size,
)

Map = tuple[float, float]  # position = coordinate·scale + shift
# Dynamic sizes are unequal primes, so that no product of some passes for another.
_SIZES = ((5, 7, 11, 13, 17, 19, 23), (61, 3, 53, 2, 47, 43), (2, 37, 29, 41, 31))
_MORE_SIZES = (67, 71, 73, 79, 83, 89, 97)
_FAR: dict[int, float] = {FLOAT16: 2e3, BFLOAT16: 250}  # further out, they skip whole pixels


@dataclass(frozen=True)
class Trial:
    cut: Cut
    sizes: Sizes

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return self.sizes.shape(tensor)

    @property
    def points(self) -> tuple[int, ...]:
        """The shape of one coordinate of all points."""
        shape = self.shape(self.cut.coordinates[0])
        return tuple(size for axis, size in enumerate(shape) if axis != self.cut.grid_axis)

    def run(self, pools: Sequence[Array]) -> Callable[[str], Lazy]:
        """The tensors by name, with each component of each point drawn from its own pool."""
        cut, shape = self.cut, self.shape(self.cut.coordinates[0])
        inner = math.prod(shape[(cut.grid_axis or 0) + 1 :])

        def plane(k: int) -> Lazy:
            return Lazy(shape, lambda flat: draw(pools[k], flat, k))

        def grid(flat: Array) -> Array:
            outer, component = np.divmod(flat // inner, cut.rank)
            point = outer * inner + flat % inner
            return np.choose(component, [draw(pool, point, k) for k, pool in enumerate(pools)])

        inputs = {
            tensor.name: plane(k) if cut.grid_axis is None else Lazy(shape, grid)
            for k, tensor in enumerate(cut.coordinates)
        }
        inputs[cut.image.name] = Lazy(self.shape(cut.image), pixel)
        return evaluator(cut.scope, inputs, self.sizes.size)

    def pools(self, sizes: Sequence[int]) -> list[Array]:
        """The values to probe for each component.

        A mask may single out a value, such as -999 for a missing point. So the numbers that the
        nodes compare with are among them, as coordinates and as positions, unless they are bounds.
        """
        tensors = map(self.run([np.zeros(1)] * self.cut.rank), self.cut.thresholds)
        numbers = {float(x) for each in tensors for x in each.at(np.arange(min(each.size, 3)))}
        odd = [x for x in sorted(numbers) if all(3 < abs(x - n) < math.inf for n in sizes)]
        marks = np.outer([0, 1, *odd], [1, -1, 2, -2]).reshape(-1)
        far = _FAR.get(self.cut.flow.tensor(self.cut.positions[0]).dtype, 2e4)
        positions = np.concatenate([marks, _positions_to_probe(sizes, far)])
        return [np.append(marks, (positions - shift) / (scale or 1)) for scale, shift in self.maps]

    @cached_property
    def maps(self) -> list[Map]:
        """How each component maps to what is rounded, seen at 0.25 and 0.5, inside any clamp."""

        def positions(values: Array) -> Array:
            tensors = map(self.run(list(values[:, None])), self.cut.positions)
            return np.concatenate([each.at(spread(each.shape, 16)) for each in tensors])

        maps, start = [], positions(np.full(self.cut.rank, 0.25))
        for step in np.eye(self.cut.rank) / 4:
            slopes = 4 * (positions(0.25 + step) - start)
            moved = np.abs(slopes).argmax()
            scale = float(slopes[moved])
            maps.append((scale, float(start[moved]) - scale / 4 if scale else 0.0))
        return maps


def trials(cut: Cut) -> Iterator[tuple[Trial, tuple[int, ...]]]:
    """Each trial, with its result's shape. Sizes are related only as far as the nodes need."""
    image, first, *others = (tensor.dims for tensor in (cut.image, *cut.coordinates))
    batch = [(image[0], first[0]), *(pair for dims in others for pair in zip(first, dims))]
    spatial = zip(*([n for n in dims[:0:-1] if isinstance(n, Symbolic)] for dims in (image, first)))
    # Beside a batch of n·heads, an axis m is more likely n than the whole.
    names = [(_without_factor(a), _without_factor(b)) for a, b in batch]
    multiple = [(product([image[0], unknown_size()]), first[0]), *batch[1:]]
    options = [(False, []), *itertools.product((False, True), (multiple, names, batch))]
    options.append((True, [*spatial, *batch]))
    static = math.prod(n if isinstance(n, int) else n.factor for n in (*image, *first)) or 1
    infers = _reads_other_sizes(cut)
    for primes in _SIZES:
        spare = [n for n in (*primes, *_MORE_SIZES) if static % n]
        for trusts_names, pairs in options:
            trial = Trial(cut, Sizes(cut.flow, spare, infers, trusts_names))
            for pair in pairs:
                trial.sizes.equate(*pair)
            if shape := _result_shape(trial):
                options = [(trusts_names, pairs)]
                break
        else:
            raise ValueError("the nodes do not run")
        yield trial, shape
        if not trial.sizes.chosen:
            return


def may_broadcast(cut: Cut) -> bool:
    """Whether the batches are unrelated inputs, and the nodes also spread one over the other."""
    batches = {nominal(tensor.dims[0]) for tensor in (cut.image, cut.coordinates[0])}
    names = {name for dim in batches if isinstance(dim, Symbolic) for name in dim.names}
    if len(names) != 2 or len(batches) != 2 or names & cut.flow.origins.keys():
        return False
    for single, other in itertools.permutations(names):
        trial = Trial(cut, Sizes(cut.flow, _SIZES[0], infers=False, trusts_names=True))
        trial.sizes.chosen.update({single: 1, other: 3})
        if _result_shape(trial):
            return True
    return False


def _without_factor(dim: Dim) -> Dim:
    return Symbolic(dim.names) if isinstance(dim, Symbolic) else dim


def _reads_other_sizes(cut: Cut) -> bool:
    """The dynamo exporter computes an image's size anew from that of the model's input."""
    trial = Trial(cut, Sizes(cut.flow, _SIZES[0], infers=False, trusts_names=True))
    for tensor in cut.image, *cut.coordinates:
        trial.shape(tensor)
    if own := len(trial.sizes.chosen):
        _result_shape(trial)
    return len(trial.sizes.chosen) > own


def _result_shape(trial: Trial) -> tuple[int, ...] | None:
    """None if the nodes fail at these sizes, or leave images of a dynamic batch unread."""
    cut = trial.cut
    try:
        result = trial.run([np.zeros(1)] * cut.rank)(cut.result.name)
        if np.isnan(result.at(np.array([result.size - 1]))).any():  # it reads past the last image
            return None
    except FAILURES:
        return None
    batch = trial.shape(cut.image)[0] if len(cut.image.dims) > cut.rank + 1 else 1
    alike = len(set(map(trial.shape, cut.coordinates))) == 1
    return result.shape if alike and result.size and result.size % batch == 0 else None


def _noise(flat: Array, salt: int) -> Array:
    """32 bits that look random."""
    bits = flat.astype(np.uint64) * np.uint64(8) + np.uint64(salt + 1)
    for _ in range(3):
        bits = (bits ^ bits >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    return (bits >> np.uint64(32)).astype(np.int64)


def pixel(flat: Array) -> Array:
    """The image's elements, from -1 to 1."""
    return _noise(flat, 0) / 2**31 - 1


def draw(pool: Array, points: Array, component: int) -> Array:
    """Each probe draws anew, since a model may have just one point.

    Every fourth takes the same entry for all components, and so they go through the pool in order.
    """
    probe = np.arange(len(points))
    random = _noise(_noise(points, 1 + component) + probe, 0)
    return np.take(pool, np.where(probe % 4 == 3, probe // 4, random) % len(pool))


def spread(shape: tuple[int, ...], count: int) -> Array:
    """Flat indices that visit every place of a short axis, and a long one from end to end."""
    every = np.arange(count)
    places = [every % n if n <= count else every * (n - 1) // (count - 1) for n in shape]
    shuffled = [p[_noise(every, axis).argsort(kind="stable")] for axis, p in enumerate(places)]
    return np.asarray(np.ravel_multi_index(shuffled, shape))


def _positions_to_probe(sizes: Sequence[int], far: float) -> Array:
    """For an axis of any of these sizes: inside, on and around both edges, and far outside."""
    fractions, steps = _noise(np.arange(60), 7) / 2**32, np.arange(-2, 4, 0.25)
    edge = np.concatenate([steps, steps[::2] + fractions[:12] / 2])
    near = ([fractions * (n - 1), edge, n - 1 + edge] for n in sizes)
    outside = np.append(np.outer(sizes, [-2.3, 3.3]), [-far, far]).clip(-far, far)
    return np.concatenate([outside, *itertools.chain(*near)])
