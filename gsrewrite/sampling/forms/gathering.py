"""What the forms with indices share: cut the points into tiles, gather each corner, and sum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gsrewrite.emit.builder import Builder, Size, Value, add, stride
from gsrewrite.emit.quirks import Quirk
from gsrewrite.sampling import Lowered, Workload
from gsrewrite.sampling.precision import index_type
from gsrewrite.sampling.taps import MARGIN, Axis, Mode, Tap, corners, tap_count
from gsrewrite.sampling.tiles import describe, known, tile

MOST_TILES = 32
MOST_READS = 256  # tiles × taps, which bounds the number of nodes
Shape = tuple[Size, ...]  # (N, C, *sizes) of an image, or (N, C, P) of a read


@dataclass(frozen=True)
class Table:
    """Indices are (N, 1, P). A read is (N, C, P), or (N, 1, P, C) from rows."""

    read: Callable[[Value, Shape], Value]
    index_type: int
    starts: Value | int = 0  # (N, 1, 1): where each image begins, to be added to every index


@dataclass(frozen=True)
class Layout:
    name: str
    table: Callable[[Value, Shape, bool], Table]
    spread: Callable[[Value, Shape], Value] = lambda weight, _: weight  # over a read
    join: Callable[[Value, Shape], Value] | None = None  # the sums, as (N, C, P)
    always_merges: bool = False


def gather(
    layout: Layout, image: Value, work: Workload, axes: Sequence[Axis], mode: Mode, dtype: int
) -> Lowered:
    b, batch, channels, points = image.builder, work.batch, work.channels, work.points
    tuning, taps = b.profile.tuning, tap_count(axes, mode)
    # The points of all images are one run, where a CPU would pay for each short one.
    short_runs = layout.always_merges or (known(channels) == 1 and known(points) < 1024)
    merged = bool(tuning.tile and known(points) and batch != 1 and short_runs)
    images, across = (batch, 1) if merged else (1, known(batch) or 1)
    most = min(MOST_TILES, MOST_READS // taps)
    tiles = tile(tuning, images, points, across * (known(channels) + 1), most)
    paddable = axes[0].padding == "zeros" and b.has("Pad", dtype) and 1 not in work.sizes
    if margin := tuning.margin and paddable and 0 < known(*work.sizes) <= taps * known(points):
        image = image.cast(dtype).pad([0, 0] + [MARGIN] * len(axes))
        axes = [replace(axis, margin=MARGIN) for axis in axes]
    table = layout.table(image, (batch, channels, *(a.length for a in axes)), merged)

    def cut(per_point: Value) -> list[Value]:
        return (per_point.reshape(1, 1, batch * points) if merged else per_point).split(2, tiles)

    def read(tap: Tap, shape: Shape) -> Value:
        pixel = table.read(tap.index, shape).cast(dtype)
        weighs = isinstance(tap.weight, Value)
        return pixel * layout.spread(tap.weight.cast(dtype), shape) if weighs else pixel  # type: ignore[union-attr]

    firsts: Sequence[Value | int] = [table.starts] * len(tiles)
    if merged and isinstance(table.starts, Value):
        firsts = cut(table.starts.expand(batch, 1, points))
    sums, coverages = [], []
    for count, first, *part in zip(tiles, firsts, *(cut(axis.coordinate) for axis in axes)):
        tile_axes = [replace(axis, coordinate=c) for axis, c in zip(axes, part)]
        reads = corners(tile_axes, mode, table.index_type, first)
        sums.append(add(read(tap, (1 if merged else batch, channels, count)) for tap in reads.taps))
        coverages += [] if reads.coverage is None else [reads.coverage]

    total = b.concat(sums, 2)
    if layout.join:
        total = layout.join(total, (batch, channels, points))
    elif merged:
        total = total.reshape(batch, 1, points)
    if coverages:  # a weight of 0 would turn an infinite edge pixel into NaN
        coverage = b.concat(coverages, 2)
        coverage = coverage.reshape(batch, 1, points) if merged else coverage
        if b.suffers(Quirk.MULTIPLIES_WHERE) and channels != 1:
            coverage = coverage.expand(batch, channels, points)
        total = total.only(coverage > 0)
    return Lowered(total, layout.name + ", zero margin" * margin + describe(tiles))


def starts(b: Builder, batch: Size, *sizes: Size) -> tuple[int, Value | int]:
    """The index type of a table of images of these sizes, and where each one begins."""
    dtype = index_type(b.profile, batch, *sizes)
    if batch == 1:
        return dtype, 0
    return dtype, b.arange(batch, dtype, stride(dtype, *sizes)).reshape(batch, 1, 1)
