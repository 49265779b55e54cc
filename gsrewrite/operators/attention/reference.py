import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.attention.description import Attention
from gsrewrite.operators.interpolation import grid_sample


def evaluate(attention: Attention, feeds: Feeds) -> Array:
    tensors = attention.value, attention.shapes, attention.starts, attention.locations
    result = deformable_attention(*(feeds[t.name] for t in (*tensors, attention.weights)))
    batch, queries, heads, depth = result.shape
    return result.reshape(batch, queries, heads * depth) if attention.merge_heads else result


def deformable_attention(
    value: Array, shapes: Array, starts: Array, locations: Array, weights: Array
) -> Array:
    """Sum weighted samples of value (N, S, M, D) at locations (N, Q, M, L, P, 2): (N, Q, M, D)."""
    batch, _, heads, depth = value.shape
    result = np.zeros((batch, locations.shape[1], heads, depth))
    for level, ((height, width), start) in enumerate(zip(shapes, starts)):
        for head in range(heads):
            pixels = value[:, start : start + height * width, head]
            image = pixels.transpose(0, 2, 1).reshape(batch, depth, height, width)
            grid = 2 * locations[:, :, head, level].astype(np.float64) - 1
            samples = grid_sample(image, grid, "linear", "zeros", False)
            result[:, :, head] += np.einsum("ndqp,nqp->nqd", samples, weights[:, :, head, level])
    return result
