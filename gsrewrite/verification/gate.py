"""Decide whether a rewritten model passes, and say what ran where."""

import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gsrewrite.errors import Refusal, printable
from gsrewrite.files.read import Source
from gsrewrite.files.write import writing
from gsrewrite.graph import walk
from gsrewrite.pipeline import Progress, silent
from gsrewrite.report import Comparison, Verification
from gsrewrite.survey import Survey, survey
from gsrewrite.targets import Target
from gsrewrite.tensors import INTEGERS
from gsrewrite.verification import probes, runtimes
from gsrewrite.verification.inputs import Given, Shapes, prepare
from gsrewrite.verification.compare import Difference, difference, typical, worst
from gsrewrite.verification.runtimes import Feeds, Loader, Session

# These turn a rounding error into a jump.
_STEPS = {"TopK", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "QuantizeLinear", "Round"}


@dataclass(frozen=True)
class Request:
    inputs: Given | Sequence[Given] | None = None
    shapes: Shapes = field(default_factory=dict)
    atol: float | None = None
    rtol: float | None = None
    time: bool = False
    assume_rank: int | None = None


def verify(
    original: Source,
    rewritten: Source,
    target: Target,
    request: Request,
    progress: Progress = silent,
) -> Verification:
    samples = prepare(original.model.graph, request.inputs, request.shapes)
    before, after = (
        survey(source.copy().model, source.content, request.assume_rank)
        for source in (original, rewritten)
    )
    anywhere: list[Loader] = [partial(runtimes.reference, assume_rank=request.assume_rank)]
    if runtimes.installed("onnxruntime"):
        anywhere.insert(0, runtimes.onnxruntime)
    module, own = runtimes.OWN.get(target.name, ("", None))
    loaders = [own] if own and runtimes.installed(module) else anywhere
    notes, faults, comparisons = [], [], []
    if loaders is anywhere and target.name not in ("generic", "tensorrt"):
        notes.append(f"the model did not run on {target.name} itself, only where it says below")

    for item in progress(list(probes.replacements(before, after)), "Verifying"):
        try:
            result = _first(loaders, partial(probes.run_probe, item, rewritten))
        except Refusal as error:
            result = "nothing", Difference(None, 0, 0, 0, f"it does not run: {error}")
        if result is None:
            notes.append(f"the replacement of '{item.name}' was not found, so not compared alone")
        else:
            comparisons.append(
                _entry("sampler", item.name, result[0], "NumPy reference", result[1])
            )

    timing: list[float | None] = [None, None]
    with ExitStack() as stack:
        old, new = (_on_disk(source, stack) for source in (original, rewritten))
        try:
            base, expected = _run("original", anywhere, old, samples)
            if loaders is anywhere and "ONNX Runtime" in base.where:
                loaders = anywhere[:1]  # what ran the original must run its rewrite
            session, actual = _run("rewritten", loaders, new, samples)
            pairs = _outputs(original, rewritten, actual, expected, request, before)
            comparisons += [_entry("output", n, session.where, base.where, d) for n, d in pairs]
            if not any(each.count for _, each in pairs):
                faults.append("no output has a finite value to compare: pass real --inputs")
            if request.time:
                timing = _time(loaders, old, session, samples[0], notes)
            if target.name == "tensorrt":
                notes.append(runtimes.build_engine(new, samples))
        except Refusal as error:
            faults.append(str(error))

    diagnosis = "; ".join(_diagnose(comparisons, before) + faults)
    return Verification(
        passed=not diagnosis,
        comparisons=tuple(comparisons),
        diagnosis=printable(diagnosis),
        notes=tuple(notes),
        milliseconds_before=timing[0],
        milliseconds_after=timing[1],
    )


def _on_disk(source: Source, stack: ExitStack) -> Path:
    """A file that any runtime opens."""
    if source.path and source.path.suffix == ".onnx" and not source.has_links:
        return source.path
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
    with writing(source.copy(), path):
        return path


def _first(loaders: Sequence[Loader], attempt: Any) -> Any:
    """The result of the first runtime that gives one."""
    causes = []
    for load in loaders:
        try:
            return attempt(load)
        except Exception as error:  # each runtime has its own
            causes.append(" ".join(str(error).split())[:300] or type(error).__name__)
    raise Refusal(causes[0])


