"""Linear samplers that are written out with gathers, in the ways that projects paste them."""

import itertools
import math
from dataclasses import dataclass
from functools import partialmethod, reduce
from operator import add, mul

import numpy as np
from onnx import TensorProto, helper

from tests.support.models import make_model

FLOAT, INT = TensorProto.FLOAT, TensorProto.INT64
_RESULT_TYPES = {"Shape": INT} | dict.fromkeys(["Equal", "Greater", "Less"], TensorProto.BOOL)


class Graph:
    """Collects nodes. With `dynamic`, sizes are read by Shape and the inputs' axes are open."""

    def __init__(self, feeds, dynamic=False):
        self.feeds, self.dynamic, self.nodes, self.constants = feeds, dynamic, [], {}

    def input(self, name):
        return Wire(self, name)

    def wire(self, x, dtype=None):
        """A constant, or a vector from a list of sizes."""
        if isinstance(x, list) and any(isinstance(size, Wire) for size in x):
            return self.op("Concat", *(self.wire(size).to("Reshape", [1]) for size in x), axis=0)
        if isinstance(x, Wire):
            return x
        dtype = dtype or (FLOAT if np.asarray(x).dtype.kind == "f" else INT)
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.asarray(x, helper.tensor_dtype_to_np_dtype(dtype))
        return Wire(self, name, dtype)

    def op(self, op_type, *inputs, **attributes):
        wires, name = [self.wire(x) for x in inputs], f"/sampler/{op_type}_{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(op_type, [w.name for w in wires], [f"{name}_out"], name, **attributes)
        )
        dtype = _RESULT_TYPES.get(op_type, wires[op_type == "Where"].dtype)
        return Wire(self, f"{name}_out", attributes.get("to", dtype))

    def sizes(self, x, static):
        if not self.dynamic:
            return list(static)
        return [x.to("Shape").to("Gather", axis) for axis in range(len(static))]

    def model(self, result, rank, opset=16):
        (last,) = (node for node in self.nodes if node.output[0] == result.name)
        last.output[0] = "y"
        inputs = dict(self.feeds)
        for name, x in self.feeds.items() if self.dynamic else ():
            fixed = x.ndim - 1 if name == "grid" else None
            sizes = [n if a == fixed else f"{name}{a}" for a, n in enumerate(x.shape)]
            inputs[name] = x.dtype, sizes
        outputs = {"y": (np.float32, [None] * rank)}
        return make_model(self.nodes, inputs, outputs, opset=opset, constants=self.constants)


@dataclass(frozen=True)
class Wire:
    graph: Graph
    name: str
    dtype: int = FLOAT

    def to(self, op_type, *others, **attributes):
        return self.graph.op(op_type, self, *others, **attributes)

    def cast(self, dtype):
        return self if dtype == self.dtype else self.to("Cast", to=dtype)

    def like(self, x):
        return self.graph.wire(x, self.dtype).cast(self.dtype)

    def binary(self, op_type, swap, other):
        pair = [self, self.like(other)]
        return self.graph.op(op_type, *(pair[::-1] if swap else pair))

    __add__ = __radd__ = partialmethod(binary, "Add", False)
    __mul__ = __rmul__ = partialmethod(binary, "Mul", False)
    __sub__ = partialmethod(binary, "Sub", False)
    __rsub__ = partialmethod(binary, "Sub", True)
    __truediv__ = partialmethod(binary, "Div", False)
    __lt__ = partialmethod(binary, "Less", False)
    __gt__ = partialmethod(binary, "Greater", False)

    def clamp(self, low, high):
        """By Where, as mmcv does."""
        x = self.graph.op("Where", self < low, self.like(low), self)
        return self.graph.op("Where", x > high, self.like(high), x)


@dataclass(frozen=True)
class Spelling:
    """The default is mmcv's bilinear_grid_sample."""

    edges: str = "padded"  # or masked, which also gives zeros; or clamped, which gives a border
    gather: str = "GatherElements"  # or Gather, GatherND; or stacked: one for all corners
    units: str = "unaligned"  # or aligned, pixels
    planes: bool = False  # x, y and z are separate inputs
    channels_last: bool = False
    fault: str = ""

    @property
    def padding(self):
        return "border" if self.edges == "clamped" else "zeros"


