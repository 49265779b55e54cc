"""The commands and their exit codes."""

import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from gsrewrite import workflows
from gsrewrite.cli import console, flags, remedy, text
from gsrewrite.errors import GsrewriteError, InputError, RewriteError
from gsrewrite.targets import TARGETS, file_text, find_target
from gsrewrite.verification.request import Request
from gsrewrite.version import __version__

_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


class _Command(click.Command):
    """SIGTERM unwinds as Ctrl-C does, so that temporary files and workers are cleaned up."""

    def invoke(self, ctx: click.Context) -> Any:
        received = signal.SIGINT

        def terminate(*_: object) -> NoReturn:
            nonlocal received
            received = signal.SIGTERM
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # `timeout` sends it twice
            raise KeyboardInterrupt

        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, terminate)
            ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, previous))
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which is a verdict
            console.say(["Interrupted."], err=True)
            sys.exit(128 + received)  # as a shell reports a signal


@click.command(cls=_Command, context_settings=_SETTINGS)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@flags.target
@flags.without
@flags.keep
@click.option("--load", is_flag=True, help="Also load the whole model on the target's runtime.")
@flags.as_json
def check(models: Sequence[str], load: bool, as_json: bool, **chosen: Any) -> None:
    """Exit with 1 if the target would reject a sampler, run it on the CPU, or get it wrong.

    A model that was rewritten passes if its replacements suit this target. With --without or a
    target file, the model's other nodes are checked too.

    Writes nothing, and without --load needs no runtime. For target generic, any sampler fails.
    """
    results, status, shown = [], 0, True
    join = console.command_line if as_json else console.printed_command_line
    with _failing_clearly(as_json):
        options = workflows.options(**chosen)
        for path in models:
            try:
                source = workflows.source_of(path)
                with console.status_line(quiet=not load) as progress:
                    report = workflows.check(source, options, load, progress)
                way_out = remedy.find(report, source, path, options, join)
            except InputError as error:  # the other models are still checked
                message = str(error) if path in str(error) else f"{path}: {error}"
                console.say([f"Error: {message}"], err=True)
                results.append({"path": path, "ok": False, "error": str(error)})
                status = 2
                continue
            fixes = {"fix": way_out.command, "advice": list(way_out.advice)}
            results.append({"path": path, **report.to_dict(), **fixes})
            status = max(status, int(not report.ok))
            shown &= as_json or console.say(text.checked(report, path, way_out))
    _finish(status, console.dump({"ok": not status, "models": results}) if as_json else shown)


@click.command(cls=_Command, context_settings=_SETTINGS)
@click.argument("original")
@click.argument("rewritten")
@flags.target
@flags.without
@flags.keep
@flags.inputs
@flags.shapes
@flags.atol
@flags.rtol
@flags.require_runtime
@click.option("--time", is_flag=True, help="Also measure the latency before and after.")
@flags.assume_rank
@flags.as_json
def verify(
    original: str,
    rewritten: str,
    target: str,
    without: Sequence[str],
    keep: Sequence[str],
    assume_rank: int | None,
    as_json: bool,
    **request: Any,
) -> None:
    """Compare two models' outputs, and each replacement alone with a NumPy reference."""
    with _failing_clearly(as_json), console.status_line() as progress:
        options = workflows.options(target, without=without, keep=keep, assume_rank=assume_rank)
        result = workflows.verify(original, rewritten, options, Request(**request), progress)
    if as_json:
        shown = console.dump({"ok": result.passed, **result.to_dict()})
    else:
        shown = console.say(text.verified(result))
    _finish(int(not result.passed), shown)


@click.command(cls=_Command, context_settings=_SETTINGS)
@click.argument("name", metavar="[T]", required=False)
@click.option("--toml", is_flag=True, help="Print the target's file, to start your own from.")
def targets(name: str | None, toml: bool) -> None:
    """List the targets, or show one in full."""
    if toml and not name:
        raise click.UsageError("--toml needs a target, as in: gsrewrite targets generic --toml")
    lines: Iterable[str]
    with _failing_clearly(False):
        if not name:
            lines = text.overview(TARGETS.values())
        elif toml:
            lines = file_text(name).splitlines()
        else:
            lines = text.profile(find_target(name))
    _finish(0, console.say(lines))


