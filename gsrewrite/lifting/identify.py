"""Decide which sampler a candidate is, if any, by holding its own nodes against the reference.

Each layout, order of coordinates and padding is a hypothesis. It stands if it explains every probe
at every trial size.
"""

import itertools
import math
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gsrewrite.lifting.lazy import FAILURES
from gsrewrite.lifting.structure import Cut, candidates
from gsrewrite.lifting.trial import Map, Trial, draw, may_broadcast, pixel, spread, trials
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Array
from gsrewrite.operators.base import ParsedNode, Site
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.operators.interpolation import neighbours
from gsrewrite.operators.lookup import Lookup, Pixels, named_sizes
from gsrewrite.sampling.spec import Padding

_PROBES = 4096  # elements of the result
_FIRST_PROBES = 256  # of them, which rule most hypotheses out
_MOST_CUTS = 256  # that are tried for one candidate
_ORDERS = "ncp", "npc", "cnp"  # of the result's batch, channels and points
_PADDINGS: tuple[Padding, ...] = "zeros", "border"


class _Miss(NamedTuple):
    score: float  # from 0 to 1: the share of probes that agree, counting mostly those inside
    reason: str


class _Finding(NamedTuple):
    place: int  # of the cut
    sampler: GridSample | Lookup | None
    miss: _Miss = _Miss(1, "")

    def is_like(self, other: "_Finding") -> bool:
        return type(self.sampler) is type(other.sampler) and self.miss.reason == other.miss.reason


def find_sites(scope: Scope, exempt: Container[int]) -> list[Site]:
    """The samplers that were written out by hand. One that is slightly off is left unparsed."""
    sites: dict[int, Site] = {}
    earlier: dict[Hashable, _Finding] = {}
    for gathers, every_cut in candidates(scope, exempt):
        # A sampler that reads an earlier one's result must not reach back into it.
        cuts = [cut for cut in every_cut if cut.nodes.isdisjoint(sites)]
        if not cuts:
            continue
        cuts = sorted(cuts, key=_has_standard_ranks, reverse=True)[:_MOST_CUTS]
        # A model calls one function many times, so the cut that suited the last call comes first.
        spelling = len(cuts), *(node.op_type for node in cuts[0].protos)
        last = earlier.get(spelling)
        if not (last and (found := _identify(cuts, [last.place])).is_like(last)):
            found = earlier[spelling] = _identify(cuts, range(len(cuts)))
        if found.miss.score > 0.5 or gathers >= 4:
            cut, parsed = cuts[found.place], ParsedNode(found.sampler) if found.sampler else None
            root = scope.producers[cut.result.name]
            sites[root] = Site(scope, root, parsed, found.miss.reason, cut.nodes, cut.gather)
    return list(sites.values())


def _identify(cuts: Sequence[Cut], places: Iterable[int]) -> _Finding:
    """A GridSample, or else the first cut that is a sampler, or else the nearest miss."""
    found, misses = list[_Finding](), list[_Finding]()
    for place in places:
        if found and not _has_standard_ranks(cuts[place]):
            break
        with np.errstate(all="ignore"):
            standing, nearest = _test(cuts[place])
        misses.append(_Finding(place, None, nearest))
        for sampler in standing:
            found.append(_Finding(place, sampler))
            if isinstance(sampler, GridSample):
                return found[-1]
    return found[0] if found else max(misses, key=lambda each: each.miss.score)


def _test(cut: Cut) -> tuple[list[GridSample | Lookup], _Miss]:
    """The hypotheses that stand, and the nearest of those that do not."""
    if cut.tests_pixels:
        return [], _unknown("it tests the pixels' values")
    if cut.image.dtype != cut.result.dtype:
        return [], _unknown("it changes the pixels' type", score=-2)
    standing: list[GridSample | Lookup] | None = None
    try:
        for trial, shape in trials(cut):
            misses = [_unknown("its layout is unknown")]
            explained = list(_hypotheses(trial, shape, misses))
            standing = [each for each in explained if standing is None or each in standing]
            if not standing:
                break
    except FAILURES:
        return [], _unknown("could not be run on probes", score=-1)
    equal_batches = any(isinstance(each, GridSample) or each.batched for each in standing or ())
    if equal_batches and may_broadcast(cut):
        return [], _unknown("its batches may broadcast, as they have different names", score=1)
    return standing or [], max(misses)


