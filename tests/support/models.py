"""Small models, their inputs, and what is in them."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.optional import missing

NEWEST_OPSET = onnx.defs.onnx_opset_version()
MODES = ("linear", "nearest", "cubic")
PADDINGS = ("zeros", "border", "reflection")
OPTIONS = list(itertools.product(MODES, PADDINGS, [False, True]))


def in_turn(rows, *columns):
    """Each row once, with the next entry of each column: a small share of their product.

    A column's turn slips after each round, so that it does not keep step with the others.
    """
    return [
        (row, *(each[(i + k * (i // len(each))) % len(each)] for k, each in enumerate(columns, 1)))
        for i, row in enumerate(rows)
    ]


def tensor_type(name, spec):
    """Declare a tensor from an example array, or from (dtype, shape) with symbolic sizes."""
    dtype, shape = (spec.dtype, spec.shape) if isinstance(spec, np.ndarray) else spec
    kind = dtype if isinstance(dtype, int) else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)


def make_model(nodes, inputs, outputs, *, opset=17, constants=None, functions=()):
    """Build a model. `inputs` and `outputs` map names to what `tensor_type` takes."""
    if opset > NEWEST_OPSET:
        missing(f"an onnx with opset {opset}")
    graph = helper.make_graph(
        nodes,
        "test",
        [tensor_type(*item) for item in inputs.items()],
        [tensor_type(*item) for item in outputs.items()],
        [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()],
    )
    standard = [helper.make_opsetid("", opset)]
    domains = sorted({item.domain for item in [*nodes, *functions]} - {"", "ai.onnx"})
    return helper.make_model(
        graph,
        opset_imports=standard + [helper.make_opsetid(domain, 1) for domain in domains],
        functions=functions,
        ir_version=max(helper.find_min_ir_version_for(standard), 8 if functions else 0),
    )


def sampler_model(x, grid, mode="linear", padding="zeros", aligned=False, *, opset=20, dynamic=()):
    """One GridSample. `dynamic` holds the axes of X to leave open, and "points" for the grid's."""
    x_shape = [f"x{axis}" if axis in dynamic else size for axis, size in enumerate(x.shape)]
    points = [f"p{a}" if "points" in dynamic else size for a, size in enumerate(grid.shape[1:-1])]
    if opset < 20:
        mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    options = {"mode": mode, "padding_mode": padding, "align_corners": int(aligned)}
    return make_model(
        [helper.make_node("GridSample", ["x", "grid"], ["y"], "sampler", **options)],
        {"x": (x.dtype, x_shape), "grid": (grid.dtype, [x_shape[0], *points, grid.shape[-1]])},
        {"y": (x.dtype, x_shape[:2] + points)},
        opset=opset,
    )


def sampler_inputs(shape=(2, 3, 5, 7), points=(4, 6), *, reach=1.4, seed=0):
    """A random float32 image, and a grid of which some points fall outside it."""
    rng = np.random.default_rng(seed)
    grid = rng.uniform(-reach, reach, (shape[0], *points, len(shape) - 2))
    return rng.standard_normal(shape).astype(np.float32), grid.astype(np.float32)


def all_nodes(graph):
    """Every node of a model, graph or function, at any depth."""
    if isinstance(graph, onnx.ModelProto):
        return [node for body in (graph.graph, *graph.functions) for node in all_nodes(body)]
    nested = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return [*graph.node, *(node for body in nested for node in all_nodes(body))]


def op_types(model):
    return {node.op_type for node in all_nodes(model)}


X, GRID = sampler_inputs()
FEEDS = {"x": X, "grid": GRID}
# Declarations, as `tensor_type` takes them. SAMPLED is that of X sampled at GRID.
SAMPLED, IMAGE, ANY = (np.float32, [2, 3, 4, 6]), (np.float32, [None] * 4), (np.float32, None)
COUNT, FLAG = (np.int64, ()), (bool, ())


def sampler(x="x", y="y", grid="grid", *, op="GridSample", **options):
    return helper.make_node(op, [x, grid], [y], **options)


def model_of(*nodes, inputs=None, outputs=None, **options):
    """A model from FEEDS to "y". `inputs` adds to FEEDS or overrides them."""
    return make_model(nodes, FEEDS | (inputs or {}), outputs or {"y": SAMPLED}, **options)


def custom_model(op, domain="mmdeploy", opset=17, **attributes):
    """One node of any name, which reads FEEDS."""
    return model_of(sampler(op=op, name="sampler", domain=domain, **attributes), opset=opset)


def unary(op, shape, dtype=np.float32, **options):
    nodes = [helper.make_node(op, ["x"], ["y"])]
    return make_model(nodes, {"x": (dtype, shape)}, {"y": (dtype, shape)}, **options)
