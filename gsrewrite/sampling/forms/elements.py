"""Gather single elements from X as it lies in memory, all corners at once."""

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

    def work(
        images: Size, points: Size, first: Value, coordinates: Value, *weights: Value
    ) -> Value:
        found = corners(s, coordinates, first, image.stride("s"), images, points)
        count, run = found.count * terms, images * points
        pixels = read(image, found.index, count, run).cast(s.dtype)
        if factors := [each for each in (found.weight, *weights) if each is not None]:
            pixels = pixels * multiply(factors).cast(s.dtype).reshape(1, count, run)
        result = total(pixels, channels, count, run)
        if found.coverage is not None:  # a weight of 0 would turn an infinite edge pixel into NaN
            result = quirks.zero_unless(result, found.coverage.reshape(1, 1, run), [channels, 1, 1])
        return result.reshape(channels, images, points)

    parts = tiles.cut(s, s.reads * (known(channels) + 2), NODES)
    weights = [s.weights.arrange("", "g", "nh", "p")] if s.weights else []
    first = firsts(image, index_type(b.profile, *image.sizes.values()), image.stride)
    result = parts.map(work, [at.arrange("r", "g", "nh", "p"), *weights], 2, 1, [first])
    method = name(image) + ", zero margin" * (s.image is not asked.image) + str(parts)
    return Samples(label(result, c=channels, n=at["n"], h=at["h"], p=at["p"]), method)


def read(image: Labelled, index: Value, count: Size, run: Size) -> Value:
    """(C, count, run), from count·run indices into the first channel."""
    b, channels, length = index.builder, image["c"], image["nhcs"]
    elementwise = image.value.has("GatherElements")
    if image.order == "cs" and not (elementwise or b.suffers(Quirk.MERGES_GATHERS)):
        return image.arrange("c", "s").gather(index.reshape(count, run), axis=1)
    if channels != 1:
        offsets = b.arange(channels, index.dtype, cast(image.stride("c"), index.dtype))
        index = index.reshape(1, count * run) + offsets.reshape(channels, 1)
    if elementwise:
        index = index.reshape(1, channels * count * run)
        return (
            image.value.reshape(1, length)
            .apply("GatherElements", index, axis=1)
            .reshape(channels, count, run)
        )
    return quirks.gather_rows(image.value, length, 1, index, channels, count, run)


def name(image: Labelled) -> str:
    return "GatherElements" if image.value.has("GatherElements") else "flat Gather"
