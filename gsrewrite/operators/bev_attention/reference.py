import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.attention.reference import deformable_attention
from gsrewrite.operators.bev_attention.description import BevAttention


def evaluate(attention: BevAttention, feeds: Feeds) -> Array:
    value, shapes = feeds[attention.value.name], feeds[attention.shapes.name].astype(np.int64)
    anchors = feeds[attention.anchors.name].astype(np.float64)
    lead = (*anchors.shape[:2], value.shape[2])
    each = (*lead, attention.levels, attention.points)
    anchors = anchors.reshape(*lead[:2], 1, 1, attention.anchor_count, 2)
    anchors = anchors[..., np.arange(attention.points) % attention.anchor_count, :]
    locations = anchors + feeds[attention.offsets.name].reshape(*each, 2) / shapes[:, None, ::-1]
    logits = feeds[attention.logits.name].astype(np.float64).reshape(each)
    powers = np.exp(logits - logits.max((3, 4), keepdims=True))
    weights, areas = powers / powers.sum((3, 4), keepdims=True), shapes.prod(1)
    return deformable_attention(value, shapes, areas.cumsum() - areas, locations, weights)
