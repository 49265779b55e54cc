"""The commands, their flags and their exit codes."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from gsrewrite import workflows
from gsrewrite.cli import text
from gsrewrite.errors import GsrewriteError, InputError, RewriteError, printable
from gsrewrite.passes.options import Progress, silent
from gsrewrite.report import SCHEMA_VERSION
from gsrewrite.targets import TARGETS, find_target
from gsrewrite.verification.gate import Request
from gsrewrite.version import __version__

_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def _parse_shapes(_context: object, _option: object, given: Sequence[str]) -> dict[str, list[int]]:
    matches = [re.fullmatch(r"(.+)=(\d+(?:[x,]\d+)*)?", each) for each in given]
    if not all(matches):
        raise click.BadParameter("write it as NAME=1x3x64x64")
    return {m[1]: [int(size) for size in re.findall(r"\d+", m[2] or "")] for m in matches if m}


_target = click.option(
    "--target",
    default="generic",
    metavar="T",
    help=f"One of {', '.join(TARGETS)}. Default: generic.",
)
_rank = click.option(
    "--assume-rank",
    type=int,
    metavar="R",
    help="The rank of a sampled tensor, where it is unknown.",
)
_inputs = click.option(
    "--inputs", multiple=True, metavar="F.npz", help="Verify on these arrays, not on random ones."
)
_shapes = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1x3x64x64",
    callback=_parse_shapes,
    help="The shape of a dynamic input, for random inputs.",
)
_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


@click.command(context_settings=_SETTINGS)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@_target
@_json
def check(models: Sequence[str], target: str, as_json: bool) -> None:
    """Exit with 1 if the target would reject a sampler, run it on the CPU, or get it wrong.

    Writes nothing and needs no runtime. For target generic, any sampler fails.
    """
    results, status = [], 0
    with _failing_clearly(as_json):
        find_target(target)
        for path in models:
            try:
                report = workflows.check(path, target)
            except InputError as error:  # the other models are still checked
                _say([f"Error: {error}" if path in str(error) else f"Error: {path}: {error}"], True)
                results.append({"path": path, "ok": False, "error": str(error)})
                status = 2
                continue
            results.append({"path": path, **report.to_dict(), "fix": text.fix(report, path)})
            status = max(status, int(not report.ok))
            _say([] if as_json else text.checked(report, path))
    if as_json:
        _dump({"ok": not status, "models": results})
    sys.exit(status)


@click.command(context_settings=_SETTINGS)
@click.argument("original")
@click.argument("rewritten")
@_target
@_inputs
@_shapes
@click.option("--atol", type=float, metavar="A", help="Absolute tolerance for the outputs.")
@click.option("--rtol", type=float, metavar="R", help="Relative tolerance for the outputs.")
@click.option("--time", is_flag=True, help="Also measure the latency before and after.")
@_rank
@_json
def verify(original: str, rewritten: str, target: str, as_json: bool, **request: Any) -> None:
    """Compare two models' outputs, and each replacement alone with a NumPy reference."""
    with _failing_clearly(as_json), _status_line() as progress:
        result = workflows.verify(original, rewritten, target, Request(**request), progress)
    if as_json:
        _dump({"ok": result.passed, **result.to_dict()})
    else:
        _say(text.verified(result))
    sys.exit(int(not result.passed))


@click.command(context_settings=_SETTINGS)
@click.argument("name", metavar="[T]", required=False)
def targets(name: str | None) -> None:
    """List the targets, or show one in full."""
    with _failing_clearly(False):
        _say(text.profile(find_target(name)) if name else text.overview(TARGETS.values()))


class _Main(click.Command):
    """Rewrites, unless the first word names another command."""

    def main(self, args: Any = None, prog_name: Any = None, *rest: Any, **options: Any) -> Any:
        words = list(sys.argv[1:] if args is None else args)
        for command in (check, verify, targets):
            if words[:1] == [command.name]:
                return command.main(words[1:], f"gsrewrite {command.name}", *rest, **options)
        return super().main(words, "gsrewrite", *rest, **options)


@click.command("gsrewrite", cls=_Main, context_settings=_SETTINGS)
@click.argument("source", metavar="IN")
@click.argument("destination", metavar="OUT")
@_target
@click.option("--keep-native", is_flag=True, help="Leave the nodes that the target runs correctly.")
@click.option("--opset", type=int, metavar="N", help="Lower the opset to N. Always verifies.")
@_rank
@click.option("--verify", is_flag=True, help="Write OUT only if it computes what IN does.")
@_inputs
@_shapes
@_json
@click.option("--quiet", is_flag=True, help="Print only errors.")
@click.version_option(__version__, message="gsrewrite %(version)s")
def main(
    source: str,
    destination: str,
    verify: bool,
    inputs: Sequence[str],
    shapes: dict[str, list[int]],
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Replace GridSample and custom samplers in an ONNX model with plain operators.

    \b
    Examples:
      gsrewrite in.onnx out.onnx --target tensorrt
      gsrewrite in.onnx out.onnx --verify --shape image=1x3x640x640
      gsrewrite check model.onnx --target tensorrt    fail if a sampler would not run
      gsrewrite verify in.onnx out.onnx --time        compare two models
      gsrewrite targets                               list the targets

    Exits with 0 when done, 1 if the model falls short, and 2 for wrong usage or a file that cannot
    be read or written. On 1 or 2, OUT is as it was.
    """
    request = Request(inputs, shapes) if verify or inputs or shapes else None
    with _failing_clearly(as_json), _status_line(quiet) as progress:
        report = workflows.rewrite_file(
            source, destination, workflows.options(**options), request, progress
        )
    if as_json:
        _dump(report.to_dict())
    elif not quiet:
        _say(text.rewritten(report, destination))


@contextmanager
def _failing_clearly(as_json: bool) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        _fail(InputError("out of memory: free some, or save the model with external data"), as_json)
    except GsrewriteError as error:
        _fail(error, as_json)


def _fail(error: GsrewriteError, as_json: bool) -> NoReturn:
    report = error.report if isinstance(error, RewriteError) else None
    if as_json:
        _dump({**({} if report is None else report.to_dict()), "ok": False, "error": str(error)})
    elif report is not None and report.verification is not None:
        _say(text.compared(report.verification))
    _say(f"Error: {error}".split("\n"), err=True)
    sys.exit(1 if isinstance(error, RewriteError) else 2)


@contextmanager
def _status_line(quiet: bool = False) -> Iterator[Progress]:
    """On a terminal, one line says what is going on, and is wiped at the end."""
    if quiet or not sys.stderr.isatty():
        yield silent
        return

    def show(text: str) -> None:
        click.echo(f"\r{text:40}\r", nl=False, err=True)

    def count(items: Sequence[Any], label: str) -> Iterator[Any]:
        for number, item in enumerate(items, 1):
            show(f"{label} {number}/{len(items)}")
            yield item

    def progress(items: Sequence[Any], label: str) -> Iterator[Any]:
        show(label)  # at once, since a step with no items is never iterated
        return count(items, label)

    try:
        show("Reading")
        yield progress
    finally:
        show("")


def _say(lines: Iterable[str], err: bool = False) -> None:
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    for line in lines:
        click.echo(printable(line).encode(encoding, "backslashreplace").decode(encoding), err=err)


def _dump(document: dict[str, Any]) -> None:
    click.echo(json.dumps({"schema_version": SCHEMA_VERSION, **document}, indent=2))
