"""Export, rewrite, check, and only then write."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from gsrewrite.api import rewrite_file
from gsrewrite.errors import RewriteError
from gsrewrite.files.read import open_model
from gsrewrite.files.write import check_destination, writing
from gsrewrite.pytorch import checks, dynamo, strangers, torchscript
from gsrewrite.pytorch.comparison import Written
from gsrewrite.pytorch.frozen import way_out
from gsrewrite.pytorch.kernels import Hooks
from gsrewrite.pytorch.running import brief
from gsrewrite.pytorch.state import State
from gsrewrite.pytorch.trials import Bench, Trial
from gsrewrite.report import Report


def export(
    module: Any, args: Any, path: Path, target: str, use_dynamo: bool, options: dict[str, Any]
) -> Report:
    exporter, hooks = dynamo if use_dynamo else torchscript, Hooks()
    roots = module, args, options.get("kwargs")
    start = State(*roots)
    while True:  # again, without its hook, whenever a Function turns out to be a stranger
        with tempfile.TemporaryDirectory() as folder:
            file, failure = Path(folder, "exported.onnx"), None
            hooks.written.clear()
            try:
                subject = exporter.export(module, args, file, hooks, options)
            except RuntimeError as error:  # as PyTorch's own errors are
                subject, failure = exporter.describe(module, args, options), error
            with _leaving_no_trace(roots) as later:
                bench = Bench(subject, hooks, start, tracing=subject.traceable and not failure)
                example, notes = _first_run(bench, file.parent)
                if hooks.written.isdisjoint(hooks.strangers):
                    if failure:
                        raise _explained(failure, bench)
                    return _finish(bench, example, later, file, path, target, notes)
        start.restore()


@contextmanager
def _leaving_no_trace(roots: tuple[Any, ...]) -> Iterator[State]:
    """The checks run the module many times, which its owner should not notice."""
    state = State(*roots)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield state
    finally:
        state.restore()


def _first_run(bench: Bench, folder: Path) -> tuple[Trial | None, list[str]]:
    """Run the example, and examine the hooked Functions that it calls."""
    notes, example = [], bench.run(bench.subject.example)
    if example is None and bench.tracing:
        notes.append(f"the trace was not searched for frozen values: {bench.refusal}")
        bench.tracing = False
        example = bench.run(bench.subject.example)
    if example is None:
        notes = [f"nothing was compared, as the module does not run here: {bench.refusal}"]
    notes += [strangers.examine(each, bench.hooks, folder) for each in bench.hooked.values()]
    return example, list(filter(None, notes))


def _explained(failure: Exception, bench: Bench) -> Exception:
    """PyTorch's error, unless a kernel that it cannot see lies behind it."""
    error: Exception | None = None
    if name := bench.hooks.failed:
        error = RewriteError(
            f"the dynamo exporter cannot see into the autograd Function {name} "
            f"({brief(failure.__cause__ or failure)}). {way_out([name], bench.hooks)}"
        )
    else:
        try:
            checks.diagnose(bench)
        except RewriteError as found:
            error = found
    if error:
        error.__cause__ = failure
    return error or failure


def _finish(
    bench: Bench,
    example: Trial | None,
    later: State,
    exported: Path,
    path: Path,
    target: str,
    notes: list[str],
) -> Report:
    rewritten = exported.with_name("rewritten.onnx")
    report = rewrite_file(exported, rewritten, target=target)

    @cache
    def generic() -> Path:
        """For a target whose own form does not run here."""
        if report.target == "generic":
            return rewritten
        rewrite_file(exported, other := exported.with_name("generic.onnx"))
        return other

    if example:
        written = Written(open_model(exported).model, [lambda: rewritten, generic], later)
        notes = notes + checks.check(bench, example, written)
    source = open_model(rewritten)
    check_destination(source, path)
    with writing(source, path, unchanged=True) as staged:
        notes = list(dict.fromkeys(notes))
        return replace(report, notes=(*report.notes, *notes), bytes_after=staged.size)
