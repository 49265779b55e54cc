"""Export with each sampler as a custom node, rewrite, validate, and only then write the file."""

import tempfile
import warnings
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from gsrewrite.api import rewrite_file
from gsrewrite.errors import Refusal, RewriteError
from gsrewrite.files.read import Source, open_model
from gsrewrite.files.write import check_destination, writing
from gsrewrite.pytorch import dynamo, torchscript
from gsrewrite.pytorch.compare import Written, check_hook
from gsrewrite.pytorch.context import Snapshot, brief
from gsrewrite.pytorch.hooks import Hooks
from gsrewrite.pytorch.perturb import ModuleRunner, Run
from gsrewrite.pytorch.validate import Frozen, refuse_kernels, validate
from gsrewrite.report import Report
from gsrewrite.verification.extract import Model


def export(
    module: Any, args: Any, path: Path, target: Any, use_dynamo: bool, options: dict[str, Any]
) -> Report:
    exporter = dynamo if use_dynamo else torchscript
    roots = module, args, options.get("kwargs")
    start = Snapshot(*roots)
    hooks = Hooks()
    while True:  # again, without its hook, whenever a Function is not the kernel of its name
        with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
            file = Path(folder, "exported.onnx")
            failure = None
            hooks.written.clear()
            try:
                context = exporter.export(module, args, file, hooks, options)
            except RuntimeError as error:  # as PyTorch's own errors are
                context = exporter.describe(module, args, options)
                failure = error

            # The checks run the module many times, which its owner should not notice.
            cleanup.callback((later := Snapshot(*roots)).restore)
            cleanup.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            runner = ModuleRunner(context, hooks, start, context.traceable and not failure)
            example, notes = _first_run(runner)
            if hooks.written.isdisjoint(hooks.rejected):
                if failure:
                    raise _explained(failure, runner)
                report, written = _rewrite(file, target, hooks, later)
                if example:
                    notes += validate(runner, example, written)
                check_destination(source := written.rewritten[0](), path)
                with writing(source, path, unchanged=True) as staged:
                    notes = [*report.notes, *dict.fromkeys(notes)]
                    return replace(report, notes=tuple(notes), bytes_after=staged.size)
        start.restore()


def _first_run(runner: ModuleRunner) -> tuple[Run | None, list[str]]:
    """Run the example, and check the hooked Functions that it calls."""
    notes = []
    example = runner.run(runner.example)
    if example is None and runner.tracing:
        notes.append(f"the trace was not searched for frozen values: {runner.error}")
        runner.tracing = False
        example = runner.run(runner.example)
    if example is None:
        notes = [f"nothing was compared, as the module does not run here: {runner.error}"]
    for call in runner.hooked.values():
        try:
            check_hook(call, runner.hooks)
        except Refusal as why:
            notes.append(f"{call.name} was taken by its name, and not compared by itself: {why}")
    return example, notes


def _explained(failure: Exception, runner: ModuleRunner) -> Exception:
    """PyTorch's error, unless a kernel that it cannot see lies behind it."""
    try:
        if name := runner.hooks.failed:
            raise RewriteError(
                f"the dynamo exporter cannot see into the autograd Function {name} "
                f"({brief(failure.__cause__ or failure)}). "
                + Frozen("kernel", (name,)).advice(runner.hooks)
            )
        refuse_kernels(runner)
    except RewriteError as error:
        error.__cause__ = failure
        return error
    return failure


def _rewrite(file: Path, target: Any, hooks: Hooks, state: Snapshot) -> tuple[Report, Written]:
    def renamed(report: Report) -> Report:
        samplers = [replace(each, op=hooks.in_users_terms(each.op)) for each in report.samplers]
        return replace(report, samplers=tuple(samplers))

    try:
        report = rewrite_file(file, rewritten := file.with_name("rewritten.onnx"), target=target)
    except RewriteError as error:
        partial = None if error.report is None else renamed(error.report)
        raise RewriteError(hooks.in_users_terms(str(error)), partial) from None

    @cache
    def generic() -> Source:
        """For a target whose own form does not run here."""
        rewrite_file(file, other := file.with_name("generic.onnx"))
        return open_model(other)

    files = [lambda: open_model(rewritten)]
    if report.target != "generic":
        files.append(generic)
    return renamed(report), Written(Model(open_model(file)), files, state)
