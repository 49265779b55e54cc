"""A sampler with the arithmetic around it, against the same as PyTorch exports it."""

import gsrewrite
from tests.benchmarks.timing import count_nodes, mean, print_table, race, ratio
from tests.support.attention import attention_inputs, export_attention
from tests.support.idioms import IDIOMS, export

# name: (batch, *sizes)
GRIDS = {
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
HEADER = ["Pattern", "as exported, ms", "rewritten, ms", "ratio", "nodes"]


def grids(runtime, target):
    rows = []
    for name, sizes in GRIDS.items():
        feeds = IDIOMS[name].draw(*sizes)
        model = export(IDIOMS[name].function, feeds)
        rows.append([name, *_compare(model, feeds, runtime, target)])
    print_table(HEADER, [*rows, ["geometric mean", None, None, mean(row[3] for row in rows), None]])


def attention(runtime, target):
    rows = []
    for name, (levels, queries) in BLOCKS.items():
        feeds = attention_inputs(levels, queries)
        for exporter in ("legacy", "dynamo"):
            model = export_attention(levels, feeds, dynamo=exporter == "dynamo")
            rows.append([f"{name}, {exporter}", *_compare(model, feeds, runtime, target)])
    print_table(HEADER, rows)


def _compare(model, feeds, runtime, target):
    models = {"native": model, "gsrewrite": gsrewrite.rewrite(model, target=target)}
    times = race(models, feeds, runtime)
    nodes = " → ".join(str(count_nodes(each)) for each in models.values())
    return [times.get("native"), times["gsrewrite"], ratio(times, "gsrewrite", "native"), nodes]