def sample(g, image, coordinates, image_shape, points, how):
    """image (N, C, *sizes) at x, y and z of (N, *points) -> (N, C, *points)."""
    n, c, *sizes = image_shape
    rank, margin = len(sizes), int(how.edges == "padded")
    if margin:
        image = image.to("Pad", ([0, 0] + [1] * rank) * 2)
    lengths = [size + 2 * margin for size in sizes]
    axes = [_taps(x, n, size, how) for x, size in zip(coordinates[::-1], sizes)]

    def flat(places):
        strides = lengths[::-1] if how.fault == "stride" else lengths
        return reduce(lambda total, k: total * strides[k] + places[k], range(1, rank), places[0])

    def read(places):
        """From places (N, 1, P) to (N, C, P)."""
        if how.gather in ("GatherElements", "stacked"):
            index = flat(places).to("Expand", [1, c, 1])
            pixels = image.to("Reshape", [n, c, -1]).to("GatherElements", index, axis=2)
            pixels = pixels.to("Cast", to=FLOAT) if how.fault == "float32" else pixels
            return pixels * (pixels < 80).cast(FLOAT) if how.fault == "valid depth" else pixels
        last = image.to("Transpose", perm=[0, *range(2, rank + 2), 1])
        if how.gather == "GatherND":
            index = g.op("Concat", *places, axis=1).to("Transpose", perm=[0, 2, 1])
            return last.to("GatherND", index, batch_dims=1).to("Transpose", perm=[0, 2, 1])
        starts = g.op("Range", 0, n, 1).to("Reshape", [-1, 1, 1]) * reduce(mul, lengths)
        index = flat(places) if how.fault == "first image" else flat(places) + starts
        rows = last.to("Reshape", [-1, c]).to("Gather", index.to("Reshape", [n, -1]))
        return rows.to("Transpose", perm=[0, 2, 1])

    corners = [tuple(zip(*corner)) for corner in itertools.product(*axes)]
    if how.gather == "stacked":
        places = [g.op("Concat", *each, axis=2) for each in zip(*(p for p, _ in corners))]
        weights = g.op("Concat", *(reduce(mul, w) for _, w in corners), axis=2)
        terms = (read(places) * weights).to("Reshape", [n, c, 2**rank, -1])
        total = terms.to("ReduceSum", [2], keepdims=0)
    else:
        total = reduce(add, (read(places) * reduce(mul, weights) for places, weights in corners))
    return total.to("Reshape", [n, c, *points])


def indexed(g, image, x, y, sizes):
    """image (N, H, W) at x and y, which broadcast to (N, A, B), as `image[batch, y, x]` does."""
    total = 0
    starts = g.op("Range", 0, g.sizes(image, [0])[0], 1).to("Reshape", [-1, 1, 1]) * sizes[0]
    for dx, dy in itertools.product((0, 1), repeat=2):
        column, row = x.to("Floor") + dx, y.to("Floor") + dy
        weight = (1 - (x - column).to("Abs")) * (1 - (y - row).to("Abs"))
        index = (starts + row.clamp(0, sizes[0] - 1).cast(INT)) * sizes[1]
        index += column.clamp(0, sizes[1] - 1).cast(INT)
        total += image.to("Reshape", [-1]).to("Gather", index) * weight
    return total


def _taps(x, batch, size, how):
    """The index and the weight of the two pixels on one axis."""
    if how.units != "pixels":
        x = (x + 1) / 2 * (size - 1) if how.units == "aligned" else ((x + 1) * size - 1) / 2
    x, margin = x.to("Reshape", [batch, 1, -1]), int(how.edges == "padded")
    if how.fault == "epsilon":
        x = x.clamp(0, x.like(size) - 1.001)
    low = x.to("Floor")
    weights = [1 - (x - low), x - low]
    exact = [low.cast(INT) + margin, low.cast(INT) + (margin + 1)]
    if how.fault == "ceil":
        weights[0], exact[1] = x.to("Ceil") - x, x.to("Ceil").cast(INT) + margin
    top = {"short bound": size - 2, "traced bound": 5}.get(how.fault, size - 1) + 2 * margin
    places = [each.clamp(0, top) for each in exact]
    if how.fault == "weights after the clamp":
        weights = [places[1].cast(FLOAT) - margin - x, x - places[0].cast(FLOAT) + margin]
    if how.edges == "masked":
        weights = [w * a.to("Equal", b).cast(FLOAT) for w, a, b in zip(weights, exact, places)]
    return list(zip(places, weights))


