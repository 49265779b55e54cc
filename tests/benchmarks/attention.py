"""A whole deformable attention block against the pattern that PyTorch exports."""

import gsrewrite
from tests.benchmarks.timing import print_table, race, ratio
from tests.support.attention import attention_inputs, export_attention

# name: (each level's height and width, queries)
BLOCKS = {
    "decoder": ([(80, 80), (40, 40), (20, 20)], 300),
    "encoder": ([(64, 64), (32, 32), (16, 16)], 5376),
}


def attention(runtime, target):
    rows = []
    for name, (levels, queries) in BLOCKS.items():
        feeds = attention_inputs(levels, queries)
        for exporter in ("legacy", "dynamo"):
            model = export_attention(levels, feeds, dynamo=exporter == "dynamo")
            models = {"native": model, "gsrewrite": gsrewrite.rewrite(model, target=target)}
            times = race(models, feeds, runtime)
            rows.append([name, exporter, *times.values(), ratio(times, "gsrewrite", "native")])
    print_table(["Block", "Exporter", "native, ms", "gsrewrite, ms", "over native"], rows)
