"""python -m tests.conformance.fuzz [RUNTIME]... --seeds A:B"""

import sys
from collections import Counter
from pathlib import Path

import click
import numpy as np
import onnx

from tests.conformance.bench import Bench
from tests.conformance.fuzz.graphs import findings


@click.command()
@click.argument("names", nargs=-1)
@click.option("--seeds", default="0:200", show_default=True, metavar="A:B", help="Or one seed.")
@click.option("--target", "targets", multiple=True, help="[default: the runtime's, and generic]")
@click.option("--only", default="", metavar="TEXT", help="Only graphs with this in their summary.")
@click.option("--keep-native", is_flag=True, help="Keep the nodes that `check` passes.")
@click.option("--save", type=Path, metavar="FOLDER", help="Write each failing model and its data.")
@click.option("--verbose", is_flag=True, help="Print the refusals too.")
def main(names, seeds, targets, only, keep_native, save, verbose):
    """Rewrite random graphs and run them on the runtimes (default: onnxruntime).

    Prints each failure under the arguments that reproduce it, and then exits 1.
    """
    first, _, stop = seeds.partition(":")
    seeds, failed = range(int(first), int(stop or int(first) + 1)), False
    for name in names or ["onnxruntime"]:
        bench, counts = Bench(name), Counter()
        for finding in findings(bench, seeds, targets, only, keep_native):
            counts[finding.result.verdict] += 1
            failed |= finding.failed
            if finding.failed or (verbose and not finding.result.passed):
                click.echo(finding)
            if finding.failed and save:
                _save(finding.case, save / f"{name}-{finding.target}-{finding.seed}")
        totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
        click.echo(f"{name} ({bench.session.where}): {totals}")
        bench.worker.close()
    sys.exit(failed)


def _save(case, folder):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model, folder / "model.onnx")
    for number, run in enumerate(case.runs):
        np.savez(folder / f"inputs{number}.npz", **run.feed)
        np.savez(folder / f"expected{number}.npz", **run.expected)


if __name__ == "__main__":
    main()
