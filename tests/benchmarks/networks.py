"""Whole models at real sizes, with random weights. Each function gives a model and its inputs."""

import io
import warnings
from functools import partial

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

from tests.conformance.families import Graph
from tests.support import idioms, make_model


def _conv(inputs, outputs, kernel=3, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2), nn.ReLU())


class Bottleneck(nn.Module):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        narrow = outputs // 4
        layers = (
            _conv(inputs, narrow, 1),
            _conv(narrow, narrow, 3, stride),
            _conv(narrow, outputs, 1),
        )
        self.body = nn.Sequential(*layers)
        self.skip = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return torch.relu(self.body(x) + self.skip(x))


def _encoder(outputs):
    stages = [(32, 32, 1), (32, 32, 1), (32, 64, 2), (64, 64, 1), (64, 96, 2), (96, 96, 1)]
    return nn.Sequential(
        _conv(3, 32, 7, 2), *(Bottleneck(*s) for s in stages), nn.Conv2d(96, outputs, 1)
    )


class RaftSmall(nn.Module):
    """The layer sizes of RAFT-S (Teed and Deng, 2020): four levels, radius 3, 12 iterations."""

    TAPS, HALVING = 49, (2, 2)

    def __init__(self):
        super().__init__()
        self.features, self.context = _encoder(128), _encoder(160)
        self.from_costs, self.motion = _conv(4 * self.TAPS, 96, 1), _conv(128, 80)
        self.from_flow = nn.Sequential(_conv(2, 64, 7), _conv(64, 32))
        self.update, self.reset, self.candidate = (nn.Conv2d(242, 96, 3, 1, 1) for _ in range(3))
        self.head = nn.Sequential(_conv(96, 128), nn.Conv2d(128, 2, 3, 1, 1))

    def costs(self, one, other, height, width):
        costs = one.flatten(2).transpose(1, 2) @ other.flatten(2) / 128**0.5
        return costs.reshape(-1, 1, height, width)

    def look_up(self, costs, centres):
        return idioms.lookup(costs, centres, 3)

    def forward(self, first, second):
        one, other = self.features(torch.cat([first, second])).chunk(2)
        height, width = map(int, one.shape[2:])
        pyramid = [self.costs(one, other, height, width)]
        for _ in range(3):
            pyramid.append(functional.avg_pool2d(pyramid[-1], self.HALVING))
        hidden, context = self.context(first).split([96, 64], 1)
        hidden, context = hidden.tanh(), context.relu()
        start = torch.from_numpy(np.indices((height, width), np.float32)[None, ::-1].copy())
        at = start
        for _ in range(12):
            centres, flow = at.permute(0, 2, 3, 1), at - start
            seen = [self.look_up(x, centres * 2 / 2**k) for k, x in enumerate(pyramid)]
            seen = torch.cat([x.view(1, height, width, -1) for x in seen], -1).permute(0, 3, 1, 2)
            motion = self.motion(torch.cat([self.from_costs(seen), self.from_flow(flow)], 1))
            news = torch.cat([context, motion, flow], 1)
            update, reset = (
                g(torch.cat([hidden, news], 1)).sigmoid() for g in (self.update, self.reset)
            )
            candidate = self.candidate(torch.cat([reset * hidden, news], 1)).tanh()
            hidden = (1 - update) * hidden + update * candidate
            at = at + self.head(hidden)
        return 8 * functional.interpolate(at - start, scale_factor=8, mode="bilinear")


class RaftStereo(RaftSmall):
    """The same layers with RAFT-Stereo's lookup: four levels of one row, and radius 4."""

    TAPS, HALVING = 9, (1, 2)

    def costs(self, one, other, height, width):
        costs = one.permute(0, 2, 3, 1) @ other.permute(0, 2, 1, 3) / 128**0.5
        return costs.reshape(-1, 1, 1, width)

    def look_up(self, costs, centres):
        return idioms.stereo_lookup(costs, centres.reshape(-1, 2))


