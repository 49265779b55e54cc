"""python -m tests.conformance [RUNTIME[@VERSION]...]"""

import sys
import time

import click

from gsrewrite.runtimes.adapter import Unavailable
from tests.conformance import suite, table
from tests.conformance.bench import Bench
from tests.conformance.runtimes import ROWS


@click.command()
@click.argument("names", nargs=-1)
@click.option("--only", default="", metavar="TEXT", help="Only the checks with this in their name.")
@click.option("--every", default=1, metavar="N", help="Only every N-th check.")
@click.option("--target", "targets", multiple=True, help="Only the rewrite for this target.")
@click.option("--fresh", is_flag=True, help="Do not use or keep the results of earlier runs.")
@click.option("--verbose", is_flag=True, help="Print every result.")
def main(names, only, every, targets, fresh, verbose):
    """Install the runtimes (default: all) and try them. A whole run updates docs/conformance.md.

    Exits 1 if a rewritten model fails, or else 2 if a runtime could not be installed.
    """
    whole, failed, skipped = not (only or every > 1 or targets), False, False
    for name in names or ROWS:
        try:
            bench, start = Bench(name, resume=not fresh), time.perf_counter()
        except (LookupError, Unavailable) as reason:
            click.echo(f"{name}: not run: {reason}", err=True)
            skipped = True
            continue
        selection = [check for check in suite.checks(bench.runtime) if only in str(check)][::every]
        if not selection:
            raise click.UsageError(f"no check of {name} has {only!r} in its name")

        outcomes, tried = [], targets or [None] * whole + suite.targets_of(bench.runtime)
        for outcome in suite.run(bench, selection, tried):
            outcomes.append(outcome)
            if verbose or (outcome.target and not outcome.result.passed):
                click.echo(f"  {outcome}")
        after = [outcome.result.passed for outcome in outcomes if outcome.target]
        failed |= not all(after)
        click.echo(
            f"{name} ({bench.session.where}): {sum(after)} of {len(after)} rewritten models pass, "
            f"in {time.perf_counter() - start:.0f} s"
        )
        if whole and name in ROWS:
            page = table.update(table.PAGE.read_text("utf-8"), name, bench.session.where, outcomes)
            table.PAGE.write_text(page, "utf-8")
        bench.worker.close()
    sys.exit(1 if failed else 2 if skipped else 0)


if __name__ == "__main__":
    main()
