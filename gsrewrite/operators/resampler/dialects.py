from gsrewrite.errors import Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.operators.contract import floating, inputs, not_empty, only_attributes, shaped
from gsrewrite.operators.record import Dialect, Reading
from gsrewrite.operators.resampler.description import Resampler


def resampler(node: Node) -> Reading:
    only_attributes(node, "T")
    image, points = inputs(node, "data warp")
    image = not_empty("data", shaped("data", floating("data", image), *[None] * 4), slice(1, 3))
    if (points.rank or 0) < 2:
        raise Refusal("its warp is not known to have the shape (N, ..., 2)")
    points = shaped(
        "warp", floating("warp", points), image.static(0), *[None] * (len(points.dims) - 2), 2
    )
    return Reading(Resampler(image, points))


NAMES: dict[str, Dialect] = dict.fromkeys(["Resampler", "Addons>Resampler"], resampler)
