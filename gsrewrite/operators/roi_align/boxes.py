"""From the boxes as given to boxes in a map's pixels. Each tensor here is a column, (R, 1)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gsrewrite.emit.graph import Builder, Operand, Size, Value, number
from gsrewrite.operators.roi_align.description import RoiAlign


@dataclass(frozen=True)
class Boxes:
    count: Size
    index: Value  # of the image, as a float; not read if there is only one
    x: Value  # of the first corner or, if there is an angle, of the centre
    y: Value
    width: Value
    height: Value
    angle: Value | None
    active: Operand  # 1 for the boxes that are read from this map, and 0 for the others

    def pick(self, box: Value) -> "Boxes":
        fields: dict[str, Any] = {"count": 1}
        fields |= {
            key: x.gather(box)
            for key, x in vars(self).items()
            if isinstance(x, Value) and key != "count"
        }
        return replace(self, **fields)


def by_level(b: Builder, align: RoiAlign, dtype: int) -> Iterator[Boxes]:
    """For each map, the boxes on it."""
    count = b.size((align.boxes, 0), *[(align.indices, 0)] if align.indices else [])
    entries = (4 if align.indices else 5) + abs(align.turns)  # of a box; its shape may be unknown
    columns = b.coordinates(align.boxes).cast(dtype).split(1, [1] * entries)
    if align.indices is None:
        index, *columns = columns
        index = index.floor()
    elif align.maps[0].static(0) == 1:
        index = columns[0] = columns[0].apply("AlsoRead", b.coordinates(align.indices))
    else:
        batch = b.vector([b.size((align.maps[0], 0))])
        index = b.coordinates(align.indices).apply("IndexToNumber", batch, to=dtype)
        index = index.reshape(count, 1)
    first, second = columns[:2], columns[2:4]  # corners, or the centre and the sides
    sides = second if align.turns else [high - low for low, high in zip(first, second)]

    def reaches(level: int) -> Operand:
        """Whether floor(log2(√area / finest + 1e-6)) is that level or more."""
        if level in (0, len(align.maps)):
            return int(level == 0)
        below = np.nextafter(np.float32((align.finest * 2**level) ** 2), np.float32(0))
        return (sides[0] * sides[1]).above(
            min((align.finest * (2**level - 1e-6)) ** 2, float(below))
        )

    if align.enlarges > 0 and align.turns:
        second = [side * align.enlarges for side in second]
    elif align.enlarges > 0:
        centres = [(low + high) * 0.5 for low, high in zip(first, second)]
        halves = [side * align.enlarges * 0.5 for side in sides]
        first = [centre - half for centre, half in zip(centres, halves)]
        second = [centre + half for centre, half in zip(centres, halves)]

    for level, scale in enumerate(align.scales):
        x, y = (each * scale - 0.5 * align.aligned for each in first)
        if align.turns:
            width, height = (side * scale for side in second)
        else:
            width, height = (
                end * scale - 0.5 * align.aligned - start for start, end in zip((x, y), second)
            )
        if align.shortest is not None:
            width, height = width.at_least(align.shortest), height.at_least(align.shortest)
        angle = columns[4] * align.turns if align.turns else None
        yield Boxes(count, index, x, y, width, height, angle, reaches(level) - reaches(level + 1))


def samples_along(side: Value, bins: int) -> Value:
    """ceil(side / bins), also where a runtime multiplies by the reciprocal and lands just above."""
    count = (side / bins).ceil()
    return (count - 1 + (side - (count - 1) * bins).above(0)).at_least(0)


def inside(position: Value, size: Size) -> Value:
    """1 from a pixel before the first to a pixel after the last, and 0 beyond."""
    return 1 - (-1 - position).at_least(position - number(size, position.dtype)).above(0)
