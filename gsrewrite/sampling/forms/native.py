"""Through the target's own 4-D GridSample. A volume's depth goes into the channels or the rows."""

from collections.abc import Iterable, Sequence

from gsrewrite.emit.labelled import Labelled
from gsrewrite.emit.profile import NativeKind
from gsrewrite.emit.value import Operand, Size, Value, cast, known
from gsrewrite.emit.writer import PREPARED_MARK
from gsrewrite.model.tensors import FLOAT32
from gsrewrite.sampling import Axis, Level, Samples, Sampling
from gsrewrite.sampling.forms import ramps
from gsrewrite.sampling.forms.levels import level_by_level, sum_rows
from gsrewrite.sampling.reflection import folded
from gsrewrite.sampling.taps import Frame, exact_position


def applies(s: Sampling) -> bool:
    float32 = s.dtype == s.coordinates.value.dtype == FLOAT32
    stacks = s.rank == 3 and (s.mode == "linear" or ramps.applies(s))
    return float32 and bool(_kind(s, max(s.rank, 2)) or (stacks and _kind(s, 2)))


def cost(s: Sampling) -> int:
    return 2 if "GridSample" in s.builder.profile.on_cpu else 0


def build(s: Sampling) -> Samples:
    if _kind(s, max(s.rank, 2)):
        return Samples(level_by_level(s, _directly), f"{max(s.rank, 2) + 2}-D GridSample")
    if ramps.applies(s):
        return Samples(
            level_by_level(s, _depth_in_channels), "4-D GridSample, depth in the channels"
        )
    return Samples(level_by_level(s, _depth_in_rows), "4-D GridSample, depth in the rows")


def _kind(s: Sampling, rank: int) -> NativeKind | None:
    """Reflection can be done beforehand, which leaves border padding to all modes but cubic."""
    kinds = [NativeKind(rank + 2, s.mode, s.padding)]
    if ramps.applies(s):
        edge = "border" if s.padding == "reflection" and s.mode != "cubic" else s.padding
        kinds.append(NativeKind(rank + 2, s.mode, edge))
        if s.mode != "cubic" or all(known(size) > 2 for x in s.levels for size in x.sizes):
            kinds.append(NativeKind(rank + 2, s.mode, edge, prepared=True))
    return next((kind for kind in kinds if kind in s.builder.native), None)


def _grid_sample(s: Sampling, image: Value, grid: Value, rank: int) -> Value:
    b, kind = s.builder, _kind(s, rank)
    assert kind is not None
    old_names = b.opset < 20 or b.native[kind] != "GridSample"
    mode = f"bi{s.mode}" if old_names and s.mode != "nearest" else s.mode
    options = {"mode": mode, "padding_mode": kind.padding, "align_corners": int(s.aligned)}
    if kind.prepared:
        options["mark"] = PREPARED_MARK
    folds = s.mode != "nearest" if kind.prepared else kind.padding != s.padding
    if folds and s.padding == "reflection":
        grid = folded(grid)
    return b.unchecked(b.native[kind], [image, grid], s.dtype, 1, **options)[0]


def _directly(s: Sampling) -> Value:
    axes, grid = s.levels[0].axes, s.coordinates.arrange("nh", "g", "p", "r")
    if len(axes) == 1:  # the image is one row, and is read along its middle
        axes, grid = (*axes, Axis(1, scale=0)), s.builder.concat([grid, grid.clip(0, 1)], 3)
    return _sample(s, s.image["c"], axes, grid)


def _depth_in_channels(s: Sampling) -> Value:
    """Sample every slice, and weigh the slices by ramps."""
    at, (*across, depth), channels = s.coordinates, s.levels[0].axes, s.image["c"]
    grid = at.arrange("nh", "g", "p", "r")
    slices = _sample(s, channels * depth.size, across, grid.slice(3, 0, 2))
    weights = ramps.weights(s, ramps.bounded(s, at.arrange("nh", "r", "g", "p")), 2)
    shape = at["nh"], channels, depth.size, at["gp"]
    weighed = slices.reshape(*shape) * weights.reshape(at["nh"], 1, depth.size, at["gp"])
    return sum_rows(weighed, *shape).reshape(at["nh"], channels, at["g"], at["p"])


def _depth_in_rows(s: Sampling) -> Value:
    """The slices lie one below another. Two of them are sampled, and no tap leaves its slice."""
    b, at, (across, down, deep) = s.builder, s.coordinates, s.levels[0].axes
    x, *others = at.arrange("r", "nh", "g", "p").split(0, [1, 1, 1])
    positions, coverage = [], None
    for axis, coordinate in zip((down, deep), others):
        frame = Frame(b, [Level((axis,))], FLOAT32, lambda _: 0)
        wanted = exact_position(frame, coordinate, s.padding, s.aligned).within(
            -1, cast(axis.size, FLOAT32)
        )
        positions.append(frame.clamp(wanted))
        if s.padding == "zeros":
            inside = 1 - abs(wanted - positions[-1])
            coverage = inside if coverage is None else coverage * inside
    y, z = positions
    units = across.in_grid_units(s.aligned, FLOAT32)
    x = x * units.scale + units.shift
    if coverage is not None:  # a point that is outside is read outside, where nothing is NaN
        x = x.where(coverage > 0, -5)
    tall = Axis(down.size * deep.size).in_grid_units(s.aligned, FLOAT32)
    image = s.image.arrange("nh", "c", "s").reshape(at["nh"], s.image["c"], tall.size, across.size)

    def read(level: Value) -> Value:
        row = (level * cast(down.size, FLOAT32) + y) * tall.scale + tall.shift
        grid = Labelled(b.concat([x, row], 0), {"r": 2, "n": at["nh"], "g": at["g"], "p": at["p"]})
        return _grid_sample(s, image, grid.arrange("n", "g", "p", "r"), 2)

    upper, shape = z - z.floor(), (at["nh"], 1, at["g"], at["p"])
    weights = [1 - upper, upper] if coverage is None else [(1 - upper) * coverage, upper * coverage]
    return read(z.floor()) * weights[0].reshape(*shape) + read(z.ceil()) * weights[1].reshape(
        *shape
    )


def _sample(s: Sampling, channels: Size, axes: Sequence[Axis], grid: Value) -> Value:
    """Take coordinates (N·H, terms, points, axes), and give (N·H, channels, terms, points)."""
    b, at, rank = s.builder, s.coordinates, len(axes)

    def each(entries: Iterable[Operand]) -> Operand:
        return b.array(list(entries), (1, 1, 1, rank), FLOAT32)

    if s.mode == "nearest" and (kind := _kind(s, rank)) and kind.prepared:
        frame = Frame(b, [Level(tuple(axes))], FLOAT32, lambda _: 0)
        grid = exact_position(frame, grid.transpose(0, 3, 1, 2), s.padding, s.aligned).round()
        grid, axes = grid.transpose(0, 2, 3, 1), [Axis(axis.size) for axis in axes]
    units = [axis.in_grid_units(s.aligned, FLOAT32) for axis in axes]
    grid = grid * each(axis.scale for axis in units) + each(axis.shift for axis in units)
    points = [at["g"], at["p"]]
    if known(at["gp"]):  # an NPU takes no long axis
        points = [known(at["gp"]) // ramps.columns_of(s), ramps.columns_of(s)]
    image = s.image.arrange("nh", "c", "s").reshape(
        at["nh"], channels, *(a.size for a in axes[::-1])
    )
    result = _grid_sample(s, image, grid.reshape(at["nh"], *[1] * (rank - 2), *points, rank), rank)
    return result.reshape(at["nh"], channels, at["g"], at["p"])
