"""One sampler against the native kernel and two other decompositions."""

from tests.benchmarks.timing import mean, print_table, race, ratio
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


def speed(workloads, runtime, target, chart=None):
    times = {}
    for name, sizes in workloads.items():
        feeds = draw(*sizes)
        times[name] = race(contenders(feeds, target), feeds, runtime)
    ratios = {name: [ratio(t, *pair) for pair in COLUMNS.values()] for name, t in times.items()}
    rows = [[name, t.get("native"), t["gsrewrite"], *ratios[name]] for name, t in times.items()]
    rows.append(["geometric mean", None, None, *map(mean, zip(*ratios.values()))])
    print_table(["Workload", "native, ms", "gsrewrite, ms", *COLUMNS], rows)
    if chart:
        _chart(times, runtime, chart)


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


def _chart(times, runtime, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 3.2), layout="constrained")
    for shift, (name, colour) in enumerate(
        {"gsrewrite": "#0b6fb8", "mmcv": "#999", "onnxsim": "#ccc"}.items()
    ):
        bars = {
            i + (shift - 1) * 0.27: ratio(t, name, "native") for i, t in enumerate(times.values())
        }
        bars = {x: height for x, height in bars.items() if height}
        axes.bar_label(
            axes.bar(list(bars), bars.values(), 0.27, label=name, color=colour), fmt="%.1f", size=7
        )
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(times)), times)
    axes.set(ylabel="time over native (lower is better)", title=f"{runtime}, one thread")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
