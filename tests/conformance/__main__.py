"""python -m tests.conformance [RUNTIME[@VERSION]...]"""

import sys
import time

import click

from gsrewrite.runtimes.adapter import Unavailable
from tests.conformance import suite, table, vendors, verdicts
from tests.conformance.bench import Bench
from tests.conformance.runtimes import HELD, ROWS
from tests.conformance.trials import SECONDS_PER_MODEL


@click.command()
@click.argument("names", nargs=-1)
@click.option("--only", default="", metavar="TEXT", help="Only the checks with this in their name.")
@click.option("--every", default=1, metavar="N", help="Only every N-th check.")
@click.option("--target", "targets", multiple=True, help="Only the rewrite for this target.")
@click.option("--verdicts", "hold", is_flag=True, help="Hold `check` against the runtimes instead.")
@click.option("--vendors", "compilers", is_flag=True, help="Run the vendors' compilers as well.")
@click.option("--limit", default=SECONDS_PER_MODEL, metavar="SECONDS", help="For one model.")
@click.option("--fresh", is_flag=True, help="Do not use or keep the results of earlier runs.")
@click.option("--verbose", is_flag=True, help="Print every result.")
def main(names, only, every, targets, hold, compilers, limit, fresh, verbose):
    """Install the runtimes (default: all) and try them. A whole run updates docs/conformance.md.

    Exits 1 if a rewritten model or a verdict fails, or else 2 if a runtime could not be installed.
    """
    failed = skipped = False
    for name in names or (HELD if hold else ROWS):
        try:
            bench, start = Bench(name, resume=not fresh, limit=limit), time.perf_counter()
        except (LookupError, Unavailable) as reason:
            click.echo(f"{name}: not run: {reason}", err=True)
            skipped = True
            continue
        if hold:
            passes, what = _hold(bench, only, every, verbose), "verdicts hold"
        else:
            passes, what = _rewrite(bench, only, every, targets, verbose), "rewritten models pass"
        if not passes:
            raise click.UsageError(f"no check of {name} has {only!r} in its name")
        failed |= not all(passes)
        took = f"{time.perf_counter() - start:.0f} s"
        click.echo(f"{name} ({bench.session.where}): {sum(passes)} of {len(passes)} {what}, {took}")
        bench.worker.close()
    if compilers:
        failed |= not vendors.run(vendors.BUILDS)
    sys.exit(1 if failed else 2 if skipped else 0)


def _rewrite(bench, only, every, targets, verbose):
    whole = bench.name in ROWS and not (only or every > 1 or targets)
    selection = [check for check in suite.checks(bench.runtime) if only in str(check)][::every]
    outcomes, targets = [], targets or suite.targets_of(bench.runtime)
    for outcome in suite.run(bench, selection, [None, *targets] if whole else targets):
        outcomes.append(outcome)
        if verbose or (outcome.target and not outcome.result.passed):
            click.echo(f"  {outcome}")
    if whole:
        page = table.PAGE.read_text("utf-8")
        table.PAGE.write_text(
            table.update(page, bench.name, bench.session.where, outcomes), "utf-8"
        )
    return [outcome.result.passed for outcome in outcomes if outcome.target]


def _hold(bench, only, every, verbose):
    passes = []
    for finding in verdicts.hold(bench, only, every):
        passes.append(not finding.fault)
        if verbose or finding.fault:
            click.echo(f"  {finding}")
    return passes


if __name__ == "__main__":
    main()
