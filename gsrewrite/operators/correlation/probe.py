from gsrewrite.operators.correlation.description import Correlation
from gsrewrite.operators.probing import Probe, shape_or, size_or


def draw(probe: Probe, lookup: Correlation) -> None:
    pairs = zip((2, 3, 4), (0, 1, 2), (0, 2, 3))
    batch, height, width = (size_or(n, (lookup.volume, v), (lookup.coords, c)) for n, v, c in pairs)
    length = size_or(9, (lookup.volume, 3))
    probe.values(lookup.volume, [batch, height, width, length])
    places = probe.fractions(length, shape_or(lookup.coords, [batch, 1, height, width]))
    probe.put(lookup.coords, places * length - 0.5)
