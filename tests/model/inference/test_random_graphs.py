"""Hold what is inferred against what ONNX Runtime computes. GSREWRITE_GRAPHS sets the rounds."""

import math
import os

import numpy as np

import gsrewrite
from tests.support import run, sampler_inputs
from tests.support.inference import inferred
from tests.support.models import IMAGE, sampler
from tests.support.oracles import linear
from tests.support.random_graphs import Graph

ROUNDS = int(os.environ.get("GSREWRITE_GRAPHS", 250))


def agrees(found, real, known):
    """Whether a size can be this number. `known` gathers the value of each name."""
    if found is None or isinstance(found, int | float):
        return found is None or found == real
    if all(name in known for name in found.names):
        return found.factor * math.prod(known[name] for name in found.names) == real
    if len(found.names) == 1:
        known[found.names[0]] = real // found.factor
    return real % found.factor == 0 and known.setdefault(found, real) == real


def test_every_inferred_size_is_the_real_one():
    static = total = 0
    for seed in range(ROUNDS):
        graph = Graph(seed).grow(5)
        tensors, known = inferred(graph.model()), {repr(k): v for k, v in graph.sizes.items()}
        for node in graph.nodes:
            for name in node.output:
                tensor, real = tensors[name], graph.values[name]
                pairs = list(zip(tensor.shape or (), real.shape))
                if tensor.content is not None:
                    pairs += zip(tensor.content.ravel().tolist(), real.ravel().tolist())
                assert tensor.rank in (None, real.ndim), (seed, node)
                assert all(agrees(*pair, known) for pair in pairs), (seed, node, pairs)
        if not graph.dynamic:
            total += 1
            static += tensors[graph.image].shape == graph.shape(graph.image)
    assert static > total / 2  # although the graphs seek out the corners


def test_a_sampler_after_a_random_graph():
    for seed in range(ROUNDS // 5):
        graph = Graph(f"sampled {seed}").grow(3)
        # A PRelu here may be invalid, and ONNX Runtime then plans its buffers wrongly.
        if graph.opset < 11 or any(node.op_type == "PRelu" for node in graph.nodes):
            continue
        image = graph.values[graph.image]
        grid = sampler_inputs(image.shape)[1]
        feeds = {name: graph.values[name] for name in graph.inputs} | {"grid": grid}
        try:
            (optimised,) = run(graph.model([], {"grid": grid}, {graph.image: IMAGE}), feeds)
        except Exception:  # onnx's wrong sizes can break the original too
            continue
        node = sampler(graph.image, domain="com.microsoft")
        result = gsrewrite.rewrite(graph.model([node], {"grid": grid}, {"y": IMAGE}))
        expected = linear(optimised, grid)
        np.testing.assert_allclose(run(result, feeds)[0], expected, 1e-3, 1e-3, err_msg=str(seed))