def inputs(how, shape=(2, 3, 6, 8), points=(4, 5)):
    """The feeds, and the NCHW image and the normalized grid that they stand for."""
    rng, rank = np.random.default_rng(0), len(shape) - 2
    x = rng.standard_normal(shape, np.float32)
    grid = rng.uniform(-1.5, 1.5, (shape[0], *points, rank)).astype(np.float32)
    at = ((grid + 1) * np.float32(shape[:1:-1]) - 1) / 2 if how.units == "pixels" else grid
    feeds = {"image": np.ascontiguousarray(np.moveaxis(x, 1, -1)) if how.channels_last else x}
    planes = {name: at[..., k].copy() for k, name in enumerate("uvw"[:rank])}
    return feeds | (planes if how.planes else {"grid": at}), x, grid


def model(how, feeds, dynamic=False, opset=16):
    """From the feeds to "y", with the channels where the image has them."""
    g, rank = Graph(feeds, dynamic), feeds["image"].ndim - 2
    image, shape = g.input("image"), feeds["image"].shape
    if how.channels_last:
        image = image.to("Transpose", perm=[0, rank + 1, *range(1, rank + 1)])
        shape = (shape[0], shape[-1], *shape[1:-1])
    if how.planes:
        coordinates = [g.input(name) for name in "uvw"[:rank]]
        points = g.sizes(coordinates[0], feeds["u"].shape)[1:]
    else:
        coordinates = [g.input("grid").to("Gather", k, axis=-1) for k in range(rank)]
        points = g.sizes(g.input("grid"), feeds["grid"].shape)[1:-1]
    y = sample(g, image, coordinates, g.sizes(image, shape), points, how)
    if how.channels_last:
        y = y.to("Transpose", perm=[0, *range(2, rank + 2), 1])
    return g.model(y, rank + 2, opset)


def _mmcv(g, image, grid, image_shape, points, units):
    coordinates = [grid.to("Gather", k, axis=3) for k in range(2)]
    return sample(g, image, coordinates, image_shape, points, Spelling(units=units))


def mmcv_warp(height=720, width=1280, channels=3):
    """A frame, warped by a flow in pixels through mmcv's sampler: the model and its feeds."""
    rng, shape = np.random.default_rng(0), (1, channels, height, width)
    ys, xs = np.indices((1, height, width), np.float32)[1:]
    flow = np.stack([8 * np.sin(ys / 40), 8 * np.cos(xs / 40)], 1)
    g = Graph({"image": rng.random(shape, np.float32), "flow": flow})
    planes = [
        (g.input("flow").to("Gather", k, axis=1) + start) * 2 / (size - 1) - 1
        for k, (start, size) in enumerate([(xs[:, :1], width), (ys[:, :, :1], height)])
    ]
    grid = g.op("Concat", *(plane.to("Unsqueeze", [3]) for plane in planes), axis=3)
    return g.model(_mmcv(g, g.input("image"), grid, shape, shape[2:], "aligned"), 4), g.feeds


def mmcv_decoder(levels=((80, 80), (40, 40), (20, 20)), queries=300, heads=8, depth=32, points=4):
    """A DETR decoder's deformable attention with mmcv's sampler: the model and its feeds."""
    rng, each = np.random.default_rng(0), (1, queries, heads, len(levels), points)
    feeds = {
        "value": rng.standard_normal((1, sum(map(math.prod, levels)), heads, depth), np.float32),
        "locations": rng.uniform(-0.025, 1.025, (*each, 2)).astype(np.float32),
        "weights": rng.random(each, np.float32) / (len(levels) * points),
    }
    g, samples, start = Graph(feeds), [], 0
    grids = g.input("locations") * 2 - 1
    for k, level in enumerate(levels):
        rows = g.input("value").to("Slice", [start], [start := start + math.prod(level)], [1])
        shape = [heads, depth, *level]
        image = rows.to("Reshape", [1, -1, heads * depth]).to("Transpose", perm=[0, 2, 1])
        grid = grids.to("Gather", k, axis=3).to("Transpose", perm=[0, 2, 1, 3, 4])
        grid = grid.to("Reshape", [heads, queries, points, 2])
        sampled = _mmcv(g, image.to("Reshape", shape), grid, shape, (queries, points), "unaligned")
        samples.append(sampled.to("Unsqueeze", [3]))
    stacked = g.op("Concat", *samples, axis=3).to("Reshape", [heads, depth, queries, -1])
    weights = g.input("weights").to("Transpose", perm=[0, 2, 1, 3, 4])
    total = (stacked * weights.to("Reshape", [heads, 1, queries, -1])).to(
        "ReduceSum", [3], keepdims=0
    )
    result = total.to("Reshape", [1, heads * depth, queries]).to("Transpose", perm=[0, 2, 1])
    return g.model(result, 3), feeds