class _Main(_Command):
    """Rewrites, unless the first word names another command."""

    def main(self, args: Any = None, prog_name: Any = None, *rest: Any, **options: Any) -> Any:
        words = list(sys.argv[1:] if args is None else args)
        console.reserve_descriptors()
        try:
            for command in (check, verify, targets):
                if words[:1] == [command.name]:
                    return command.main(words[1:], f"gsrewrite {command.name}", *rest, **options)
            return super().main(words, "gsrewrite", *rest, **options)
        except OSError as error:  # click could not print its help or a usage error
            console.give_up(error)
            console.give_up(error, err=True)
            sys.exit(2)


@click.command("gsrewrite", cls=_Main, context_settings=_SETTINGS)
@click.argument("source", metavar="IN")
@click.argument("destination", metavar="OUT")
@flags.target
@flags.without
@click.option("--keep-native", is_flag=True, help="Leave the nodes that the target runs correctly.")
@click.option("--tune", is_flag=True, help="Take what is fastest on this device. Always verifies.")
@flags.keep
@click.option("--opset", type=int, metavar="N", help="Lower the opset to N. Always verifies.")
@flags.assume_rank
@click.option("--verify", is_flag=True, help="Write OUT only if it computes what IN does.")
@flags.inputs
@flags.shapes
@flags.atol
@flags.rtol
@flags.require_runtime
@flags.as_json
@click.option("--quiet", is_flag=True, help="Print only errors.")
@click.version_option(__version__, message="gsrewrite %(version)s")
def main(
    source: str,
    destination: str,
    target: str,
    without: Sequence[str],
    keep_native: bool,
    tune: bool,
    keep: Sequence[str],
    opset: int | None,
    assume_rank: int | None,
    verify: bool,
    as_json: bool,
    quiet: bool,
    **asked: Any,
) -> None:
    """Replace GridSample and custom samplers in an ONNX model with plain operators.

    \b
    Examples:
      gsrewrite in.onnx out.onnx --target tensorrt
      gsrewrite in.onnx out.onnx --without Floor,Split:int32
      gsrewrite in.onnx out.onnx --verify --shape image=1x3x640x640
      gsrewrite in.onnx out.onnx --target openvino --tune --inputs real.npz
      gsrewrite check model.onnx --target tensorrt    fail if a sampler would not run
      gsrewrite verify in.onnx out.onnx --time        compare two models
      gsrewrite targets                               list the targets

    A sampler that cannot be replaced is an error, unless --keep names it. Exits with 0 when done,
    1 if the model falls short, and 2 for wrong usage or a file that cannot be read or written.
    On 1 or 2, OUT is as it was.
    """
    with _failing_clearly(as_json), console.status_line(quiet) as progress:
        options = workflows.options(target, keep_native, opset, assume_rank, keep, without)
        request = Request(**asked) if verify else Request(**asked).if_any()
        report = workflows.rewrite_file(source, destination, options, request, progress, tune)
    # OUT is written, so the exit code is 0 whatever becomes of the report.
    if as_json:
        console.dump(report.to_dict())
    elif not quiet:
        console.say(text.rewritten(report, destination))


def _finish(status: int, shown: bool) -> NoReturn:
    sys.exit(status or (0 if shown else 2))


@contextmanager
def _failing_clearly(as_json: bool) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        _fail(InputError("out of memory: free some, or save the model with external data"), as_json)
    except GsrewriteError as error:
        _fail(error, as_json)
    except OSError as error:  # such as a full folder for temporary files
        _fail(InputError(f"cannot go on: {error}; nothing was changed"), as_json)


def _fail(error: GsrewriteError, as_json: bool) -> NoReturn:
    report = error.report if isinstance(error, RewriteError) else None
    if as_json:
        fields = {} if report is None else report.to_dict()
        console.dump({**fields, "ok": False, "error": str(error)})
    elif report is not None and report.verification is not None:
        console.say(text.compared(report.verification))
    console.say(f"Error: {error}".split("\n"), err=True)
    sys.exit(1 if isinstance(error, RewriteError) else 2)
