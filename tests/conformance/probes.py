"""Sampler nodes as exporters write them, to see what a runtime makes of each."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.conformance import families
from tests.conformance.judge import Run
from tests.conformance.samplers import FAR, OUTSIDE, case_of, sampler_case
from tests.conformance.suite import SIZES, STANDARD_FROM
from tests.support import MODES, NEWEST_OPSET, PADDINGS
from tests.support import oracles as reference

OPSETS = (16, 20, 22)
FLOATS = ("float32", "float16", "float64")
# Of X and the grid
TYPES = [
    ("float16",) * 2,
    ("float64",) * 2,
    ("float32", "float64"),
    ("float16", "float32"),
    ("float32", "float16"),
]


def probes():
    """By name, the functions that make each case."""
    every = [*_grid_samples(), *_affine_grids(), *_deform_convs(), *_roi_aligns()]
    return {
        f"{name}, opset {opset}": partial(make, opset)
        for name, opset, make in every
        if opset <= NEWEST_OPSET
    }


def _grid_samples():
    yield "GridSample 3-D", 20, _line
    for rank, opset in itertools.product(SIZES, OPSETS):
        title = f"GridSample {rank}-D"
        for mode, padding in itertools.product(MODES, PADDINGS):
            if opset == STANDARD_FROM[rank] or padding == "border":
                yield f"{title} {mode} {padding}", opset, partial(_sampler, rank, mode, padding)
        linear = partial(_sampler, rank, "linear", "zeros")
        yield f"{title} without mode", opset, partial(_without_mode, linear)
        if opset >= STANDARD_FROM[rank]:
            for types in TYPES:
                yield f"{title} {' with '.join(types)}", opset, partial(_retyped, linear, types)
        if opset == STANDARD_FROM[rank]:
            yield f"{title} dynamic", opset, partial(linear, batches=[2, 3])
            yield f"{title} uint8", opset, partial(_labels, rank)
    for rank, mode, opset in [
        *((4, mode, 13) for mode in MODES),
        (4, "linear", 20),
        (5, "linear", 13),
    ]:
        contrib = partial(_contrib, rank, mode)
        yield f"com.microsoft::GridSample {rank}-D {mode}", opset, contrib
    for types in TYPES[:2]:
        contrib = partial(_retyped, partial(_contrib, 4, "linear"), types)
        yield f"com.microsoft::GridSample {types[0]}", 13, contrib


def _line(opset):
    return sampler_case([((2, 3, 8), (30,))], "linear", "zeros", opset, FAR)


def _sampler(rank, mode, padding, opset, batches=(2,)):
    (_, *shape), points = SIZES[rank][0]
    beyond = OUTSIDE if padding == "reflection" else FAR
    return sampler_case([((n, *shape), points) for n in batches], mode, padding, opset, beyond)


def _labels(rank, opset):
    case = _sampler(rank, "nearest", "zeros", opset)
    (run,) = case.runs
    feed = run.feed | {"x": np.floor(100 * np.abs(run.feed["x"]))}
    expected = {name: np.floor(100 * np.abs(y.astype("f"))) for name, y in run.expected.items()}
    runs = [replace(run, feed=feed, expected=expected)]
    return _retyped(lambda _: replace(case, runs=runs), ("uint8", "float32"), opset)


def _without_mode(make, opset):
    case = make(opset)
    for node in case.model.graph.node:
        node.attribute.remove(next(each for each in node.attribute if each.name == "mode"))
    return case


def _contrib(rank, mode, opset):
    case = _sampler(rank, mode, "border", 16)
    case.model.opset_import[0].version = opset
    case.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    case.model.ir_version = helper.find_min_ir_version_for(case.model.opset_import[:1])
    for node in case.model.graph.node:
        node.domain = "com.microsoft"
    return case


def _retyped(make, types, opset):
    """The first float input, the constants and the outputs take the first type; others the last."""
    case = make(opset)
    graph, first = case.model.graph, np.dtype(types[0])
    names = [name for name, array in case.runs[0].feed.items() if array.dtype.kind == "f"]
    wanted = {name: np.dtype(types[-1]) for name in names} | {names[0]: first}
    wanted |= {output.name: first for output in graph.output}
    for value in (*graph.input, *graph.output):
        if value.name in wanted:
            value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(wanted[value.name])
    for tensor in graph.initializer:
        if (array := numpy_helper.to_array(tensor)).dtype.kind == "f":
            tensor.CopyFrom(numpy_helper.from_array(array.astype(first), tensor.name))
    runs = [
        replace(run, feed={k: v.astype(wanted.get(k, v.dtype)) for k, v in run.feed.items()})
        for run in case.runs
    ]
    return replace(case, runs=runs, tolerance=2e-2 if "float16" in types else case.tolerance)


def _affine_grids():
    yield "AffineGrid 4x6", 22, partial(_affine_grid, 2, (4, 6), 0)
    for sizes, aligned in itertools.product([(4, 6), (1, 6), (3, 4, 5), (3, 4, 1)], [0, 1]):
        name = f"AffineGrid {'x'.join(map(str, sizes))}{' aligned' * aligned}"
        yield name, 20, partial(_affine_grid, 2, sizes, aligned)
    for batch, sizes, dtype in itertools.product([1, 2], [(5, 6), (2, 5, 6)], FLOATS):
        make = partial(_affine_grid, batch, sizes, 0)
        yield (
            f"AffineGrid {len(sizes)}-D {dtype} at batch {batch}",
            20,
            partial(_retyped, make, [dtype]),
        )


def _affine_grid(batch, sizes, aligned, opset):
    theta, size = families.uniform((batch, len(sizes), len(sizes) + 1)), (batch, 3, *sizes)
    run = Run({"theta": theta}, {"y": reference.affine_grid(theta, size, bool(aligned))})
    node = helper.make_node("AffineGrid", ["theta", "size"], ["y"], align_corners=aligned)
    return case_of([node], [run], opset, {"size": np.array(size)})


def _deform_convs():
    for pads in ([1, 1, 1, 1], [0, 1, 2, 0]):
        yield f"DeformConv with pads {pads}", 19, partial(_plain_deform_conv, pads)
    for opset in (19, 22):
        yield "DeformConv in one group", opset, partial(families.deform_conv, [2], groups=1)
        for dtype in FLOATS:
            make = partial(_retyped, partial(families.deform_conv, [2]), [dtype])
            yield f"DeformConv {dtype}", opset, make


def _plain_deform_conv(pads, opset):
    """No bias and no mask."""
    points = [size + before + after - 2 for size, before, after in zip((6, 7), pads, pads[2:])]
    x, offset = families.uniform((1, 3, 6, 7)), families.uniform((1, 18, *points), -2.5, 2.5)
    w = families.uniform((2, 3, 3, 3), -0.3, 0.3)
    geometry = {"strides": [1, 1], "pads": pads, "dilations": [1, 1]}
    y = reference.deform_conv(x, w, offset, None, None, **geometry, groups=1, offset_groups=1)
    node = helper.make_node("DeformConv", ["x", "w", "offset"], ["y"], pads=pads)
    return case_of([node], [Run({"x": x, "offset": offset}, {"y": y})], opset, {"w": w})


def _roi_aligns():
    for opset, mode, ratio, aligned in itertools.product(
        (10, 16, 22), ("avg", "max"), (0, 2), (0, 1)
    ):
        if opset > 10 or not aligned:
            name = f"RoiAlign {mode} ratio {ratio}{' aligned' * aligned}"
            yield name, opset, partial(_roi_align, mode, ratio, aligned)
    for opset, dtype in itertools.product((16, 22), FLOATS[1:]):
        yield (
            f"RoiAlign {dtype}",
            opset,
            partial(_retyped, partial(_roi_align, "avg", 2, 1), [dtype]),
        )


def _roi_align(mode, ratio, aligned, opset):
    """The boxes are large, less than a pixel wide, partly outside and empty. onnx is the oracle."""
    boxes = [[1, 2, 17.5, 14], [6.25, 3, 7, 4.5], [-5.25, -3.5, 9, 11], [12, 8.5, 30.25, 25]]
    boxes.append([5, 7, 5, 7])
    feed = {"x": families.uniform((2, 3, 10, 12)), "rois": np.float32(boxes)}
    feed["images"] = np.int64([1, 0, 0, 1, 0])
    options = {"mode": mode, "sampling_ratio": ratio, "spatial_scale": 0.5}
    options |= {"output_height": 2, "output_width": 3}
    corners = {"coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel"}

    def case(expected, opset):
        attributes = options | (corners if opset >= 16 else {})
        node = helper.make_node("RoiAlign", list(feed), ["y"], **attributes)
        return case_of([node], [Run(feed, {"y": expected})], opset)

    (y,) = ReferenceEvaluator(case(np.zeros((5, 3, 2, 3)), 16).model).run(None, feed)
    return case(y, opset)
