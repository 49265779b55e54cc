"""How real models build their grids, as PyTorch functions of an image and one more."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tests.support.optional import need
from tests.support.recorded import recorded


@dataclass(frozen=True)
class Idiom:
    function: Callable
    draw: Callable  # (batch, *sizes) -> the feeds


def _sample(x, grid, **options):
    return need("torch").nn.functional.grid_sample(x, grid, **{"align_corners": True} | options)


def lookup(volume, centres, radius=4, stride=1.0, **options):
    """RAFT and GMA: one correlation map per pixel, read in a square around its match."""
    torch = need("torch")
    steps = torch.linspace(-radius, radius, 2 * radius + 1) * stride
    square = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), dim=-1)
    points = centres.reshape(-1, 1, 1, 2) / 2 + square.view(1, 2 * radius + 1, 2 * radius + 1, 2)
    height, width = volume.shape[-2:]
    x, y = points.split([1, 1], dim=-1)
    grid = torch.cat([2 * x / (width - 1) - 1, 2 * y / (height - 1) - 1], dim=-1)
    return _sample(volume, grid, **options)


def stereo_lookup(volume, centres, radius=4):
    """RAFT-Stereo: the maps are one row high."""
    torch = need("torch")
    steps = torch.linspace(-radius, radius, 2 * radius + 1).view(2 * radius + 1, 1)
    along = steps + centres[:, :1].reshape(-1, 1, 1, 1) / 2
    x, y = torch.cat([along, torch.zeros_like(along)], dim=-1).split([1, 1], dim=-1)
    return _sample(volume, torch.cat([2 * x / (volume.shape[-1] - 1) - 1, y], dim=-1))


def tracker_lookup(volume, centres, radius=3):
    """CoTracker: both axes are scaled by one constant, and the padding is border."""
    torch = need("torch")
    steps = torch.linspace(-radius, radius, 2 * radius + 1)
    square = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), dim=-1)
    points = centres.reshape(-1, 1, 1, 2) / 2 + square[None]
    scales = torch.tensor([2 / max(int(size) - 1, 1) for size in reversed(volume.shape[2:])])
    return _sample(volume, points * scales - 1, padding_mode="border")


def frame_warp(image, flow, **options):
    """RIFE: a stored grid in [-1, 1], plus a scaled flow."""
    torch, (batch, _, height, width) = need("torch"), flow.shape
    across = torch.linspace(-1, 1, width).view(1, 1, 1, width).expand(batch, -1, height, -1)
    down = torch.linspace(-1, 1, height).view(1, 1, height, 1).expand(batch, -1, -1, width)
    moves = [flow[:, 0:1] / ((width - 1.0) / 2.0), flow[:, 1:2] / ((height - 1.0) / 2.0)]
    grid = (torch.cat([across, down], 1) + torch.cat(moves, 1)).permute(0, 2, 3, 1)
    return _sample(image, grid, **{"padding_mode": "border"} | options)


def feature_warp(features, flow, **options):
    """PWC-Net: pixel positions, normalised in place."""
    torch, (batch, _, height, width) = need("torch"), features.shape
    xs = torch.arange(0, width).view(1, -1).repeat(height, 1).view(1, 1, height, width)
    ys = torch.arange(0, height).view(-1, 1).repeat(1, width).view(1, 1, height, width)
    grid = torch.cat([xs.repeat(batch, 1, 1, 1), ys.repeat(batch, 1, 1, 1)], 1).float() + flow
    grid[:, 0, :, :] = 2.0 * grid[:, 0, :, :].clone() / (width - 1) - 1.0
    grid[:, 1, :, :] = 2.0 * grid[:, 1, :, :].clone() / (height - 1) - 1.0
    return _sample(features, grid.permute(0, 2, 3, 1), **options)


def stacked_warp(features, flow, **options):
    """BasicSR and MMagic: a channels-last flow, taken apart and stacked again."""
    torch, (height, width) = need("torch"), features.shape[2:]
    ys, xs = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    places = torch.stack((xs, ys), 2).float() + flow.permute(0, 2, 3, 1)
    x, y = 2.0 * places[..., 0] / (width - 1) - 1.0, 2.0 * places[..., 1] / (height - 1) - 1.0
    return _sample(features, torch.stack((x, y), dim=3), **options)


def volume_warp(volume, flow, **options):
    """VoxelMorph: normalised in place, then put into the order (x, y, z)."""
    torch, sizes = need("torch"), flow.shape[2:]
    grid = (
        torch.stack(torch.meshgrid(*map(torch.arange, sizes), indexing="ij"))[None].float() + flow
    )
    for axis, size in enumerate(sizes):
        grid[:, axis, ...] = 2 * (grid[:, axis, ...] / (size - 1) - 0.5)
    return _sample(volume, grid.permute(0, 2, 3, 4, 1)[..., [2, 1, 0]], **options)


def transformer(image, theta, **options):
    grid = need("torch").nn.functional.affine_grid(theta, image.size(), align_corners=False)
    return _sample(image, grid, align_corners=False, **options)


def lens_grid(height, width, bend=0.15):
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    grid = np.stack([x, y], -1) * (1 + bend * (x * x + y * y - 1))[..., None]
    return grid[None].astype(np.float32)


def remap(image, gain, bend=0.15, **options):
    """A lens's distortion, stored as a grid."""
    grid = lens_grid(*map(int, image.shape[2:]), bend)
    return _sample(image * gain, need("torch").from_numpy(grid), **options)


