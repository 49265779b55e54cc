"""One sampler against the native kernel and two other decompositions."""

from tests.benchmarks.timing import IN_PROCESS, mean, print_table, race, ratio
from tests.benchmarks.workloads import contenders, draw

COLUMNS = {
    "over native": ("gsrewrite", "native"),
    "over onnxsim": ("gsrewrite", "onnxsim"),
    "over mmcv form": ("gsrewrite", "mmcv"),
    "dynamic batch over static": ("dynamic", "gsrewrite"),
}
VARIANTS = {
    "two threads": ("linear", "zeros", 2),
    "border": ("linear", "border", 1),
    "nearest": ("nearest", "zeros", 1),
    "cubic": ("cubic", "zeros", 1),
}


def speed(workloads, runtime, target):
    times = {}
    for name, sizes in workloads.items():
        feeds = draw(*sizes)
        times[name] = race(contenders(feeds, target, peers=runtime in IN_PROCESS), feeds, runtime)
    ratios = {name: [ratio(t, *pair) for pair in COLUMNS.values()] for name, t in times.items()}
    rows = [[name, t.get("native"), t["gsrewrite"], *ratios[name]] for name, t in times.items()]
    rows.append(["geometric mean", None, None, *map(mean, zip(*ratios.values()))])
    flat = [ratios[name] for name, (shape, _) in workloads.items() if len(shape) == 4]
    rows.append(["of the 4-D ones", None, None, *map(mean, zip(*flat))])
    print_table(["Workload", "native, ms", "gsrewrite, ms", *COLUMNS], rows)


def variants(workloads, runtime, target):
    """Time over native. No runtime has a 5-D cubic kernel to compare with."""

    def over_native(feeds, mode, padding, threads):
        if mode == "cubic" and feeds["x"].ndim == 5:
            return None
        models = contenders(feeds, target, mode, padding, peers=False)
        return ratio(race(models, feeds, runtime, threads, seconds=1), "gsrewrite", "native")

    ratios = {
        name: [over_native(draw(*sizes), *variant) for variant in VARIANTS.values()]
        for name, sizes in workloads.items()
    }
    rows = [[name, *row] for name, row in ratios.items()]
    print_table(
        ["Workload", *VARIANTS], [*rows, ["geometric mean", *map(mean, zip(*ratios.values()))]]
    )
