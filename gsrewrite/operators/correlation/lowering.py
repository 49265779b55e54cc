"""Each row of the volume is an image with one axis, read in a window."""

from gsrewrite.emit.builder import Builder
from gsrewrite.emit.labelled import label
from gsrewrite.emit.value import multiply
from gsrewrite.operators.correlation.description import Correlation
from gsrewrite.sampling import Axis, Level, Lowered, Sampling
from gsrewrite.sampling.precision import real_type
from gsrewrite.sampling.windows import sample_windows


def lower(b: Builder, lookup: Correlation) -> Lowered:
    places = zip((0, 1, 2), (0, 2, 3))
    batch, height, width = (b.size((lookup.volume, v), (lookup.coords, c)) for v, c in places)
    rows, length = multiply([batch, height, width]), b.size((lookup.volume, 3))
    dtype, steps = (
        real_type(b, lookup.volume, lookup.coords),
        range(-lookup.radius, lookup.radius + 1),
    )

    coords = b.coordinates(lookup.coords)
    coords = coords if lookup.coords.static(1) == 1 else coords.slice(1, 0, 1)
    image = label(b.pixels(lookup.volume), n=rows, s=length)
    s = Sampling(image, (Level((Axis(length),)),), label(coords.cast(dtype), n=rows), dtype)
    samples = sample_windows(s, [steps])
    windows = samples.result.split("n", b=batch, q=height * width)
    result = windows.arrange("b", "x", "q").reshape(batch, len(steps), height, width)
    return Lowered(result.cast(lookup.volume.dtype), samples.method)