def _feeds(image, other):
    rng = np.random.default_rng(0)
    feeds = {"image": rng.uniform(-1, 1, image), "other": other(rng)}
    return {name: np.asarray(array, np.float32) for name, array in feeds.items()}


def _maps(batch, *sizes):
    reach = 2 * np.array(sizes[::-1])
    return _feeds((batch, 1, *sizes), lambda rng: rng.uniform(-0.1, 1.1, (batch, 2)) * reach)


def _flow(channels):
    def draw(batch, *sizes):
        shape = (batch, len(sizes), *sizes)
        return _feeds((batch, channels, *sizes), lambda rng: rng.normal(0, 2, shape))

    return draw


def _theta(batch, *sizes):
    turn = np.eye(len(sizes), len(sizes) + 1)
    return _feeds((batch, 3, *sizes), lambda rng: turn + rng.normal(0, 0.1, (batch, *turn.shape)))


IDIOMS = {
    "lookup": Idiom(lookup, _maps),
    "stereo lookup": Idiom(stereo_lookup, lambda batch, _, width: _maps(batch, 1, width)),
    "tracker lookup": Idiom(tracker_lookup, _maps),
    "frame warp": Idiom(frame_warp, _flow(3)),
    "feature warp": Idiom(feature_warp, _flow(32)),
    "stacked warp": Idiom(stacked_warp, _flow(2)),
    "volume warp": Idiom(volume_warp, _flow(1)),
    "transformer": Idiom(transformer, _theta),
    "remap": Idiom(remap, lambda batch, *sizes: _feeds((batch, 3, *sizes), lambda _: [1])),
}


@recorded
def answer(function, feeds):
    """What PyTorch itself computes."""
    return function(*map(need("torch").from_numpy, feeds.values())).numpy()


def to_float16(model):
    """ONNX Runtime's converter leaves its Casts out of order."""
    convert = need("onnxruntime.transformers.float16").convert_float_to_float16
    graph = gs.import_onnx(convert(model, keep_io_types=True)).toposort()
    return gs.export_onnx(graph, ir_version=model.ir_version)


@recorded
def export(function, feeds, *, dynamo=False, dynamic=(), opset=20):
    """`dynamic` names the image's open axes. The other input's axes of the same size follow."""
    torch = need("torch")

    class Module(torch.nn.Module):
        def forward(self, image, other):
            return function(image, other)

    names = {feeds["image"].shape[axis]: f"size{axis}" for axis in dynamic}
    axes = {k: {a: names[s] for a, s in enumerate(x.shape) if s in names} for k, x in feeds.items()}
    options = {"dynamic_shapes" if dynamo else "dynamic_axes": axes} if dynamic else {}
    options |= {"input_names": list(feeds), "opset_version": opset, "dynamo": dynamo}
    arguments, file = tuple(map(torch.from_numpy, feeds.values())), None if dynamo else io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(Module().eval(), arguments, file, verbose=False, **options)
    return program.model_proto if dynamo else onnx.load_from_string(file.getvalue())
