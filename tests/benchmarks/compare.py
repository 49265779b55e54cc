"""Race the rewrite against the original and its peers, and print a table for each target."""

import functools
import math
from dataclasses import dataclass

import gsrewrite
from tests.benchmarks import releases
from tests.benchmarks.markdown import mean, print_table
from tests.benchmarks.timing import Timing, race
from tests.support import all_nodes, op_types, run

PEERS = (*releases.RELEASES, "onnxsim")


@dataclass(frozen=True)
class Entry:
    """The figures of one contender."""

    timing: Timing
    nodes: float = math.nan


def compare(workloads, runtime, targets, peers, threads=1, seconds=1.0):
    """Return whether every rewritten model ran, and was right."""
    results, flat = {target: {} for target in targets}, []
    for name, make in workloads.items():
        model, feeds = make()
        if max(array.ndim for array in feeds.values()) == 4:
            flat.append(name)
        for target, row in _measure(model, feeds, runtime, targets, peers, threads, seconds):
            results[target][name] = row
    sound = True
    for target, rows in results.items():
        print(f"### `{target}` on {runtime}\n")
        _print(rows, flat, peers)
        for name, row in rows.items():
            for contender, entry in row.items():
                if entry.timing.fault and contender != "original":
                    print(f"{name}, {contender}: {entry.timing.fault}\n")
            sound &= not row["gsrewrite"].timing.fault
    return sound


def _measure(model, feeds, runtime, targets, peers, threads, seconds):
    """All targets run in one race, where they share the original's and onnxsim's times."""
    models = {("original", None): model}
    if "onnxsim" in peers:
        models["onnxsim", None] = onnxsim_form(model)
    for target in targets:
        models["gsrewrite", target] = gsrewrite.rewrite(model, target=target)
        for commit in releases.RELEASES:
            if commit in peers:
                models[commit, target] = releases.rewrite(commit, model, target)
    models = {key: each for key, each in models.items() if each is not None}
    expected = functools.cache(lambda: run(model, feeds))
    timings = race(models, feeds, expected, runtime, threads, seconds)
    for target in targets:
        row = dict.fromkeys(peers, Entry(Timing()))
        for (name, own), timing in timings.items():
            if own in (None, target):
                row[name] = Entry(timing, count_nodes(models[name, own]))
        yield target, row


def onnxsim_form(model):
    """None if a sampler stays, as a 5-D one does."""
    import onnxsim

    simplified, _ = onnxsim.simplify(model, extra_optimizers=["rewrite_gridsample_to_gather"])
    return None if "GridSample" in op_types(simplified) else simplified


def count_nodes(model):
    """As the command counts them."""
    return sum(1 for _ in all_nodes(model))


def _print(rows, flat, peers):
    """Where the runtime only builds the models, the ratios are of the times to build."""
    ran = any(not math.isnan(row["gsrewrite"].timing.run) for row in rows.values())
    figure, title = ("run", "Run, ms") if ran else ("load", "Build, s")
    others = ["original", *peers]
    earlier = [commit for commit in releases.RELEASES if commit in peers][-1:]
    header = ["Workload", title, *(f"Over {other}" for other in others), "Nodes"]
    header += [f"Nodes of {commit}" for commit in earlier]
    if ran:
        header += ["Load, ms", *(f"Load over {commit}" for commit in earlier)]
    lines, ratios = [], {}
    for name, row in rows.items():
        times = {contender: getattr(entry.timing, figure) for contender, entry in row.items()}
        before, after = row["original"], row["gsrewrite"]
        ratios[name] = [times["gsrewrite"] / times[other] for other in others]
        line = [name, (times["original"], times["gsrewrite"]), *ratios[name]]
        line += [(before.nodes, after.nodes), *(row[commit].nodes for commit in earlier)]
        if ran:
            line.append((1000 * before.timing.load, 1000 * after.timing.load))
            line += [after.timing.load / row[commit].timing.load for commit in earlier]
        lines.append(line)
    if len(rows) > 1:
        lines.append(["geometric mean", "", *map(mean, zip(*ratios.values()))])
    if 1 < len(flat) < len(rows):
        lines.append(["of the 4-D ones", "", *map(mean, zip(*(ratios[name] for name in flat)))])
    print_table(header, lines)
