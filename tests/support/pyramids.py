"""Correlation pyramids: one built from plain nodes, and the spellings of well-known models."""

import io
import warnings

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.optional import need
from tests.support.recorded import recorded

LEVELS, RADIUS = 3, 2


def plain(sizes=(12, 16), channels=1, dtype=np.float32, batch=2, last=None):
    """RAFT's lookup without PyTorch, and its feeds. `last` changes options of the last level.

    An image of one row gives a stereo lookup. `batch` may be the name of a dynamic axis.
    """
    nodes, constants, rng = [], [], np.random.default_rng(0)

    def add(op_type, *inputs, **attributes):
        names = [x if isinstance(x, str) else constant(x) for x in inputs]
        nodes.append(helper.make_node(op_type, names, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(value):
        array = np.asarray(value)
        array = array.astype(dtype) if array.dtype.kind == "f" else array
        constants.append(numpy_helper.from_array(array, f"c{len(constants)}"))
        return constants[-1].name

    def lookup(level, centres="centres", divisors=1.0, radius=RADIUS, padding="zeros"):
        height, width = feeds[f"level{level}"].shape[2:]
        line = np.arange(-radius, radius + 1.0)
        steps = np.stack(np.meshgrid(line, line if height > 1 else [0.0], indexing="ij"), -1)
        centres = add("Reshape", add("Div", centres, divisors * 2.0**level), [-1, 1, 1, 2])
        points = add("Mul", add("Add", centres, steps[None]), 2.0)
        grid = add("Sub", add("Div", points, [width - 1.0, max(height - 1.0, 1)]), 1.0)
        samples = add("GridSample", f"level{level}", grid, align_corners=1, padding_mode=padding)
        return add("Reshape", samples, [-1, 3, 4, channels * steps.size // 2])

    count = 2 if isinstance(batch, str) else batch
    feeds = {name: rng.uniform(-2, 18, (count, 3, 4, 2)) for name in ("centres", "others")}
    for level in range(LEVELS):
        shape = (count * 12, channels, *(max(size >> level, 1) for size in sizes))
        feeds[f"level{level}"] = rng.uniform(-1, 1, shape)
    parts = [*map(lookup, range(LEVELS - 1)), lookup(LEVELS - 1, **last or {})]
    kind, inputs = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), []
    for name, x in feeds.items():
        first = f"{batch}_{len(x)}" if isinstance(batch, str) else len(x)
        inputs.append(helper.make_tensor_value_info(name, kind, [first, *x.shape[1:]]))
    output = helper.make_tensor_value_info(add("Concat", *parts, axis=-1), kind, [None] * 4)
    graph = helper.make_graph(nodes, "pyramid", inputs, [output], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model, {name: x.astype(dtype) for name, x in feeds.items()}


def _line():
    return need("torch").linspace(-RADIUS, RADIUS, 2 * RADIUS + 1)


def _square():
    torch = need("torch")
    return torch.stack(torch.meshgrid(_line(), _line(), indexing="ij"), -1)[None]


def _sample(volume, points, flat=False):
    """Points are in pixels. A stereo model leaves y, which is 0, as it is."""
    torch, (height, width) = need("torch"), volume.shape[-2:]
    x, y = points.split([1, 1], -1)
    grid = torch.cat([2 * x / (width - 1) - 1, y if flat else 2 * y / (height - 1) - 1], -1)
    return torch.nn.functional.grid_sample(volume, grid, align_corners=True)


def _sample_row(volume, x):
    torch = need("torch")
    return _sample(volume, torch.cat([x, torch.zeros_like(x)], -1), flat=True)


def raft(volumes, coords):
    coords = coords.permute(0, 2, 3, 1)
    batch, height, width, _ = coords.shape
    found = []
    for level, volume in enumerate(volumes):
        centres = coords.reshape(batch * height * width, 1, 1, 2) / 2**level
        found.append(_sample(volume, centres + _square()).view(batch, height, width, -1))
    return need("torch").cat(found, -1).permute(0, 3, 1, 2)


def halved(volumes, coords):
    """torchvision halves the centres again for each level."""
    batch, _, height, width = coords.shape
    centres, found = coords.permute(0, 2, 3, 1).reshape(batch * height * width, 1, 1, 2), []
    for volume in volumes:
        found.append(_sample(volume, centres + _square()).view(batch, height, width, -1))
        centres = centres / 2
    return need("torch").cat(found, -1).permute(0, 3, 1, 2)


def dilated(volumes, coords):
    """SEA-RAFT multiplies the steps by a dilation of all ones."""
    torch, coords = need("torch"), coords.permute(0, 2, 3, 1)
    batch, height, width, _ = coords.shape
    dilation, found = torch.ones(batch, 1, height, width), []
    for level, volume in enumerate(volumes):
        steps = _square() * dilation.view(batch * height * width, 1, 1, 1)
        centres = coords.reshape(batch * height * width, 1, 1, 2) / 2**level
        found.append(_sample(volume, centres + steps).view(batch, height, width, -1))
    return torch.cat(found, -1).permute(0, 3, 1, 2)


def channels_first(volumes, coords):
    """Each level is scaled about pixel centres before the Reshape, and transposed on its own."""
    batch, _, height, width = coords.shape
    found = []
    for level, volume in enumerate(volumes):
        centres = ((coords + 0.5) / 2**level - 0.5).permute(0, 2, 3, 1).reshape(-1, 1, 1, 2)
        window = _sample(volume, centres + _square().transpose(1, 2))
        found.append(window.view(batch, height, width, -1).permute(0, 3, 1, 2))
    return need("torch").cat(found, 1)


def stacked(volumes, coords):
    """The window is flattened before it is sampled, and the levels are stacked."""
    torch, (batch, _, height, width) = need("torch"), coords.shape
    centres, found = coords.permute(0, 2, 3, 1).reshape(-1, 1, 1, 2), []
    for level, volume in enumerate(volumes):
        points = (centres / 2**level + _square()).flatten(1, 2)[:, None]
        found.append(_sample(volume, points).view(batch, height, width, -1))
    return torch.stack(found, 3).flatten(3).permute(0, 3, 1, 2)


def stereo(volumes, coords):
    """RAFT-Stereo's volumes are one row high."""
    coords = coords[:, :1].permute(0, 2, 3, 1)
    batch, height, width, _ = coords.shape
    found = []
    for level, volume in enumerate(volumes):
        x = _line().view(-1, 1) + coords.reshape(batch * height * width, 1, 1, 1) / 2**level
        found.append(_sample_row(volume, x).view(batch, height, width, -1))
    return need("torch").cat(found, -1).permute(0, 3, 1, 2)


def stereo_difference(volumes, coords):
    """IGEV's centre is a column less a disparity, each scaled by itself."""
    columns, disparity = coords[:, :1] * 1.5, coords[:, 1:]
    batch, _, height, width = disparity.shape
    count, found = batch * height * width, []
    for level, volume in enumerate(volumes):
        start, back = (each.reshape(count, 1, 1, 1) / 2**level for each in (columns, disparity))
        x = start - back + _line().view(1, 1, -1, 1)
        found.append(_sample_row(volume, x).view(batch, height, width, -1))
    return need("torch").cat(found, -1).permute(0, 3, 1, 2)


LOOKUPS = [raft, halved, dilated, channels_first, stacked, stereo, stereo_difference]


def network(lookup):
    """Encode two frames, correlate them, and look up twice: first at each pixel's own place."""
    torch = need("torch")
    rows = "stereo" in lookup.__name__

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.encode = torch.nn.Conv2d(1, 4, 3, 2, 1)
            self.update = torch.nn.Conv2d(LEVELS * (2 * RADIUS + 1) ** (1 if rows else 2), 2, 1)

        def forward(self, first, second):
            one, other = self.encode(first), self.encode(second)
            batch, _, height, width = one.shape
            if rows:
                scores = one.permute(0, 2, 3, 1) @ other.permute(0, 2, 1, 3)
            else:
                scores = one.flatten(2).transpose(1, 2) @ other.flatten(2)
            volumes = [scores.reshape(batch * height * width, 1, 1 if rows else height, width)]
            for _ in range(LEVELS - 1):
                volumes.append(torch.nn.functional.avg_pool2d(volumes[-1], (1, 2) if rows else 2))
            places = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            coords = torch.stack(places[::-1]).float()[None].repeat(batch, 1, 1, 1)
            return lookup(volumes, coords + 3 * self.update(lookup(volumes, coords)))

    return Network().eval()


def frames(batch=2, height=18, width=22):
    first, second = np.random.default_rng(0).uniform(-1, 1, (2, batch, 1, height, width))
    return {"first": first.astype(np.float32), "second": second.astype(np.float32)}


@recorded
def export(lookup, *, dynamo=False, dynamic=False):
    torch, feeds = need("torch"), frames()
    axes = {name: {0: "batch", 2: "height", 3: "width"} for name in feeds}
    options = {"dynamic_shapes" if dynamo else "dynamic_axes": axes} if dynamic else {}
    options |= {"input_names": list(feeds), "opset_version": 18, "dynamo": dynamo, "verbose": False}
    arguments, file = tuple(map(torch.from_numpy, feeds.values())), None if dynamo else io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(network(lookup), arguments, file, **options)
    return program.model_proto if dynamo else onnx.load_from_string(file.getvalue())
