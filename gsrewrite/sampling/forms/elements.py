"""Gather single elements from X as it lies in memory, all corners at once."""

from collections.abc import Sequence

from gsrewrite.emit import quirks
from gsrewrite.emit.labelled import Labelled, label
from gsrewrite.emit.quirks import Quirk
from gsrewrite.emit.value import Size, Value, cast, known, multiply
from gsrewrite.sampling import TAPS, Samples, Sampling, tiles
from gsrewrite.sampling.corners import NODES, corners, firsts, total, with_margin
from gsrewrite.sampling.precision import index_type


def applies(s: Sampling) -> bool:
    return s.image.value.has("Gather")


def cost(s: Sampling) -> int:
    return 4


def build(asked: Sampling) -> Samples:
    s = with_margin(asked, asked.reads, TAPS[asked.mode])
    b, image, at = s.builder, s.image, s.coordinates
    channels, terms = image["c"], at["g"]
    # The channels lie where the result needs them, so that no Transpose follows.
    outer, inner = (channels, 1) if at["nh"] == 1 or channels == 1 else (1, channels)

    def work(
        images: Size, points: Size, first: Value, coordinates: Value, *weights: Value
    ) -> Value:
        found = corners(s, coordinates, first, image.stride("s"), images, points)
        count = found.count * terms
        shape = (1, count, images * points) if inner == 1 else (count * images, 1, points)
        if _thrashes(s, images):  # so take all corners of one image at a time
            index = found.index.transpose(2, 1, 0, 3)
            pixels = read(image, index, (images, 1, found.count, points), axis=1)
            pixels = pixels.transpose(2, 1, 0, 3).reshape(*shape).cast(s.dtype)
        else:
            pixels = read(image, found.index, shape, axis=0 if inner == 1 else 1).cast(s.dtype)
        if factors := [each for each in (found.weight, *weights) if each is not None]:
            pixels = pixels * multiply(factors).cast(s.dtype).reshape(*shape)
        result = total(pixels, outer, count, images * inner * points)
        result = result.reshape(images, channels, points)
        if found.coverage is None:
            return result
        # A weight of 0 would turn an infinite edge pixel into NaN.
        return quirks.zero_unless(
            result, found.coverage.reshape(images, 1, points), [1, channels, 1]
        )

    parts = tiles.cut(s, s.reads * (known(channels) + 2), NODES)
    weights = [s.weights.arrange("", "g", "nh", "p")] if s.weights else []
    first = firsts(image, index_type(b.profile, *image.sizes.values()), image.stride)
    result = parts.map(work, [at.arrange("r", "g", "nh", "p"), *weights], 2, (0, 2), [first])
    method = name(image) + ", zero margin" * (s.image is not asked.image) + str(parts)
    return Samples(label(result, n=at["n"], h=at["h"], c=channels, p=at["p"]), method)


def _thrashes(s: Sampling, images: Size) -> bool:
    """Whether many small images, read corner by corner, would each come from memory every time."""
    cache, pixels = s.builder.profile.tuning.cache, known(s.image["s"])
    plain = s.image["c"] == s.coordinates["g"] == 1 < s.reads and 1 not in s.levels[0].sizes
    return plain and 8 * pixels < cache < known(images) * pixels


def read(image: Labelled, index: Value, shape: Sequence[Size], axis: int) -> Value:
    """Indices into the first channel, read in all. `shape` has a 1 on the axis for the channels."""
    b, channels, length = index.builder, image["c"], image["nhcs"]
    elementwise = image.value.has("GatherElements")
    if image.order == "cs" and not (axis or elementwise or b.suffers(Quirk.MERGES_GATHERS)):
        return image.arrange("c", "s").gather(index.reshape(*shape[1:]), axis=1)
    full = [channels if each == axis else size for each, size in enumerate(shape)]
    index = index.reshape(*shape)
    if channels != 1:
        offsets = b.arange(channels, index.dtype, cast(image.stride("c"), index.dtype))
        index += offsets.reshape(*(channels if each == axis else 1 for each in range(len(shape))))
    if elementwise:
        table, index = image.value.reshape(1, length), index.reshape(1, multiply(full))
        return table.apply("GatherElements", index, axis=1).reshape(*full)
    return quirks.gather_rows(image.value, length, 1, index, *full)


def name(image: Labelled) -> str:
    return "GatherElements" if image.value.has("GatherElements") else "flat Gather"