class DeformableLayer(nn.Module):
    """Eight heads over square levels. A decoder's queries also attend to each other."""

    def __init__(self, width, levels, points, decoder):
        super().__init__()
        self.levels, self.points, taps = levels, points, 8 * len(levels) * points
        self.among = nn.MultiheadAttention(width, 8, batch_first=True) if decoder else None
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.offsets, self.weights = nn.Linear(width, 2 * taps), nn.Linear(width, taps)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))

    def forward(self, queries, memory, places):
        count, width = map(int, queries.shape[1:])
        if self.among:
            queries = self.norms[0](queries + self.among(queries, queries, queries)[0])
        values = self.value(memory).view(1, -1, 8, width // 8)
        values = values.split([size * size for size in self.levels], 1)
        offsets = self.offsets(queries).view(1, count, 8, len(self.levels), self.points, 2)
        grids = 2 * (places.view(1, count, 1, 1, 1, 2) + offsets / 20) - 1
        samples = [
            functional.grid_sample(
                value.flatten(2).transpose(1, 2).reshape(8, width // 8, size, size),
                grids[:, :, :, level].transpose(1, 2).flatten(0, 1),
                align_corners=False,
            )
            for level, (value, size) in enumerate(zip(values, self.levels))
        ]
        # RT-DETR stacks the levels, and D-FINE concatenates them.
        samples = torch.stack(samples, -2).flatten(-2) if self.among else torch.cat(samples, -1)
        weights = self.weights(queries).view(1, count, 8, -1).softmax(-1).transpose(1, 2)
        total = (samples * weights.reshape(8, 1, count, -1)).sum(-1)
        queries = self.norms[1](queries + self.out(total.view(1, width, count).transpose(1, 2)))
        return self.norms[2](queries + self.feed(queries))


class Decoder(nn.Module):
    """RT-DETR's: six layers, with heads of size 32 and 3 levels of 4 points."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(DeformableLayer(256, (80, 40, 20), 4, True) for _ in range(6))

    def forward(self, queries, memory, places):
        for layer in self.layers:
            queries = layer(queries, memory, places.sigmoid())
        return queries


class Encoder(nn.Module):
    """Three layers with heads of size 16 and 2 levels of 6 points. Every pixel is a query."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(DeformableLayer(128, (40, 20), 6, False) for _ in range(3))

    def forward(self, memory, places):
        for layer in self.layers:
            memory = layer(memory, memory, places.sigmoid())
        return memory


class PortraitWarp(nn.Module):
    """LivePortrait's two 5-D samplers, with one small Conv in place of its hourglass."""

    def __init__(self):
        super().__init__()
        self.compress, self.mask = nn.Conv3d(32, 4, 1), nn.Conv3d(22 * 4, 22, 1)
        self.project = _conv(32 * 16, 256, 1)
        axes = torch.meshgrid(*(torch.linspace(-1, 1, n) for n in (16, 64, 64)), indexing="ij")
        self.register_buffer("identity", torch.stack(axes[::-1], -1))

    def forward(self, volume, moves):
        motions = self.identity + moves.view(22, 1, 1, 1, 3) / 10
        copies = self.compress(volume).relu().repeat(22, 1, 1, 1, 1)
        moved = functional.grid_sample(copies, motions, align_corners=False)
        mask = self.mask(moved.view(1, 88, 16, 64, 64)).softmax(1).view(22, 16, 64, 64, 1)
        grid = (motions * mask).sum(0, keepdim=True)
        warped = functional.grid_sample(volume, grid, align_corners=False)
        return self.project(warped.view(1, 512, 64, 64))


def _exported(kind, opset, **shapes):
    torch.manual_seed(0)
    inputs, file = {name: torch.randn(shape) for name, shape in shapes.items()}, io.BytesIO()
    options = {"input_names": list(inputs), "opset_version": opset, "dynamo": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(kind().eval(), tuple(inputs.values()), file, **options)
    return onnx.load_from_string(file.getvalue()), {name: x.numpy() for name, x in inputs.items()}


def deformable_block(channels=64, size=128):
    """DCNv2 as in CenterNet: a Conv gives offsets and a mask, for a 3×3 deformable one."""
    rng, graph = np.random.default_rng(0), Graph(19)
    op, shape = graph.op, (1, channels, size, size)

    def filters(count):
        return rng.normal(0, (9 * channels) ** -0.5, (count, channels, 3, 3)).astype(np.float32)

    offset, mask = (op("Conv", "x", filters(count), pads=[1] * 4) for count in (18, 9))
    bias = np.zeros(channels, np.float32)
    y = op(
        "Relu",
        op("DeformConv", "x", filters(channels), offset, bias, op("Sigmoid", mask), pads=[1] * 4),
    )
    feeds = {"x": rng.standard_normal(shape, np.float32)}
    return make_model(
        graph.nodes, feeds, {y: feeds["x"]}, opset=19, constants=graph.constants
    ), feeds


FRAME = (1, 3, 368, 496)
raft_small = partial(_exported, RaftSmall, 17, first=FRAME, second=FRAME)
raft_stereo = partial(_exported, RaftStereo, 17, first=FRAME, second=FRAME)
rt_detr_decoder = partial(
    _exported, Decoder, 17, queries=(1, 300, 256), memory=(1, 8400, 256), places=(1, 300, 2)
)
d_fine_encoder = partial(_exported, Encoder, 17, memory=(1, 2000, 128), places=(1, 2000, 2))
portrait_warp = partial(_exported, PortraitWarp, 20, volume=(1, 32, 16, 64, 64), moves=(22, 3))
