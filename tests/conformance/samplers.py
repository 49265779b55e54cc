"""GridSample cases. Each model holds two nodes, one for each value of align_corners.

All finite inputs are exact in float16, so that a device that rounds them loses nothing.
"""

import copy
from dataclasses import replace

import numpy as np
from onnx import helper, numpy_helper

from tests.conformance.judge import Case, Run
from tests.support import make_model, tensor_type
from tests.support import oracles as reference

OUTPUTS = {"unaligned": False, "aligned": True}
OUTSIDE = [-7.375, -3, 3, 6.125]  # some take more than one reflection
FAR = [*OUTSIDE, -1000.5, 500.5]
HOSTILE = [*FAR, np.nan, np.inf, -np.inf, 1e30, -1e30]


def sampler_case(sizes, mode, padding, opset, beyond=HOSTILE):
    """`sizes` holds (X's shape, the grid's points) for each run. The grids hold `beyond`."""
    runs = [_run(shape, points, mode, padding, beyond) for shape, points in sizes]
    extent = max(sizes[0][0][2:]) * (4 if padding == "reflection" else 1)
    return replace(_with_samplers(runs, mode, padding, opset), extent=extent)


def spoiled_edges(shape, points, mode, opset):
    """With zeros padding, a point outside gives 0 even if no edge pixel is finite."""
    x = np.resize(np.float32([np.nan, np.inf, -np.inf]), shape)
    grid = make_grid(np.random.default_rng(0), (shape[0], *points, len(points)), FAR)
    outside = (np.abs(grid) >= 3).any(axis=-1)[:, None].repeat(shape[1], axis=1)
    expected = dict.fromkeys(OUTPUTS, np.where(outside, 0, np.nan))
    return _with_samplers([Run({"x": x, "grid": grid}, expected)], mode, "zeros", opset)


def _with_samplers(runs, mode, padding, opset):
    spelling = mode if opset >= 20 or mode == "nearest" else f"bi{mode}"
    options = {"mode": spelling, "padding_mode": padding}
    nodes = [
        helper.make_node("GridSample", ["x", "grid"], [y], y, align_corners=int(aligned), **options)
        for y, aligned in OUTPUTS.items()
    ]
    return case_of(nodes, runs, opset)


def case_of(nodes, runs, opset, constants=None):
    """Build the model, dynamic on each axis that differs between the runs.

    Axes that have the same size in every run share a name, as an exporter would have it.
    """

    def declare(arrays, dtype):
        axes = zip(*(array.shape for array in arrays))
        return dtype, [s[0] if len(set(s)) == 1 else "d" + "_".join(map(str, s)) for s in axes]

    inputs = {k: declare([r.feed[k] for r in runs], v.dtype) for k, v in runs[0].feed.items()}
    outputs = {k: declare([r.expected[k] for r in runs], np.float32) for k in runs[0].expected}
    return Case(make_model(nodes, inputs, outputs, opset=opset, constants=constants), runs)


def flattened(case, most_axes):
    """Tensors of more axes than a runtime can pass come and go as rows, as next to a Linear."""
    model, first = copy.deepcopy(case.model), case.runs[0]
    graph = model.graph

    def rows(array):
        return array.reshape(*array.shape[:2], -1) if array.ndim > most_axes else array

    def each(arrays):
        return {name: rows(array) for name, array in arrays.items()}

    for info in (*graph.input, *graph.output):
        name, array = info.name, (first.feed | first.expected)[info.name]
        if array.ndim <= most_axes:
            continue
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [f"{name}_whole" if old == name else old for old in names]
        fed = name in first.feed
        source, result = (name, f"{name}_whole") if fed else (f"{name}_whole", name)
        shape = np.array(array.shape if fed else rows(array).shape)
        graph.initializer.append(numpy_helper.from_array(shape, f"{name}_shape"))
        reshape = helper.make_node("Reshape", [source, f"{name}_shape"], [result])
        graph.node.insert(0 if fed else len(graph.node), reshape)
        info.CopyFrom(tensor_type(name, (info.type.tensor_type.elem_type, rows(array).shape)))
    runs = [Run(each(run.feed), each(run.expected), each(run.ties)) for run in case.runs]
    return replace(case, model=model, runs=runs)


def make_grid(rng, shape, beyond):
    """Points inside, on edges, on ties and beyond, in random places.

    All are multiples of 1/1024, so that pixel positions are exact in float32 and nearest mode has
    one right answer.
    """
    grid = rng.integers(-1400, 1400, shape) / 1024
    values = grid.reshape(-1)
    special = np.resize([*beyond, *np.arange(-12, 13) / 8], values.size // 3)
    values[rng.permutation(values.size)[: len(special)]] = special
    return grid.astype(np.float32)


def _run(shape, points, mode, padding, beyond):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, shape).astype(np.float16).astype(np.float32)
    grid = make_grid(rng, (shape[0], *points, len(points)), beyond)
    # What a point that is not finite gives is left open. So is the reflection of 1e30.
    defined = (np.abs(grid) < (1e29 if padding == "reflection" else np.inf)).all(axis=-1)
    expected, ties = {}, {}
    for name, aligned in OUTPUTS.items():
        answer = reference.grid_sample(x, grid, mode, padding, aligned)
        expected[name] = np.where(defined[:, None], answer, np.nan)
        if mode == "nearest":
            ties[name] = _from_a_tie(grid, np.array(shape[:1:-1]), aligned)[:, None]
    return Run({"x": x, "grid": grid}, expected, ties)


def _from_a_tie(grid, sizes, aligned):
    with np.errstate(invalid="ignore"):
        position = (grid + 1) / 2 * (sizes - 1) if aligned else ((grid + 1) * sizes - 1) / 2
        return np.abs(position % 1 - 0.5).min(axis=-1)
