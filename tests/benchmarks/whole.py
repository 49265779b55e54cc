"""What a user feels: a whole model's time to run and to load, its nodes and its memory."""

import numpy as np
from onnx import helper

import gsrewrite
from tests.benchmarks.memory import peak
from tests.benchmarks.timing import cell, count_nodes, print_table, race, ratio, seconds_to_load
from tests.benchmarks.workloads import WORKLOADS, draw
from tests.support import make_model


def models(runtime, target):
    from tests.benchmarks.networks import NETWORKS  # it needs PyTorch

    rows = []
    for name, make in NETWORKS.items():
        model, feeds = make()
        pair = {"native": model, "gsrewrite": gsrewrite.rewrite(model, target=target)}
        times = {} if runtime == "tensorrt-rtx" else race(pair, feeds, runtime, seconds=8)
        figures = (
            [times.get(each) and round(times[each]) for each in pair],
            [seconds_to_load(each, feeds, runtime) for each in pair.values()],
            [count_nodes(each) for each in pair.values()],
            [peak(each, feeds, runtime) for each in pair.values()],
        )
        run, *others = map(_arrow, figures)
        rows.append([name, run, ratio(times, "gsrewrite", "native"), *others])
    print_table(["Model", "Run, ms", "Ratio", "Load, s", "Nodes", "Peak, MB"], rows)


def many(workload, count):
    """Samplers that share nothing, so that no pattern and no common step helps."""
    one, feeds, nodes = draw(*WORKLOADS[workload]), {}, []
    for index in range(count):
        feeds |= {f"{name}{index}": array for name, array in one.items()}
        nodes.append(helper.make_node("GridSample", [f"x{index}", f"grid{index}"], [f"y{index}"]))
    result = np.float32, (*one["x"].shape[:2], *one["grid"].shape[1:-1])
    return make_model(nodes, feeds, {node.output[0]: result for node in nodes}), feeds


def loading(runtime, target):
    rows = []
    for name, (model, feeds) in {
        "6 warps": many("frame", 6),
        "16 lookups": many("flow", 16),
    }.items():
        pair = model, gsrewrite.rewrite(model, target=target)
        times = [seconds_to_load(each, feeds, runtime) for each in pair]
        rows.append([name, _arrow(times), _arrow(map(count_nodes, pair))])
    print_table(["Model", "Load, s", "Nodes"], rows)


def _arrow(pair):
    return " → ".join(map(cell, pair))
