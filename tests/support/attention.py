"""Deformable attention from transformers, exported by PyTorch."""

import io
import warnings

import numpy as np
import onnx

from tests.support.optional import need
from tests.support.recorded import recorded


def attention_inputs(levels, queries, *, batch=1, heads=8, depth=32, points=4):
    rng, pixels = np.random.default_rng(0), sum(height * width for height, width in levels)
    each = (batch, queries, heads, len(levels), points)
    feeds = {
        "value": rng.standard_normal((batch, pixels, heads, depth)),
        "locations": rng.uniform(-0.025, 1.025, (*each, 2)),
        "weights": rng.dirichlet(np.ones(len(levels) * points), each[:3]).reshape(each),
    }
    return {name: array.astype(np.float32) for name, array in feeds.items()}


def attention_module(levels):
    torch, source = need("torch"), need("transformers.models.rt_detr.modeling_rt_detr")

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.attend = source.MultiScaleDeformableAttention()

        def forward(self, value, locations, weights):
            return self.attend(value, None, levels, None, locations, weights, 64)

    return Block().eval()


@recorded
def export_attention(levels, feeds, *, dynamo=False, dynamic=False):
    """With `dynamic`, the batch and the number of queries stay open."""
    torch = need("torch")
    arguments = tuple(torch.from_numpy(array) for array in feeds.values())
    axes = {name: {0: "batch"} | ({} if name == "value" else {1: "queries"}) for name in feeds}
    options = {"dynamic_shapes" if dynamo else "dynamic_axes": axes} if dynamic else {}
    options |= {"input_names": list(feeds), "opset_version": 18, "dynamo": dynamo, "verbose": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        file = None if dynamo else io.BytesIO()
        program = torch.onnx.export(attention_module(levels), arguments, file, **options)
    return program.model_proto if dynamo else onnx.load_from_string(file.getvalue())
