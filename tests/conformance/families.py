"""One small model of each family besides GridSample.

To add one, write a function of (the batch size of each run, the opset) that returns a Case, and
give it a line in suite.FAMILIES.
"""

from dataclasses import replace

import numpy as np
from onnx import helper

from tests.conformance.judge import Run
from tests.conformance.samplers import case_of
from tests.support import oracles as reference
from tests.support.dialects import cached_case
from tests.support.dialects.case import Draw
from tests.support.dialects.roi_align import standard

LEVELS, STARTS, PIXELS = np.array([(6, 8), (3, 4)]), np.array([0, 48]), 60
QUERIES, HEADS, HEAD_SIZE, POINTS = 5, 2, 32, 4
COMPUTED = 3e-2  # the tolerance where a float16 device itself works out the positions
TURNED = 2e-3  # WebGPU promises a sine only to 2^-11


def uniform(shape, low=-1.0, high=1.0):
    """Multiples of 1/1024 that are exact in float16."""
    values = np.random.default_rng(shape).uniform(low, high, shape)
    return (np.round(values * 1024) / 1024).astype(np.float16).astype(np.float32)


class Graph:
    """Writes a model one operator at a time."""

    def __init__(self, opset):
        self.opset, self.nodes, self.constants = opset, [], {}

    def op(self, kind, *inputs, count=1, **attributes):
        """An input that is no name is a constant. From opset 13, so are `axes` and `split`."""
        keys = ("axes", "split") if self.opset >= 13 else ()
        moved = [attributes.pop(key) for key in keys if key in attributes]
        names = [
            each if isinstance(each, str) else self._constant(each) for each in (*inputs, *moved)
        ]
        outputs = [f"{kind}{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs if count > 1 else outputs[0]

    def case(self, runs):
        """The last node gives the output "y"."""
        self.nodes[-1].output[0] = "y"
        return case_of(self.nodes, runs, self.opset, self.constants)

    def _constant(self, value):
        self.constants[name := f"constant{len(self.constants)}"] = np.array(value)
        return name


def shared_image(batches, opset):
    """Two samplers read one image. An optimizer may take their Gathers for one and the same."""
    runs = []
    for batch in batches:
        x, grids = uniform((batch, 4, 10, 12)), uniform((2, batch, 5, 6, 2), -1.2, 1.2)
        first, second = (reference.grid_sample(x, g, "linear", "zeros", False) for g in grids)
        runs.append(Run({"x": x, "a": grids[0], "b": grids[1]}, {"y": first - second}))
    graph = Graph(opset)
    graph.op("Sub", graph.op("GridSample", "x", "a"), graph.op("GridSample", "x", "b"))
    return graph.case(runs)


def affine_grid(batches, opset, sizes=(4, 6)):
    """The size is a constant if static. Otherwise it is an image's shape, as exporters write it."""
    runs, rank = [], len(sizes)
    for batch in batches:
        theta, size = uniform((batch, rank, rank + 1)), (batch, 3, *sizes)
        feed = {"theta": theta} | ({"image": uniform(size)} if len(batches) > 1 else {})
        runs.append(Run(feed, {"y": reference.affine_grid(theta, size, False)}))
    node = helper.make_node("AffineGrid", ["theta", "size"], ["y"], "affine")
    if len(batches) == 1:
        return case_of([node], runs, opset, {"size": np.array(size)})
    return case_of([helper.make_node("Shape", ["image"], ["size"]), node], runs, opset)


def corr_sampler(batches, opset):
    runs = []
    for batch in batches:
        feed = {"volume": uniform((batch, 3, 5, 11)), "coords": uniform((batch, 1, 3, 5), -6, 16)}
        runs.append(Run(feed, {"y": reference.correlation_lookup(*feed.values(), 4)}))
    node = helper.make_node("CorrSampler", list(feed), ["y"], "corr", domain="gsrewrite", radius=4)
    return case_of([node], runs, opset)


def _attention_run(batch, queries=QUERIES):
    shape = (batch, queries, HEADS, len(LEVELS), POINTS)
    value = uniform((batch, PIXELS, HEADS, HEAD_SIZE))
    locations, weights = uniform((*shape, 2), -0.3, 1.3), uniform(shape, 0, 0.25)
    y = reference.deformable_attention(value, LEVELS, STARTS, locations, weights)
    return value, locations, weights, y


def attention_node(batches, opset, queries=QUERIES):
    runs = []
    for batch in batches:
        value, locations, weights, y = _attention_run(batch, queries)
        feed = {"value": value, "locations": locations, "weights": weights}
        runs.append(Run(feed, {"y": y.reshape(batch, queries, -1)}))
    inputs = ["value", "shapes", "starts", "locations", "weights"]
    op = "MMCVMultiScaleDeformableAttention"
    node = helper.make_node(op, inputs, ["y"], "attention", domain="mmdeploy")
    return case_of([node], runs, opset, {"shapes": LEVELS, "starts": STARTS})


def attention_block(batches, opset):
    """Deformable attention as PyTorch exports it: split by level, sample, stack, weigh and sum."""
    runs = []
    for batch in batches:
        value, locations, weights, y = _attention_run(batch)
        images = batch * HEADS
        grids = (2 * locations - 1).transpose(3, 0, 2, 1, 4, 5).reshape(-1, images, QUERIES, 4, 2)
        feed = {"value": value} | {f"grid{level}": grid for level, grid in enumerate(grids)}
        feed["weights"] = weights.swapaxes(1, 2).reshape(images, 1, QUERIES, -1)
        runs.append(Run(feed, {"y": y.transpose(0, 2, 3, 1).reshape(images, HEAD_SIZE, QUERIES)}))

    graph = Graph(opset)
    op = graph.op
    batch, images = (batch, images) if len(batches) == 1 else (-1, -1)
    parts = op("Split", "value", count=len(LEVELS), axis=1, split=LEVELS.prod(axis=1).tolist())
    sampled = []
    for level, (part, (height, width)) in enumerate(zip(parts, LEVELS.tolist())):
        rows = op("Reshape", part, [batch, height * width, HEADS * HEAD_SIZE])
        planes = op("Transpose", rows, perm=[0, 2, 1])
        image = op("Reshape", planes, [images, HEAD_SIZE, height, width])
        sampled.append(op("Unsqueeze", op("GridSample", image, f"grid{level}"), axes=[3]))
    stacked = op("Concat", *sampled, axis=3)
    samples = op("Reshape", stacked, [images, HEAD_SIZE, QUERIES, len(LEVELS) * POINTS])
    op("ReduceSum", op("Mul", samples, "weights"), axes=[3], keepdims=0)
    return graph.case(runs)


def deform_conv(batches, opset, groups=2):
    geometry = {"strides": [2, 1], "pads": [1, 2, 1, 2], "dilations": [1, 2]}
    constants = {"w": uniform((4, 6 // groups, 3, 2), -0.3, 0.3), "bias": uniform((4,))}
    runs = []
    for batch in batches:
        x, mask = uniform((batch, 6, 6, 7)), uniform((batch, 18, 3, 9), 0, 1)
        offset = uniform((batch, 36, 3, 9), -2.5, 2.5)
        operands = (x, constants["w"], offset, constants["bias"], mask)
        y = reference.deform_conv(*operands, **geometry, groups=groups, offset_groups=3)
        runs.append(Run({"x": x, "offset": offset, "mask": mask}, {"y": y}))
    inputs = ["x", "w", "offset", "bias", "mask"]
    options = geometry | {"kernel_shape": [3, 2], "group": groups, "offset_group": 3}
    node = helper.make_node("DeformConv", inputs, ["y"], "conv", **options)
    return case_of([node], runs, opset, constants)


def window(batches, opset):
    """RAFT's lookup: a square of whole-pixel steps around each centre."""
    steps = np.stack(np.meshgrid(*[np.arange(-2, 3)] * 2, indexing="ij"), -1).astype(np.float32)
    scale, runs = np.float32([2 / 16, 2 / 8]), []
    for batch in batches:
        x, centres = uniform((8 * batch, 1, 9, 17)), uniform((8 * batch, 1, 1, 2), -2, 12)
        y = reference.grid_sample(x, (centres + steps) * scale - 1, "linear", "zeros", True)
        runs.append(Run({"x": x, "centres": centres}, {"y": y}))
    graph = Graph(opset)
    points = graph.op("Mul", graph.op("Add", "centres", steps[None]), scale)
    graph.op("GridSample", "x", graph.op("Sub", points, np.float32(1)), align_corners=1)
    return graph.case(runs)


def warp(batches, opset):
    """Pixel positions plus a flow, normalised and then made channels-last."""
    pixels = np.stack(np.meshgrid(np.arange(17), np.arange(9)))[None].astype(np.float32)
    scale, runs = np.float32([2 / 16, 2 / 8]).reshape(1, 2, 1, 1), []
    for batch in batches:
        x, flow = uniform((batch, 3, 9, 17)), uniform((batch, 2, 9, 17), -3, 3)
        grid = ((pixels + flow) * scale - 1).transpose(0, 2, 3, 1)
        y = reference.grid_sample(x, grid, "linear", "zeros", True)
        runs.append(Run({"x": x, "flow": flow}, {"y": y}))
    graph = Graph(opset)
    grid = graph.op("Sub", graph.op("Mul", graph.op("Add", "flow", pixels), scale), np.float32(1))
    graph.op("GridSample", "x", graph.op("Transpose", grid, perm=[0, 2, 3, 1]), align_corners=1)
    return replace(graph.case(runs), half_tolerance=COMPUTED)


def dialect(name, batches, opset):
    """A case of the operators' own tests. The second run differs in more sizes than the batch."""
    cases = [cached_case(name, variant) for variant in range(len(batches))]
    runs = [Run(case.feeds, {"y": case.expected}) for case in cases]
    constants = {each: cases[0].inputs[each] for each in cases[0].constants}
    case = replace(case_of([cases[0].node()], runs, opset, constants), half_tolerance=COMPUTED)
    return replace(case, tolerance=TURNED) if "rotate" in name else case


def roi_align(batches, opset, mode="avg", ratio=2):
    """The standard node. Its answer is that of ONNX Runtime's kernel."""
    make = standard(opset >= 16, mode=mode, sampling_ratio=ratio)
    cases = [make(Draw(variant)) for variant in range(len(batches))]
    if opset < 16:
        del cases[0].attributes["coordinate_transformation_mode"]
    for case in cases if ratio == 0 else ():
        case.expected[1:3] = np.nan  # a box without area has no sample, and runtimes differ on it
    runs = [Run(case.feeds, {"y": case.expected}) for case in cases]
    return replace(case_of([cases[0].node()], runs, opset), half_tolerance=COMPUTED)
