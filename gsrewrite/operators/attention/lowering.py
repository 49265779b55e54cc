from gsrewrite.emit.builder import Builder, Value, cast
from gsrewrite.operators.attention.description import Attention
from gsrewrite.sampling import Lowered
from gsrewrite.sampling.levels import Level, attend
from gsrewrite.sampling.precision import real_type
from gsrewrite.sampling.taps import Axis


def lower(b: Builder, attention: Attention) -> Lowered:
    dtype = real_type(b, attention.value, attention.locations)
    batch, heads = (b.size((attention.value, a), (attention.locations, a)) for a in (0, 2))
    queries, points = (b.size((attention.locations, a), (attention.weights, a)) for a in (1, 4))
    depth, each = b.size((attention.value, 3)), [1] * attention.levels

    def by_level(tensor: Value, per_point: int) -> list[Value]:
        tensor = tensor.cast(dtype).reshape(
            batch, queries, heads, points * (attention.levels * per_point)
        )
        tensor = tensor.transpose(3, 0, 2, 1)
        return tensor.reshape(attention.levels, points, per_point, batch * heads * queries).split(
            0, each
        )

    levels, shape = [], (points, batch * heads, queries)
    tensors = (
        by_level(b.coordinates(attention.locations), 2),
        by_level(b.pixels(attention.weights), 1),
    )
    for i, (locations, weights) in enumerate(zip(*tensors)):
        x, y = (coordinate.reshape(*shape) for coordinate in locations.split(2, [1, 1]))
        sizes = b.entry(attention.shapes, 2 * i), b.entry(attention.shapes, 2 * i + 1)
        axes = [Axis(size, c, cast(size, dtype), -0.5) for size, c in zip(sizes, (y, x))]
        levels.append(Level(axes, weights.reshape(*shape), b.entry(attention.starts, i), points))

    total, method = attend(b, attention.value, levels, batch, heads, queries)
    total = total.reshape(batch, heads, queries, depth).transpose(0, 2, 1, 3)
    total = total.reshape(batch, queries, heads * depth) if attention.merge_heads else total
    return Lowered(total.cast(attention.value.dtype), method)
