"""python -m tests.gpu [PROVIDER]"""

import random
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from functools import partial

import click
import numpy as np

import gsrewrite
from gsrewrite.runtimes import onnxruntime
from gsrewrite.runtimes.adapter import Unavailable
from tests.benchmarks import workloads
from tests.conformance import suite
from tests.conformance.adapters.worker import Worker
from tests.conformance.bench import Bench
from tests.conformance.environments import QUIET
from tests.gpu import speed

CONFORMANCE_SHARE = 0.4  # of the time, at most

DEVICES = {  # by target, in the order in which they are tried
    "cuda": onnxruntime.CUDA,
    "webgpu": onnxruntime.WEBGPU,
    "tensorrt": onnxruntime.TENSORRT,
}


@click.command()
@click.argument("target", required=False, type=click.Choice(list(DEVICES)))
@click.option("--seconds", default=450, show_default=True, help="When to stop, done or not.")
def main(target, seconds):
    """Run conformance and the benchmark on a GPU provider (default: the first that works).

    Exits 1 if a rewritten model fails, and 2 if there is no such provider.
    """
    end = time.monotonic() + seconds
    bench = _find([target] if target else list(DEVICES), end)
    click.echo(f"Target `{bench.name}` on {bench.session.where}{_gpu_name()}\n")
    conforms = _conformance(bench, min(end, time.monotonic() + CONFORMANCE_SHARE * seconds))
    bench.worker.close()
    agrees = _speed(bench.name, end)
    sys.exit(0 if conforms and agrees else 1)


def _find(targets, end):
    reasons = []
    for target in targets:
        adapter = partial(onnxruntime.load, provider=DEVICES[target])
        try:
            return Bench(target, worker=Worker(adapter, None, QUIET), limit=end - time.monotonic())
        except Unavailable as reason:
            reasons.append(f"{target}: {reason}")
    click.echo("\n".join(["No GPU provider works here.", *reasons]), err=True)
    sys.exit(2)


def _gpu_name():
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
    done = subprocess.run(query, capture_output=True, text=True, timeout=10)
    return "" if done.returncode else f" ({done.stdout.strip()})"


def _conformance(bench, deadline):
    checks = suite.checks(bench.runtime)
    counts = {check.family: Counter() for check in checks}
    faults = []
    random.Random(0).shuffle(checks)  # so that a part of them is a fair sample
    for check in checks:
        bench.limit, verdict = deadline - time.monotonic(), "skipped"
        if bench.limit > 0:
            (outcome,) = suite.run(bench, [check], [bench.name])
            if outcome.result.passed:
                verdict = "pass"
            elif outcome.result.verdict != "crashed" or time.monotonic() < deadline:
                verdict = "fail"
                faults.append(f"- {outcome}")
        counts[check.family][verdict] += 1
    _row("Rewritten models", "Right, and on the device", "Failed", "Skipped for time", head=True)
    for column, count in counts.items():
        _row(column, count["pass"], count["fail"], count["skipped"])
    click.echo("\n".join(["", *faults, ""] if faults else [""]))
    return not faults


def _speed(target, end):
    ratios, sound = [], True
    worker = Worker(partial(onnxruntime.load, provider=DEVICES[target]), None, QUIET)
    _row("Workload", "Native, ms", "Rewritten, ms", "Rewritten over native", "Remarks", head=True)
    for done, (name, sizes) in enumerate(workloads.WORKLOADS.items()):
        left = len(workloads.WORKLOADS) - done
        if time.monotonic() >= end:
            _row(name, "-", "-", "-", "skipped for time")
            continue
        model = workloads.native(feeds := workloads.draw(*sizes))
        rewritten = gsrewrite.rewrite(model, target=target)
        # Each gets its share of what remains, so that one slow model cannot starve the rest.
        before, after = (
            speed.measure(worker, each, feeds, time.monotonic() + (end - time.monotonic()) / parts)
            for each, parts in ((model, 2 * left), (rewritten, 2 * left - 1))
        )
        remarks = [
            f"{k}: {t.remark}" for k, t in (("native", before), ("rewritten", after)) if t.remark
        ]
        ratio = None
        if before.milliseconds and after.milliseconds:
            ratios.append(ratio := after.milliseconds / before.milliseconds)
            if not np.allclose(after.output, before.output, rtol=0, atol=5e-3):
                remarks.append("**the outputs differ**")
                sound = False
        sound &= not after.failed
        figures = (before.milliseconds, after.milliseconds, ratio)
        _row(name, *("-" if x is None else f"{x:.2f}" for x in figures), "; ".join(remarks))
    if ratios:
        _row(
            f"geometric mean of {len(ratios)}",
            "",
            "",
            f"{statistics.geometric_mean(ratios):.2f}",
            "",
        )
    return sound


def _row(*cells, head=False):
    click.echo(f"| {' | '.join(map(str, cells))} |" + ("\n|" + "---|" * len(cells)) * head)


if __name__ == "__main__":
    main()
