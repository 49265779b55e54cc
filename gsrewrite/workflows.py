"""Whole jobs, from opening a model to writing it. The API and the command both come here."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import onnx_graphsurgeon as gs
from onnx import ModelProto

from gsrewrite import limits
from gsrewrite.errors import InputError, RewriteError
from gsrewrite.files.read import PathLike, Source, open_model
from gsrewrite.files.write import check_destination, writing
from gsrewrite.model.editing import surgeon
from gsrewrite.passes import pipeline
from gsrewrite.passes.options import Options, Progress, silent
from gsrewrite.report import Report, Verification
from gsrewrite.targets import find_target
from gsrewrite.verification import gate

Model: TypeAlias = ModelProto | gs.Graph | PathLike


def options(target: str, keep_native: bool, opset: int | None, assume_rank: int | None) -> Options:
    highest = limits.SPATIAL_AXES + 2
    if assume_rank is not None and assume_rank not in range(3, highest + 1):
        raise InputError(f"--assume-rank is the rank of X, from 3 to {highest}: 4 for images")
    return Options(find_target(target), keep_native, opset, assume_rank)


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


def rewrite_in_memory(original: Source, options: Options) -> ModelProto:
    result = original.copy()
    report = pipeline.rewrite(result.model, options, result.content)
    if options.opset is not None:
        _gate(report, original, replace(result, path=None), options, gate.Request())
    return result.load_weights() if result.path else result.model


def rewrite_file(
    path: PathLike,
    destination: PathLike,
    options: Options,
    request: gate.Request | None = None,
    progress: Progress = silent,
) -> Report:
    """Verify if there is a request for it, or if the opset is lowered."""
    if not all(isinstance(each, str | os.PathLike) for each in (path, destination)):
        raise InputError("rewrite_file takes two paths; for a model in memory, call rewrite")
    source = open_model(path)
    check_destination(source, Path(destination))
    size, report = source.size, pipeline.rewrite(source.model, options, source.content, progress)
    unchanged = options.opset is None and all(s.action == "kept" for s in report.samplers)
    progress((), "Writing")
    with writing(source, Path(destination), unchanged) as staged:
        report = replace(report, bytes_before=size, bytes_after=staged.size)
        if request or options.opset is not None:
            models = open_model(path), open_model(staged.path)
            report = _gate(report, *models, options, request or gate.Request(), progress)
    return report


def check(model: Model, target: str) -> Report:
    profile, source = find_target(target), source_of(model)
    return pipeline.check(source.model, Options(profile), source.content)


def verify(
    original: Model,
    rewritten: Model,
    target: str,
    request: gate.Request,
    progress: Progress = silent,
) -> Verification:
    if not all(bound is None or 0 <= bound < math.inf for bound in (request.atol, request.rtol)):
        raise InputError("--atol and --rtol must be finite numbers, 0 or above")
    profile = options(target, False, None, request.assume_rank).target
    return gate.verify(source_of(original), source_of(rewritten), profile, request, progress)


def _gate(
    report: Report,
    original: Source,
    rewritten: Source,
    options: Options,
    request: gate.Request,
    progress: Progress = silent,
) -> Report:
    request = replace(request, assume_rank=options.assume_rank)
    result = gate.verify(original, rewritten, options.target, request, progress)
    report = replace(report, ok=result.passed, verification=result)
    if not result.passed:
        task = "verification" if options.opset is None else f"verification at opset {options.opset}"
        raise RewriteError(f"{task} failed: {result.diagnosis}", report)
    return report
