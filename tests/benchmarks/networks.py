"""Whole models at real sizes, with random weights. Each function gives a model and its inputs."""

import io
import warnings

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

    def __init__(self):
        super().__init__()
        self.features, self.context = _encoder(128), _encoder(160)
        self.from_costs, self.motion = _conv(4 * 49, 96, 1), _conv(128, 80)
        self.from_flow = nn.Sequential(_conv(2, 64, 7), _conv(64, 32))
        self.update, self.reset, self.candidate = (nn.Conv2d(242, 96, 3, 1, 1) for _ in range(3))
        self.head = nn.Sequential(_conv(96, 128), nn.Conv2d(128, 2, 3, 1, 1))

    def forward(self, first, second):
        one, other = self.features(torch.cat([first, second])).chunk(2)
        height, width = map(int, one.shape[2:])
        costs = one.flatten(2).transpose(1, 2) @ other.flatten(2) / 128**0.5
        pyramid = [costs.reshape(-1, 1, height, width)]
        for _ in range(3):
            pyramid.append(functional.avg_pool2d(pyramid[-1], 2))
        hidden, context = self.context(first).split([96, 64], 1)
        hidden, context = hidden.tanh(), context.relu()
        start = torch.from_numpy(np.indices((height, width), np.float32)[None, ::-1].copy())
        at = start
        for _ in range(12):
            centres, flow = at.permute(0, 2, 3, 1), at - start
            seen = [idioms.lookup(x, centres * 2 / 2**k, 3) for k, x in enumerate(pyramid)]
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


class DecoderLayer(nn.Module):
    """RT-DETR's: 300 queries, 8 heads of size 32, 3 levels of 4 points."""

    LEVELS = (80, 40, 20)

    def __init__(self):
        super().__init__()
        self.among = nn.MultiheadAttention(256, 8, batch_first=True)
        self.value, self.out = nn.Linear(256, 256), nn.Linear(256, 256)
        self.offsets, self.weights = nn.Linear(256, 192), nn.Linear(256, 96)
        self.feed = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256))
        self.norms = nn.ModuleList(nn.LayerNorm(256) for _ in range(3))

    def forward(self, queries, memory, places):
        queries = self.norms[0](queries + self.among(queries, queries, queries)[0])
        values = self.value(memory).view(1, -1, 8, 32).split([n * n for n in self.LEVELS], 1)
        offsets = self.offsets(queries).view(1, 300, 8, 3, 4, 2)
        grids = 2 * (places.view(1, 300, 1, 1, 1, 2) + offsets / 20) - 1
        samples = [
            functional.grid_sample(
                value.flatten(2).transpose(1, 2).reshape(8, 32, size, size),
                grids[:, :, :, level].transpose(1, 2).flatten(0, 1),
                align_corners=False,
            )
            for level, (value, size) in enumerate(zip(values, self.LEVELS))
        ]
        weights = self.weights(queries).view(1, 300, 8, 12).softmax(-1).transpose(1, 2)
        total = (torch.stack(samples, -2).flatten(-2) * weights.reshape(8, 1, 300, 12)).sum(-1)
        queries = self.norms[1](queries + self.out(total.view(1, 256, 300).transpose(1, 2)))
        return self.norms[2](queries + self.feed(queries))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(DecoderLayer() for _ in range(6))

    def forward(self, queries, memory, places):
        for layer in self.layers:
            queries = layer(queries, memory, places.sigmoid())
        return queries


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
NETWORKS = {
    "RAFT-small": lambda: _exported(RaftSmall, 17, first=FRAME, second=FRAME),
    "RT-DETR decoder": lambda: _exported(
        Decoder, 17, queries=(1, 300, 256), memory=(1, 8400, 256), places=(1, 300, 2)
    ),
    "LivePortrait warp": lambda: _exported(
        PortraitWarp, 20, volume=(1, 32, 16, 64, 64), moves=(22, 3)
    ),
    "Deformable block": deformable_block,
}
