"""What each table measures. A workload is a function that gives a model and its inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module

from tests.benchmarks import workloads
from tests.benchmarks.compare import PEERS
from tests.benchmarks.releases import RELEASES
from tests.support import by_hand, idioms
from tests.support.attention import attention_inputs, export_attention

OWN = {"onnxruntime": ["onnxruntime"], "openvino": ["openvino"]}
OWN_AND_GENERIC = {runtime: [runtime, "generic"] for runtime in OWN}
# name: (batch, *sizes)
PATTERNS = {
    "lookup": (2852, 46, 62),
    "stereo lookup": (19200, 1, 160),
    "frame warp": (1, 720, 1280),
    "feature warp": (1, 96, 128),
    "volume warp": (1, 96, 96, 96),
    "transformer": (16, 128, 128),
    "remap": (1, 720, 1280),
}
# name: (each level's height and width, queries)
BLOCKS = {
    "decoder": ([(80, 80), (40, 40), (20, 20)], 300),
    "encoder": ([(64, 64), (32, 32), (16, 16)], 5376),
}
NETWORKS = {
    "RAFT-small": "raft_small",
    "RAFT-Stereo": "raft_stereo",
    "RT-DETR decoder": "rt_detr_decoder",
    "D-FINE nano encoder": "d_fine_encoder",
    "LivePortrait warp": "portrait_warp",
    "Deformable block": "deformable_block",
}


@dataclass(frozen=True)
class Table:
    workloads: Mapping[str, Callable]
    targets: Mapping[str, list[str]] = field(default_factory=OWN.copy)  # by runtime
    peers: tuple[str, ...] = RELEASES


def _samplers(sizes=workloads.WORKLOADS, **options):
    def make(name):
        feeds = workloads.draw(*sizes[name])
        return workloads.native(feeds, **options), feeds

    # No runtime has a 5-D cubic kernel to compare with.
    names = [name for name in sizes if options.get("mode") != "cubic" or len(sizes[name][0]) == 4]
    return {name: partial(make, name) for name in names}


@cache
def _pattern(name):
    feeds = idioms.IDIOMS[name].draw(*PATTERNS[name])
    return idioms.export(idioms.IDIOMS[name].function, feeds), feeds


@cache
def _block(name, exporter):
    levels, queries = BLOCKS[name]
    feeds = attention_inputs(levels, queries)
    return export_attention(levels, feeds, dynamo=exporter == "dynamo"), feeds


@cache
def _network(name):
    return getattr(import_module("tests.benchmarks.networks"), NETWORKS[name])()  # needs PyTorch


_BLOCKS = {f"{n}, {e}": partial(_block, n, e) for n in BLOCKS for e in ("legacy", "dynamo")}
_NETWORKS = {name: partial(_network, name) for name in NETWORKS}
_BY_HAND = {"720p warp": by_hand.mmcv_warp, "decoder": by_hand.mmcv_decoder}
_MANY = {
    "6 warps": partial(workloads.many, "frame", 6),
    "16 lookups": partial(workloads.many, "flow", 16),
}

TABLES = {
    "samplers": Table(
        _samplers(), OWN_AND_GENERIC | {"opencv": ["generic"], "tract": ["generic"]}, PEERS
    ),
    "patterns": Table({name: partial(_pattern, name) for name in PATTERNS}),
    "attention": Table(_BLOCKS, OWN_AND_GENERIC, RELEASES[-1:]),
    "lifted": Table(_BY_HAND, OWN_AND_GENERIC, peers=()),
    "models": Table(_NETWORKS, OWN_AND_GENERIC, RELEASES[-1:]),
    "builds": Table(_NETWORKS, {"tensorrt-rtx": ["tensorrt"]}, peers=()),
}
# These are printed only by name.
MORE_TABLES = {
    "other-sizes": Table(_samplers(workloads.OTHER_SIZES), OWN_AND_GENERIC, PEERS),
    "border": Table(_samplers(padding="border")),
    "nearest": Table(_samplers(mode="nearest")),
    "cubic": Table(_samplers(mode="cubic")),
    "dynamic-batch": Table(_samplers(dynamic=[0])),
    "many": Table(_MANY),
}
