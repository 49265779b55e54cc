"""Points that lie whole pixels apart share one fraction, and most of their pixels.

A window of k × k points reads (k + 1) × (k + 1) pixels once, and blends neighbours axis by axis.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gsrewrite.emit import quirks
from gsrewrite.emit.labelled import label
from gsrewrite.emit.value import Size, Value, add, known, multiply
from gsrewrite.sampling import Level, Samples, Sampling, tiles
from gsrewrite.sampling.corners import firsts, origins, strided, with_margin
from gsrewrite.sampling.forms import elements, sample
from gsrewrite.sampling.precision import index_type
from gsrewrite.sampling.taps import along_taps, position

LETTERS = "xyz"  # of a window's axes
Steps = Sequence[Sequence[int]]  # for each axis, how far each point lies from the centre


def sample_windows(asked: Sampling, steps: Steps) -> Samples:
    """Sample linearly around each point. The result has the axes x, y, z beside n, p and c."""
    b, at = asked.builder, asked.coordinates
    if not elements.applies(asked) or b.native or b.profile.tuning.ramps_up_to:
        return _point_by_point(asked, steps)
    reads = [sorted({*each, *(step + 1 for step in each)}) for each in steps]
    count = math.prod(map(len, reads))
    s = with_margin(asked, count, 1) if at.value.array is None else asked
    reach = max(abs(step) for read in reads for step in read) + 1
    channels, size = s.image["c"], math.prod(map(len, steps))

    def work(images: Size, points: Size, first: Value, centres: Value) -> Value:
        run = images * points
        where = position(centres.reshape(1, s.rank, 1, run), s.levels, reach, reach)
        axes = zip(s.levels[0].axes, where.whole.split(1, [1] * s.rank), reads)
        shares, insides, stride = [], [], s.image.stride("s")
        for number, (axis, whole, read) in enumerate(axes):
            frame = replace(where.frame, levels=[Level((axis,))])
            wanted = whole + along_taps(whole, read)
            pixel = frame.clamp(wanted)
            share = strided(frame, pixel, frame.exact_in_float16, first.dtype, stride)
            if number == 0:
                share = share.reshape(len(read), 1, images, points)
                share = share + (first + origins(where.frame, first.dtype, stride))
            shape = (*(len(read) if other == number else 1 for other in range(s.rank)), run)
            shares.append(share.reshape(*shape))
            insides.append(abs(wanted - pixel).reshape(*shape))
            stride = stride * axis.size
        pixels = elements.read(s.image, add(shares), (1, count, run), axis=0).cast(s.dtype)
        pixels = pixels.reshape(channels, *map(len, reads), run)
        if s.padding == "zeros":
            beyond = add(insides).reshape(1, *map(len, reads), run)
            pixels = quirks.zero_unless(pixels, 0.5 - beyond, [channels, *[1] * (s.rank + 1)])
        fractions = where.fraction.cast(s.dtype).split(1, [1] * s.rank)
        for number, fraction in enumerate(fractions):
            upper = fraction.reshape(*[1] * (s.rank + 1), run)
            below, above = (
                _take(
                    pixels, number + 1, [reads[number].index(step + up) for step in steps[number]]
                )
                for up in (0, 1)
            )
            pixels = below * (1 - upper) + above * upper
        return pixels.reshape(channels * size, images, points)

    parts = tiles.cut(s, count * known(channels), 60)
    first = firsts(s.image, index_type(b.profile, *s.image.sizes.values()), s.image.stride)
    result = parts.map(work, [at.arrange("r", "", "n", "p")], 2, (1, 2), [first])
    window = dict(zip(LETTERS, map(len, steps)))
    method = (
        f"one {elements.name(s.image)} per window" + ", zero margin" * (s is not asked) + str(parts)
    )
    return Samples(label(result, c=channels, **window, n=at["n"], p=at["p"]), method)


def _take(x: Value, axis: int, places: list[int]) -> Value:
    """Runs of neighbours are sliced out together."""
    starts = [0, *(i for i in range(1, len(places)) if places[i] != places[i - 1] + 1)]
    runs = zip(starts, [*starts[1:], len(places)])
    return x.builder.concat([x.slice(axis, places[a], places[b - 1] + 1) for a, b in runs], axis)


def _point_by_point(s: Sampling, steps: Steps) -> Samples:
    """For the forms that gain nothing from a window. Coordinates must be in pixels."""
    b, at = s.builder, s.coordinates
    window = dict(zip(LETTERS, map(len, steps)))
    mesh = np.stack(np.meshgrid(*steps, indexing="ij"), -1).reshape(1, 1, -1, s.rank)
    points = at.arrange("n", "p", "", "r") + b.constant(mesh, at.value.dtype)
    each = label(points, n=at["n"], p=at["p"] * multiply(window.values()), r=s.rank)
    samples = sample(replace(s, coordinates=each))
    return Samples(samples.result.split("p", p=at["p"], **window), samples.method)
