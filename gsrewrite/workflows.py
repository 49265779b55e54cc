"""Whole jobs, from opening a model to writing it. The API and the command both come here."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import onnx_graphsurgeon as gs
from onnx import ModelProto

from gsrewrite import limits, tuning
from gsrewrite.errors import InputError, RewriteError
from gsrewrite.files.read import PathLike, Source, open_model
from gsrewrite.files.write import check_destination, writing
from gsrewrite.model.editing import surgeon
from gsrewrite.model.functions import standard_opset
from gsrewrite.passes import pipeline, sensitivity
from gsrewrite.passes.find import survey
from gsrewrite.passes.options import Options, Progress, silent
from gsrewrite.report import Report, Verification
from gsrewrite.targets import find_target
from gsrewrite.verification import checks, load_check
from gsrewrite.verification.request import Request

Model: TypeAlias = ModelProto | gs.Graph | PathLike


def options(
    target: PathLike,
    keep_native: bool = False,
    opset: int | None = None,
    assume_rank: int | None = None,
    keep: Iterable[str] | None = (),
    without: Iterable[str] | None = (),
) -> Options:
    highest = limits.SPATIAL_AXES + 2
    if assume_rank is not None and assume_rank not in range(3, highest + 1):
        raise InputError(f"--assume-rank is the rank of X, from 3 to {highest}: 4 for images")
    keep = _strings(keep, "keep is a list of globs on node names, such as ['/decoder/*']")
    without = _strings(without, "without is a list of operators, such as ['Floor', 'Split:int32']")
    return Options(find_target(target, without), keep_native, opset, assume_rank, keep)


def _strings(value: object, mistake: str) -> tuple[str, ...]:
    """One string stands for a list of one."""
    if value is None:
        return ()
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) for item in items):
        raise InputError(mistake)
    return items


def source_of(model: Model) -> Source:
    """Open a model of any kind. A ModelProto is not copied."""
    if isinstance(model, str | os.PathLike):
        return open_model(model)
    if isinstance(model, gs.Graph):
        return Source(surgeon.export(model))
    if not isinstance(model, ModelProto) or not model.HasField("graph"):
        raise InputError(
            f"expected a ModelProto with a graph, a path or a gs.Graph, not {type(model).__name__}"
        )
    return Source(model)


def rewrite_in_memory(
    original: Source, options: Options, request: Request | None, tune: bool = False
) -> ModelProto:
    """Verify if there is a request for it, after tuning, or if the opset is lowered."""
    result = original.copy()
    request = request or (Request() if tune else None)
    report = _rewrite(result, options, request if tune else None)
    if request or options.opset is not None or _opset(result) < _opset(original):
        _gate(report, original, replace(result, path=None), options, request)
    return result.load_weights() if result.path else result.model


def rewrite_file(
    path: PathLike,
    destination: PathLike,
    options: Options,
    request: Request | None = None,
    progress: Progress = silent,
    tune: bool = False,
) -> Report:
    """Verify if there is a request for it, after tuning, or if the opset is lowered."""
    if not all(isinstance(each, str | os.PathLike) for each in (path, destination)):
        raise InputError("rewrite_file takes two paths; for a model in memory, call rewrite")
    source = open_model(path)
    check_destination(source, destination)
    size, opset = source.size, _opset(source)
    request = request or (Request() if tune else None)
    report = _rewrite(source, options, request if tune else None, progress)
    lowered = options.opset is not None or _opset(source) < opset  # a target may do so unasked
    unchanged = not lowered and all(s.action == "kept" for s in report.samplers)
    progress((), "Writing")
    with writing(source, Path(destination), unchanged) as staged:
        report = replace(report, bytes_before=size, bytes_after=staged.size)
        if request or lowered:
            models = open_model(path), open_model(staged.path)
            report = _gate(report, *models, options, request, progress)
    return report


def check(source: Source, options: Options, load: bool, progress: Progress = silent) -> Report:
    report = pipeline.check(source.model, options, source.content)
    return load_check.add_to(report, source, options, progress) if load else report


def sensitive_nodes(model: Model) -> list[str]:
    source = source_of(model)
    return sensitivity.sensitive_nodes(survey(source.model, source.content))


def verify(
    original: Model,
    rewritten: Model,
    options: Options,
    request: Request,
    progress: Progress = silent,
) -> Verification:
    return checks.verify(source_of(original), source_of(rewritten), options, request, progress)


def _rewrite(
    source: Source, options: Options, tune_on: Request | None, progress: Progress = silent
) -> Report:
    tuned = None
    if tune_on:
        options, tuned = tuning.tune(source, options, tune_on, progress)
    return replace(pipeline.rewrite(source.model, options, source.content, progress), tuning=tuned)


def _opset(source: Source) -> int:
    return standard_opset(source.model.opset_import, 0)


def _gate(
    report: Report,
    original: Source,
    rewritten: Source,
    options: Options,
    request: Request | None,
    progress: Progress = silent,
) -> Report:
    if request is None and options.opset is None:  # nobody asked to wait for a simulator
        options = replace(options, target=replace(options.target, runtime=None))
    lowered = options.opset is not None or request is None
    result = checks.verify(original, rewritten, options, request or Request(), progress)
    report = replace(report, ok=result.passed, verification=result)
    if not result.passed:
        task = f"verification at opset {_opset(rewritten)}" if lowered else "verification"
        raise RewriteError(f"{task} failed: {result.diagnosis}", report)
    return report
