"""gsrewrite::CorrSampler, which `gsrewrite.pytorch.export` writes for RAFT-Stereo's lookup."""

from gsrewrite import limits
from gsrewrite.model.nodes import Node
from gsrewrite.operators.contract import floating, ignored, inputs, not_empty, shaped, whole
from gsrewrite.operators.correlation.description import Correlation
from gsrewrite.operators.record import Dialect, Reading


def corr_sampler(node: Node) -> Reading:
    volume, coords = inputs(node, "volume coords")
    volume = not_empty("volume", shaped("volume", volume, None, None, None, None), slice(3, 4))
    coords = shaped("coords", coords, volume.static(0), None, volume.static(1), volume.static(2))
    radius = whole("radius", node.attribute("radius"), 0, limits.RADIUS)
    coords = not_empty("coords", floating("coords", coords), slice(1, 2))
    return Reading(Correlation(floating("volume", volume), coords, radius), ignored(node, "radius"))


NAMES: dict[str, Dialect] = {"CorrSampler": corr_sampler}