def _unknown(why: str, score: float = 0) -> _Miss:
    return _Miss(score, f"it is built like a linear sampler, but {why}")


def _hypotheses(
    trial: Trial, shape: tuple[int, ...], misses: list[_Miss]
) -> Iterator[GridSample | Lookup]:
    """Those that agree with the nodes on every probe. The others are added to `misses`."""
    cut, flat = trial.cut, spread(shape, _PROBES)
    for layout in _layouts(trial, math.prod(shape) / math.prod(trial.points)):
        batch, _, sizes = layout.split(trial.shape(cut.image))
        maps, batched = trial.maps, batch == trial.points[0]
        named = named_sizes(layout, trial.shape(cut.image), trial.points, batched)
        if named["ncp"] != math.prod(shape):
            continue
        pools = trial.pools(sizes)
        actual = trial.run(pools)(cut.result.name).at(flat)
        choices = _ORDERS, itertools.permutations(range(cut.rank)), _margins(cut), _PADDINGS
        for order, components, margin, padding in itertools.product(*choices):
            chosen = [(maps[k][0], maps[k][1] - margin) for k in components]
            for count in _FIRST_PROBES, _PROBES:
                index = dict(zip(order, np.unravel_index(flat[:count], [named[x] for x in order])))
                point = index["n"] * named["p"] + index["p"]
                at = [draw(pools[k], point, k) * a + b for k, (a, b) in zip(components, chosen)]
                expected = _reference(layout, sizes, named["c"], index, at, padding)
                # The model's float32 constants move a position by up to 1e-7 of the image.
                agrees = np.abs(actual[:count] - expected) < 1e-5 + 2e-7 * max(sizes)
                if not agrees.all():
                    misses.append(_miss(agrees, at, sizes, padding))
                    break
            else:
                rounded = tuple((_tidy(scale), _tidy(shift)) for scale, shift in chosen)
                points = cut.coordinates, cut.grid_axis, batched, components, rounded
                lookup = Lookup(layout, *points, padding, order, _result_dims(trial, shape, named))
                for aligned in _alignments(chosen, sizes, padding):
                    if _is_grid_sample(trial, lookup, shape):
                        yield GridSample(cut.image, cut.coordinates[0], "linear", padding, aligned)
                    yield replace(lookup, maps=(), aligned=aligned)
                yield lookup


def _margins(cut: Cut) -> tuple[int, ...]:
    """The pixels of padding that the rounded positions count, and the image lacks.

    It is the other way round where the exporter has folded a Pad, or a Concat stands for one.
    """
    index = cut.scope.producers.get(cut.image.name)
    plain = index is not None and cut.scope.body.node[index].op_type not in ("Concat", "Constant")
    return (0, 1, 2) if plain else (0, 1, 2, -1)


def _layouts(trial: Trial, channels: float) -> Iterator[Pixels]:
    """The ways to read the image as having so many channels, first or last, flattened or not."""
    image, shape, rank = trial.cut.image, trial.shape(trial.cut.image), trial.cut.rank
    for span, last in itertools.product((rank, 1), (0, 1)):
        spatial = range(len(shape) - last - span, len(shape) - last)
        before = [range(start, spatial.start) for start in range(spatial.start + 1)]
        options = [range(spatial.stop, len(shape))] if last else before[1:2] + before
        fitting = [axes for axes in options if math.prod(shape[a] for a in axes) == channels]
        if fitting and spatial.start >= 0:
            length = image.static(spatial.start) or 0
            for sizes in [()] if span == rank else _factors(trial, length):
                yield Pixels(image, fitting[0], spatial, sizes)


