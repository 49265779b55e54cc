"""python -m tests.conformance [RUNTIME...]"""

import sys

import click

from tests.conformance import suite, table
from tests.conformance.runtimes import RUNTIMES, Unavailable, describe, install


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(RUNTIMES)))
@click.option("--only", default="", metavar="TEXT", help="Run the checks named so; write no table.")
@click.option("--verbose", is_flag=True, help="Also print what fails before the rewrite.")
def main(names, only, verbose):
    """Install the runtimes (default: all), try them, and update docs/conformance.md.

    Exits 1 if a rewritten model fails, or else 2 if a runtime could not be installed.
    """
    failed = skipped = False
    for name in names or RUNTIMES:
        runtime = RUNTIMES[name]
        selection = [check for check in suite.checks(runtime) if only in str(check)]
        if not selection:
            raise click.UsageError(f"no check of {name} has {only!r} in its name")
        try:
            python = install(name)
            description = describe(name, python)
        except Unavailable as reason:
            click.echo(f"{name}: not run: {reason}", err=True)
            skipped = True
            continue

        outcomes = suite.run(runtime, python, selection, [None, runtime.target, "generic"])
        kept = [] if only or runtime.opsets else suite.run_kept(runtime, python)
        after = [outcome.result.passed for outcome in outcomes + kept if outcome.target]
        failed |= not all(after)
        click.echo(f"{description}: {sum(after)} of {len(after)} rewritten models pass")
        for outcome in outcomes + kept:
            if not outcome.result.passed and (outcome.target or verbose):
                click.echo(f"  {outcome}")
        if not only:
            page = table.update(table.PAGE.read_text("utf-8"), name, description, outcomes)
            table.PAGE.write_text(page, "utf-8")
    sys.exit(1 if failed else 2 if skipped else 0)


if __name__ == "__main__":
    main()
