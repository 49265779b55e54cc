"""python -m tests.benchmarks [TABLE]..."""

import sys

import click

from tests.benchmarks.compare import PEERS, compare
from tests.benchmarks.memory import memory
from tests.benchmarks.scale import scale
from tests.benchmarks.tables import MORE_TABLES, TABLES
from tests.benchmarks.timing import RUNTIMES
from tests.conformance.runtimes import find_runtime

NAMES = [*TABLES, *MORE_TABLES, "memory", "scale"]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("-w", "--workload", "words", multiple=True, help="Only those with this in the name.")
@click.option("-r", "--runtime", "runtimes", multiple=True, type=click.Choice(RUNTIMES))
@click.option("-t", "--target", "targets", multiple=True)
@click.option("-p", "--peer", "peers", multiple=True, type=click.Choice([*PEERS, "none"]))
@click.option("--threads", default=1, help="With more than one, times are by the wall clock.")
@click.option("--seconds", default=1.0, help="How long a workload's contenders take turns.")
def main(names, words, runtimes, targets, peers, threads, seconds):
    """Print tables as Markdown: those named, or else the first six.

    Each table has its own runtimes, targets and peers, which the repeatable options replace.
    A pair of figures is before and after. A ratio is the rewrite over the original or a peer.
    Exits 1 if a rewritten model is rejected or wrong.
    """
    sound, tables = True, TABLES | MORE_TABLES
    for name in names or TABLES:
        print(f"## {name}\n", flush=True)
        if name == "scale":
            print(scale())
        elif name == "memory":
            for runtime in runtimes or ("onnxruntime", "openvino"):
                memory(runtime, targets or (runtime, "generic"))
        else:
            table = tables[name]
            workloads = {
                title: make
                for title, make in table.workloads.items()
                if not words or any(word.lower() in title.lower() for word in words)
            }
            others = [peer for peer in peers or table.peers if peer != "none"]
            for runtime in (runtimes or table.targets) if workloads else ():
                chosen = targets or table.targets.get(runtime, [find_runtime(runtime).target])
                sound &= compare(workloads, runtime, chosen, others, threads, seconds)
    sys.exit(not sound)


if __name__ == "__main__":
    main()