def _run(
    which: str, loaders: Sequence[Loader], path: Path, samples: list[Feeds]
) -> tuple[Session, list[list[Any]]]:
    def attempt(load: Loader) -> tuple[Session, list[list[Any]]]:
        session = load(path)
        return session, [session.run(feeds) for feeds in samples]

    try:
        return _first(loaders, attempt)  # type: ignore[no-any-return]
    except Refusal as error:
        raise Refusal(
            f"the {which} model does not run, so no output was compared (if made-up inputs are "
            f"the cause, pass --inputs or --shape): {error}"
        ) from None


def _outputs(
    original: Source,
    rewritten: Source,
    actual: list[list[Any]],
    expected: list[list[Any]],
    request: Request,
    found: Survey,
) -> list[tuple[str, Difference]]:
    names, now = (walk.output_names(source.model.graph) for source in (original, rewritten))
    if sorted(names) != sorted(now):
        raise Refusal(f"the outputs are {', '.join(now)}, but were {', '.join(names)}")
    types = {site.reading.description.result[0] for site in found.sites if site.reading}
    precision = max([1e-3, *(5 * probes.ROUNDING.get(dtype, 0) for dtype in types)])

    def compare(got: Any, want: Any) -> Iterator[Difference]:
        if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
            yield difference([], [], 0, 0)
            yield from (each for pair in zip(got, want) for each in compare(*pair))
            return
        want = np.asarray(want)
        if want.dtype.kind in "fV":
            rtol = max(precision, 1e-2 * (want.dtype.itemsize == 2))
            atol = rtol * typical(want)
        else:  # an integer image is truncated, so it may be off by one
            atol, rtol = float(bool(types & INTEGERS)), 0.0
        atol = atol if request.atol is None else request.atol
        yield difference(got, want, atol, rtol if request.rtol is None else request.rtol)

    return [
        (
            name,
            worst([d for a, e in zip(actual, expected) for d in compare(a[now.index(name)], e[i])]),
        )
        for i, name in enumerate(names)
    ]


def _entry(kind: str, name: str, ran: str, against: str, found: Difference) -> Comparison:
    entry = Comparison(
        kind=kind,
        name=name,
        ran=ran,
        against=against,
        error=found.error,
        atol=found.atol,
        rtol=found.rtol,
        passed=not found.fault,
        detail=found.fault,
    )
    return entry if found.count or found.fault else replace(entry, detail="no finite value")


def _diagnose(comparisons: list[Comparison], found: Survey) -> list[str]:
    def failed(kind: str) -> str:
        return ", ".join(f"'{c.name}'" for c in comparisons if c.kind == kind and not c.passed)

    if samplers := failed("sampler"):
        return [f"a sampler is at fault: the replacement of {samplers} differs from the reference"]
    if not (outputs := failed("output")):
        return []
    if not any(comparison.kind == "sampler" for comparison in comparisons):
        return [f"the output {outputs} differs"]
    steps = sorted({node.op_type for scope in found.scopes for node in scope.body.node} & _STEPS)
    suspects = f", such as {' or '.join(steps)}, which can magnify a rounding error" * bool(steps)
    return [
        f"the output {outputs} differs, but each sampler compared alone is right, so the cause is "
        f"another node{suspects}; try real --inputs, or `gsrewrite verify` with --atol"
    ]


def _time(
    loaders: Sequence[Loader], original: Path, after: Session, feeds: Feeds, notes: list[str]
) -> list[float | None]:
    """Medians of interleaved runs on one runtime, for about a second."""
    sessions: list[Session | None] = [None, after]
    try:
        before, _ = _run("original", loaders, original, [feeds])
        sessions[0] = before if before.where == after.where else None
    except Refusal:
        pass
    notes.append(f"timed on {after.where}" + ", which cannot run the original" * (not sessions[0]))
    laps: list[list[float]] = [[], []]
    deadline = time.perf_counter() + 1
    while len(laps[1]) < 5 or (time.perf_counter() < deadline and len(laps[1]) < 1000):
        for session, own in zip(sessions, laps):
            if session:
                start = time.perf_counter()
                session.run(feeds)
                own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) if own else None for own in laps]