def _factors(trial: Trial, length: int) -> list[tuple[int, ...]]:
    """The sizes that a flattened image may have. They show in the strides and in the bounds."""
    names = (name for node in trial.cut.protos for name in node.input)
    constants = (trial.cut.flow.tensor(name).constant for name in names)
    numbers = {x for each in constants if each is not None and each.size <= 3 for x in each.flat}
    sizes = sorted({int(x) + k for x in numbers if 0 <= x <= length for k in (0, 1)} - {0})
    choices = itertools.product([n for n in sizes if length % n == 0], repeat=trial.cut.rank)
    return [each for each in choices if length / math.prod(each) in (1, trial.points[0])][:8]


def _reference(
    layout: Pixels,
    sizes: Sequence[int],
    channels: int,
    index: dict[str, Array],
    positions: Sequence[Array],
    padding: Padding,
) -> Array:
    """The samples of the images and channels in `index`. Sizes and positions run x, y, z."""
    pixels, step = math.prod(sizes), channels if layout.channels_last else 1
    start = index["n"] * channels * pixels + index["c"] * (1 if layout.channels_last else pixels)
    axes = [neighbours(u, size, "linear", padding, False) for u, size in zip(positions, sizes)]
    total = np.zeros(len(start))
    for corner in itertools.product(*axes):
        place, weight = np.zeros(1), np.ones(1)
        for (at, share), size in zip(corner[::-1], sizes[::-1]):
            place = place * size + at
            weight = weight * share * (at >= 0) * (at < size)
        total += weight * pixel(start + step * place.astype(np.int64))
    return total


def _miss(
    agrees: Array, positions: Sequence[Array], sizes: Sequence[int], padding: Padding
) -> _Miss:
    beyond = np.max([np.maximum(-u, u - (size - 1)) for u, size in zip(positions, sizes)], axis=0)
    zones = {
        "inside the image": beyond <= -1,
        "within a pixel of the edge": np.abs(beyond) < 1,
        "outside the image": beyond >= 1,
    }
    *others, last = (name for name, zone in zones.items() if not agrees[zone].all())
    where = f"{', '.join(others)} and {last}" if others else last
    kind = f"a {'bi' if len(sizes) == 2 else 'tri'}linear sampler with {padding} padding"
    inside = agrees[beyond < 0].sum() / max((beyond < 0).sum(), 1)
    return _Miss((3 * inside + agrees.mean()) / 4, f"it looks like {kind}, but differs {where}")


def _alignments(maps: Sequence[Map], sizes: Sequence[int], padding: Padding) -> Iterator[bool]:
    """Each align_corners that gives these maps. With a border, any map suits a single pixel."""
    matter = [(each, n) for each, n in zip(maps, sizes) if n > 1 or padding == "zeros"]
    for aligned in False, True:
        if all(np.allclose(m, [(n - aligned) / 2, (n - 1) / 2], 3e-7, 1e-7) for m, n in matter):
            yield aligned


def _tidy(number: float) -> float:
    """Without the rounding error of the model's constants."""
    nearest = round(number * 64) / 64
    return nearest if math.isclose(number, nearest, rel_tol=3e-7, abs_tol=1e-7) else number


def _result_dims(
    trial: Trial, shape: tuple[int, ...], named: dict[str, int]
) -> tuple[int | str, ...]:
    """A size that may be dynamic goes by its name. If that is wrong, the next trial differs."""
    names = {size: name for name, size in reversed(named.items()) if trial.sizes.chosen}
    pairs = zip(shape, trial.cut.result.dims, strict=True)
    return tuple(size if isinstance(dim, int) else names.get(size, size) for size, dim in pairs)


def _has_standard_ranks(cut: Cut) -> bool:
    ranks = {cut.image.rank, cut.coordinates[0].rank, cut.result.rank}
    return cut.grid_axis == cut.rank + 1 and ranks == {cut.rank + 2}


def _is_grid_sample(trial: Trial, lookup: Lookup, shape: tuple[int, ...]) -> bool:
    cut, image = trial.cut, trial.shape(trial.cut.image)
    return (
        _has_standard_ranks(cut)
        and lookup.image == Pixels(cut.image, range(1, 2), range(2, cut.rank + 2))
        and (lookup.order, lookup.components) == ("ncp", tuple(range(cut.rank)))
        and image[0] == trial.points[0]
        and shape == (*image[:2], *trial.points[1:])
    )
