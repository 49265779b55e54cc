"""The samplers that are measured."""

import numpy as np
from onnx import helper

from tests.support import make_model, sampler_model

# name: (X, the grid's points)
WORKLOADS = {
    "text": ((16, 1, 32, 100), (32, 100)),
    "bev": ((1, 100, 100, 100), (100, 100)),
    "decoder": ((8, 32, 80, 80), (300, 4)),
    "encoder": ((8, 32, 64, 64), (5376, 4)),
    "flow": ((2852, 1, 46, 62), (9, 9)),
    "stereo": ((19200, 1, 1, 160), (1, 9)),
    "frame": ((1, 3, 720, 1280), (720, 1280)),
    "portrait": ((1, 32, 16, 64, 64), (16, 64, 64)),
    "volume": ((1, 1, 96, 96, 96), (96, 96, 96)),
}
# The same families at other sizes, to show that the rules hold beyond those above.
OTHER_SIZES = {
    "text": ((8, 3, 48, 160), (32, 128)),
    "bev": ((1, 64, 128, 128), (128, 128)),
    "decoder": ((16, 32, 40, 40), (500, 4)),
    "encoder": ((8, 32, 48, 80), (5040, 4)),
    "flow": ((4096, 1, 32, 32), (7, 7)),
    "stereo": ((30720, 1, 1, 96), (1, 9)),
    "frame": ((1, 4, 540, 960), (540, 960)),
    "portrait": ((1, 16, 16, 48, 48), (16, 48, 48)),
    "volume": ((1, 2, 64, 80, 112), (64, 80, 112)),
}


def draw(shape, points):
    """A warp moves each pixel a little. Any other grid is uniform, and reaches just outside."""
    rng, size = np.random.default_rng(0), (shape[0], *points, len(points))
    if shape[2:] == points:
        centres = np.meshgrid(*((2 * np.arange(n) + 1) / n - 1 for n in points), indexing="ij")
        grid = np.stack(centres[::-1], -1) + rng.normal(0, 0.02, size)
    else:
        grid = rng.uniform(-1.05, 1.05, size)
    return {"x": rng.standard_normal(shape, np.float32), "grid": grid.astype(np.float32)}


def native(feeds, mode="linear", padding="zeros", dynamic=()):
    opset = 16 if feeds["x"].ndim == 4 else 20
    return sampler_model(feeds["x"], feeds["grid"], mode, padding, opset=opset, dynamic=dynamic)


def many(workload, count):
    """Samplers that share nothing, so that no pattern and no common step helps."""
    one, feeds, nodes = draw(*WORKLOADS[workload]), {}, []
    for index in range(count):
        feeds |= {f"{name}{index}": array for name, array in one.items()}
        nodes.append(helper.make_node("GridSample", [f"x{index}", f"grid{index}"], [f"y{index}"]))
    result = np.float32, (*one["x"].shape[:2], *one["grid"].shape[1:-1])
    return make_model(nodes, feeds, {node.output[0]: result for node in nodes}), feeds
