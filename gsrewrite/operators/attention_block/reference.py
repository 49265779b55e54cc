import numpy as np

from gsrewrite.model.tensors import Array, Feeds
from gsrewrite.operators.attention_block.description import AttentionBlock
from gsrewrite.operators.interpolation import grid_sample


def evaluate(block: AttentionBlock, feeds: Feeds) -> Array:
    value, samples = feeds[block.value.name], []
    rest = value.reshape(*value.shape[:2], -1, block.depth).transpose(0, 2, 3, 1)
    for level in block.levels:
        shape = feeds[level.shape.name]
        pixels, rest = np.split(rest, [shape[2] * shape[3]], axis=3)
        grid = feeds[level.grid.name]
        samples.append(grid_sample(pixels.reshape(shape), grid, "linear", "zeros", False))
    return np.asarray((np.concatenate(samples, -1) * feeds[block.weights.name]).sum(-1))
