"""Through the target's own GridSample. A volume's depth may go into the channels or the rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gsrewrite.emit.graph import Operand, Size, Value, number, static_product
from gsrewrite.emit.layout import Labelled, label
from gsrewrite.model.tensors import FLOAT32
from gsrewrite.sampling.forms import ramps
from gsrewrite.sampling.forms.whole_images import WholeImages, columns_of
from gsrewrite.sampling.formula import axes_of
from gsrewrite.sampling.reflection import reflect_grid, reflect_position
from gsrewrite.sampling.spec import Axis, Level, Mode, Padding, Sampling, normalize


@dataclass(frozen=True)
class Native(WholeImages):
    rank: int = 4  # of the node's image
    padding: Padding = "zeros"  # of the node; reflection may be done beforehand
    prepared: bool = False  # the node is right only if no point is a tie, or needs reflecting
    domain: str = ""
    depth: Literal["channels", "rows"] | None = None  # where a 4-D node finds a volume's depth

    def __str__(self) -> str:
        name = f"{self.rank}-D GridSample"
        return f"{name}, depth in the {self.depth}" if self.depth else name

    def sample(self, s: Sampling) -> Labelled:
        ways = {
            None: self._directly,
            "channels": self._depth_in_channels,
            "rows": self._depth_in_rows,
        }
        return self.level_by_level(s, ways[self.depth])

    def _directly(self, s: Sampling) -> Value:
        axes, grid = s.levels[0].axes, s.coordinates.arrange("nh", "g", "p", "r")
        if len(axes) == 1:  # the image is one row, and is read along its middle
            axes, grid = (*axes, Axis(1, scale=0)), s.builder.concat([grid, grid.clip(0, 1)], 3)
        return self._sample(s, s.image["c"], axes, grid)

    def _depth_in_channels(self, s: Sampling) -> Value:
        """Sample every slice, and weigh the slices by ramps."""
        at, (*across, depth), channels = s.coordinates, s.levels[0].axes, s.image["c"]
        grid = at.arrange("nh", "g", "p", "r").slice(3, 0, 2)
        slices = self._sample(s, channels * depth.size, across, grid)
        bounded = ramps.bounded(s, at.arrange("nh", "r", "g", "p"), self.reflect_by_clip)
        weights = ramps.weights(s, bounded, 2).reshape(at["nh"], 1, depth.size, at["gp"])
        shape = at["nh"], channels, depth.size, at["gp"]
        total = self.sum_rows(slices.reshape(*shape) * weights, *shape)
        return total.reshape(at["nh"], channels, at["g"], at["p"])

    def _depth_in_rows(self, s: Sampling) -> Value:
        """The slices lie one below another. Two are sampled, and no tap leaves its slice."""
        at, (across, down, deep) = s.coordinates, s.levels[0].axes
        x, *others = at.arrange("r", "nh", "g", "p").split(0, [1, 1, 1])
        positions, inside = [], []
        for axis, coordinate in zip((down, deep), others):
            size = number(axis.size, FLOAT32)
            wanted = _position(s, [axis], coordinate).clamp(-1, size)
            positions.append(wanted.at_least(0).at_most(size - 1))
            inside.append(1 - abs(wanted - positions[-1]))
        (y, z), (scale, shift) = positions, _in_grid_units(s, across)
        x, upper = x * scale + shift, z - z.floor()
        weights = [1 - upper, upper]
        if s.padding == "zeros":  # a point that is outside is read outside, where nothing is NaN
            coverage = inside[0] * inside[1]
            x = x.where(coverage) + 5 * (coverage.above(0) - 1)
            weights = [weight * coverage for weight in weights]

        tall = down.size * deep.size
        scale, shift = normalize(number(tall, FLOAT32), 1, 0, s.aligned)
        image = s.image.arrange("nh", "c", "s").reshape(at["nh"], s.image["c"], tall, across.size)

        def read(level: Value, weight: Value) -> Value:
            row = (level * number(down.size, FLOAT32) + y) * scale + shift
            grid = label(s.builder.concat([x, row], 0), r=2, n=at["nh"], g=at["g"], p=at["p"])
            found = self._node(s, image, grid.arrange("n", "g", "p", "r"))
            return found * weight.reshape(at["nh"], 1, at["g"], at["p"])

        return read(z.floor(), weights[0]) + read(z.ceil(), weights[1])

    def _sample(self, s: Sampling, channels: Size, axes: Sequence[Axis], grid: Value) -> Value:
        """Take coordinates (N·H, terms, points, axes), and give (N·H, channels, terms, points)."""
        at, rank = s.coordinates, len(axes)

        def each(entries: Iterable[Operand]) -> Operand:
            return s.builder.table(list(entries), (1, 1, 1, rank), FLOAT32)

        units = [_in_grid_units(s, axis) for axis in axes]
        if s.mode == "nearest" and self.prepared:
            grid = _position(s, axes, grid.transpose(0, 3, 1, 2)).round().transpose(0, 2, 3, 1)
            units = [normalize(axis.size, 1, 0, s.aligned) for axis in axes]
        grid = grid * each(scale for scale, _ in units) + each(shift for _, shift in units)
        points = [at["g"], at["p"]]
        if count := static_product(at["gp"]):  # an NPU takes no long axis
            points = [count // columns_of(s), columns_of(s)]
        sizes = [axis.size for axis in reversed(axes)]
        image = s.image.arrange("nh", "c", "s").reshape(at["nh"], channels, *sizes)
        result = self._node(s, image, grid.reshape(at["nh"], *[1] * (rank - 2), *points, rank))
        return result.reshape(at["nh"], channels, at["g"], at["p"])

    def _node(self, s: Sampling, image: Value, grid: Value) -> Value:
        reflects = s.mode != "nearest" if self.prepared else self.padding != s.padding
        if reflects and s.padding == "reflection":
            grid = reflect_grid(grid, self.reflect_by_clip)
        return grid_sample_node(image, grid, s.mode, self.padding, s.aligned, self.domain)


def grid_sample_node(
    image: Value, grid: Value, mode: Mode, padding: Padding, aligned: bool, domain: str = ""
) -> Value:
    options = {"mode": mode, "padding_mode": padding, "align_corners": int(aligned)}
    return image.apply("GridSample", grid, **options, domain=domain)


def _in_grid_units(s: Sampling, axis: Axis) -> tuple[Operand, Operand]:
    if s.normalized:
        return axis.scale, axis.shift
    return normalize(number(axis.size, FLOAT32), axis.scale, axis.shift, s.aligned)


def _position(s: Sampling, axes: Sequence[Axis], coordinates: Value) -> Value:
    """In pixels, for coordinates with these axes on their axis 1, and reflected if need be."""
    units = axes_of(replace(s, levels=(Level(tuple(axes)),)))
    position = (coordinates + units.lead) * units.scale + units.shift
    if s.padding == "reflection":
        return reflect_position(position, units.size, s.aligned)
    return position
