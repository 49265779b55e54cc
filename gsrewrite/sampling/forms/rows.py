"""Gather whole rows of channels, all corners at once. X is first made channels-last, if need be."""

import numpy as np

from gsrewrite.emit import quirks
from gsrewrite.emit.labelled import Labelled, label
from gsrewrite.emit.value import Size, Value, known
from gsrewrite.sampling import TAPS, Samples, Sampling, tiles
from gsrewrite.sampling.corners import corners, firsts, total, with_margin
from gsrewrite.sampling.precision import index_type


def applies(s: Sampling) -> bool:
    """A copy of X pays only if it is small beside what is read from it."""
    image, least = s.image, s.builder.profile.tuning.rows_from
    if not image.value.has("Gather") or image.order.endswith("c"):
        return image.value.has("Gather")
    few_reads = 0 < 3 * s.reads * known(s.coordinates["p"]) < known(image["s"])
    return known(image["c"]) >= least and not few_reads


def cost(s: Sampling) -> int:
    return 3


def build(asked: Sampling) -> Samples:
    s = with_margin(asked, asked.reads, TAPS[asked.mode])
    b, at, tuning = s.builder, s.coordinates, s.builder.profile.tuning
    image = s.image if s.image.order.endswith("c") else s.image.relabel(n="n", h="h", s="s", c="c")
    channels, length = image["c"], image["nhs"]
    table = Labelled(
        image.value, {letter: size for letter, size in image.sizes.items() if letter != "c"}
    )

    # Beside the rows, indices and weights are small: they are computed once, and then cut.
    first = firsts(table, index_type(b.profile, length), table.stride)
    found = corners(s, at.arrange("r", "g", "nh", "p"), first, table.stride("s"), at["nh"], at["p"])
    weight = found.weight
    if s.weights:
        weight = s.weights.arrange("", "g", "nh", "p") * (weight or 1)
    count = found.count * at["g"]
    many = known(count, channels) >= (tuning.matmul_from or float("inf"))
    by_point = weight is not None and (at["g"] != 1 or many)

    def laid_out(x: Value, count: Size) -> Value:
        axes = ("", "i", "p", "k") if by_point else ("k", "i", "p", "")
        return label(x, k=count, i=at["nh"], p=at["p"]).arrange(*axes)

    def work(images: Size, points: Size, index: Value, *others: Value) -> Value:
        run = images * points
        shape = (run, count) if by_point else (count, run)
        rows = quirks.gather_rows(
            image.value, length, channels, index.reshape(*shape), *shape, channels
        ).cast(s.dtype)
        if by_point:
            rows = others[0].reshape(run, 1, count) @ rows
        elif weight is not None:
            rows = total(rows * _across(others[0], count, run, channels), 1, count, run * channels)
        rows = rows.reshape(images, points, channels)
        if found.coverage is not None:  # a weight of 0 would turn an infinite edge pixel into NaN
            rows = quirks.zero_unless(rows, others[-1].reshape(images, points, 1), [1, 1, channels])
        return s.merge.apply(rows, images, points, channels) if s.merge else rows

    tensors = [laid_out(found.index, count)]
    tensors += [] if weight is None else [laid_out(weight.cast(s.dtype), count)]
    tensors += [] if found.coverage is None else [laid_out(found.coverage, 1)]
    parts = tiles.cut(s, s.reads * known(channels), 6 if by_point else 12)
    rows = parts.map(work, tensors, 1, (0, 1))
    method = (
        "row Gather"
        + ", MatMul" * by_point
        + ", zero margin" * (s.image is not asked.image)
        + str(parts)
    )
    if s.merge:
        return Samples(s.merge.result(rows, s), method, merged=True)
    return Samples(label(rows, n=at["n"], h=at["h"], p=at["p"], c=channels), method)


def _across(weight: Value, count: Size, run: Size, channels: Size) -> Value:
    """Weights that multiply rows (count, run, C). A product with ones may beat broadcasting."""
    b = weight.builder
    if not 0 < known(channels) <= b.profile.tuning.repeats_up_to:
        return weight.reshape(count, run, 1)
    ones = b.constant(np.ones((1, known(channels))), weight.dtype)
    return (weight.reshape(count * run, 1) @ ones).reshape(count, run, channels)
