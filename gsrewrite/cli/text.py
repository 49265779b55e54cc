"""Reports as lines of text. Every line is made printable before it is shown."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gsrewrite.cli.remedy import Remedy, failing
from gsrewrite.emit.profile import Operators
from gsrewrite.emit.workarounds import WORKAROUNDS
from gsrewrite.errors import printable
from gsrewrite.limits import OLDEST_OPSET
from gsrewrite.model.tensors import type_name
from gsrewrite.report import (
    Blocker,
    Comparison,
    CustomNode,
    Loading,
    Report,
    Sampler,
    Trial,
    Tuned,
    Verification,
    and_more,
    grouped,
    some,
)
from gsrewrite.targets import Target


def rewritten(report: Report, destination: str) -> Iterator[str]:
    kinds: dict[tuple[str, str], list[int | None]] = defaultdict(list)
    for s in report.samplers:
        method = {"kept": "kept", "fused": f"fused attention: {s.method}"}.get(s.action, s.method)
        kinds[f"{s.op} {s.kind}", method].append(s.largest_intermediate_bytes)
    if kinds:
        rows = [(kind, len(sizes), how, _largest(sizes)) for (kind, how), sizes in kinds.items()]
        yield from _table(("Sampler", "Count", "Replaced by", "Largest tensor"), rows)
        yield ""
        yield f"Nodes  {report.nodes_before:,} -> {report.nodes_after:,}"
        yield f"Size   {_bytes(report.bytes_before or 0)} -> {_bytes(report.bytes_after or 0)}"
    else:
        yield "No samplers found, so there is nothing to replace."
    yield from _remarks(report, report.custom_nodes)
    if report.tuning is not None:
        yield ""
        yield from _tuned(report.tuning)
    if report.verification is not None:
        yield ""
        yield from verified(report.verification)
    yield f"Wrote {destination} for target {report.target}."


def _tuned(tuned: Tuned) -> Iterator[str]:
    def rows(title: str, trials: Sequence[Trial]) -> Iterator[tuple[str, ...]]:
        for trial in trials:
            result = "chosen" if trial.chosen else trial.reason
            yield title, trial.method, f"{trial.nodes:,}", _time(trial.milliseconds), result
            title = ""

    groups = [(f"'{x.name}'{and_more(x.count - 1)}", x.trials) for x in tuned.regions]
    groups.append(("The whole model", tuned.models))
    lines = [row for group in groups for row in rows(*group)]
    yield from _table(("Timed", "Candidate", "Nodes", "Time", "Result"), lines)
    times = map(_time, (tuned.milliseconds_before, tuned.milliseconds_after))
    yield f"Latency  {' -> '.join(times)} on {tuned.ran}"
    yield from (f"Note: {note}." for note in tuned.notes)


def _time(milliseconds: float | None) -> str:
    return "-" if milliseconds is None else f"{milliseconds:.3f} ms"


def checked(report: Report, path: str, way_out: Remedy) -> Iterator[str]:
    if report.ok:
        yield f"PASSED {path}: {_why_passed(report)}"
    else:
        yield f"FAILED {path} for target {report.target}"
    yield from (f"  {line}" for line in grouped(_faults(report)))
    replaced: dict[str, list[str]] = defaultdict(list)  # the user never chose these nodes' names
    for blocker in report.blockers:
        if blocker.kind == "replacement":
            replaced[blocker.reason].append(blocker.op)
        else:
            yield f"  {_nodes(blocker)}: {blocker.reason}"
    for reason, ops in replaced.items():
        yield f"  {', '.join(ops)} in a replacement: {reason}"
    if report.load:
        yield from (f"  {line}" for line in _loaded(report.load))
    if way_out.command:
        yield f"  Fix: {way_out.command}"
    yield from (f"  Advice: {line}" for line in way_out.advice)
    others = [node for node in report.custom_nodes if not node.sampler_like]
    yield from (f"  {line}" for line in _remarks(report, others))


def _faults(report: Report) -> Iterator[tuple[Sampler | CustomNode, str]]:
    yield from ((sampler, f" ({sampler.kind}): {sampler.reason}") for sampler in failing(report))
    yield from ((node, f": {node.advice}") for node in report.custom_nodes if node.sampler_like)


def _why_passed(report: Report) -> str:
    kept = [sampler.name for sampler in report.samplers if sampler.action == "kept"]
    running = len(report.samplers) - len(kept)
    if kept and running:
        others = f"target {report.target} runs its other {_samplers(running)}"
        return f"{some(kept)} kept as asked; {others}"
    if kept:
        return f"{some(kept)} kept as asked"
    return f"target {report.target} runs its {_samplers(running)}" if running else "no samplers"


def _loaded(loading: Loading) -> Iterator[str]:
    if loading.error:
        yield f"The whole model does not load: {loading.error}"
    else:
        yield f"Loaded the whole model: {loading.ran}"
    words = {"rejected": "is rejected", "cpu": "is left on the CPU", "unproven": "may be rejected"}
    for blocker in loading.blockers:
        line = f"{_nodes(blocker)} {words[blocker.verdict]}"
        yield f"{line}: {blocker.reason}" if blocker.reason else line


def _nodes(blocker: Blocker) -> str:
    return f"{blocker.op} ({some(blocker.nodes)})" if blocker.nodes else blocker.op


def verified(result: Verification) -> Iterator[str]:
    yield from compared(result)
    yield "PASSED" if result.passed else f"FAILED: {result.diagnosis}"


def compared(result: Verification) -> Iterator[str]:
    groups: dict[tuple[str, str, str], list[Comparison]] = defaultdict(list)
    for c in result.comparisons:  # samplers that pass share a row
        alone = c.kind == "output" or not c.passed
        groups[f"{c.kind} '{c.name}'" if alone else "", c.ran, c.against].append(c)
    rows = []
    for (title, ran, against), group in groups.items():
        c = max(group, key=lambda each: each.error or 0)
        title = title or f"{_samplers(len(group))} alone"
        error = "-" if c.error is None else f"{c.error:.2g}"
        tolerance = f"{c.atol:.2g} + {c.rtol:.2g}|x|" if c.rtol else f"{c.atol:.2g}"
        rows.append((title, ran, against, error, tolerance, c.detail or "ok"))
    if rows:
        yield from _table(("Compared", "Ran on", "Against", "Error", "Tolerance", "Result"), rows)
    if result.milliseconds_after is not None:
        times = result.milliseconds_before, result.milliseconds_after
        yield "Latency  " + " -> ".join(map(_time, times))
    yield from (f"Note: {note}." for note in result.notes)


def overview(targets: Iterable[Target]) -> Iterator[str]:
    rows = [(t.name, t.covers, t.evidence) for t in targets]
    yield from _table(("Target", "Covers", "Evidence"), rows)
    yield ""
    yield "`gsrewrite targets NAME` shows one in full, and with --toml prints its file."


def profile(target: Target) -> Iterator[str]:
    yield f"{target.name}: {target.covers} ({target.evidence})"
    wide = "int32, or int64 where a table may pass 2^31 entries"
    narrow = f"int32, up to 2^{target.profile.index_bits} entries"
    yield f"Indices: {wide if target.profile.index_bits > 31 else narrow}"
    for name, workaround in WORKAROUNDS.items():
        if name in target.profile.workarounds:
            yield f"Works around {workaround.runtimes}: {workaround.symptom}"
    if target.profile.finite_inputs:
        yield "Takes finite inputs only: no NaN or Inf in pixels or coordinates"
    yield "Operators:"
    yield from _operators(target.profile.operators)
    for product in target.products:
        known = ", ".join(runs.op for runs in product.runs) or "no sampler"
        yield f"{product.title} runs {known}; all else is unproven."
        if product.gaps:
            yield "Except:"
        for gap in product.gaps:
            line = f"  {gap.verdict}: {gap.describe(', '.join(gap.op))}"
            yield f"{line}, {gap.versions}" if gap.before else line


def _operators(operators: Operators) -> Iterator[str]:
    types: dict[tuple[str, int], list[str]] = defaultdict(list)
    for (op, dtype), since in sorted(operators.items()):
        types[op, since].append(type_name(dtype))
    groups: dict[str, list[str]] = defaultdict(list)
    for (op, since), names in types.items():
        kinds = "any type" if len(names) > 8 else ", ".join(names)
        groups[f"{kinds} from opset {since}" if since > OLDEST_OPSET else kinds].append(op)
    yield from (f"  {kinds}: {' '.join(ops)}" for kinds, ops in groups.items())


def _samplers(count: int) -> str:
    return "1 sampler" if count == 1 else f"{count} samplers"


def _largest(sizes: Sequence[int | None]) -> str:
    return "" if None in sizes else _bytes(max(size or 0 for size in sizes))


def _remarks(report: Report, custom_nodes: Iterable[CustomNode]) -> Iterator[str]:
    names: dict[str, list[str]] = defaultdict(list)
    for sampler in report.samplers:
        for note in sampler.notes:
            names[note].append(sampler.name)
    for note, (first, *rest) in names.items():
        level = "Note" if note.startswith("not fused") else "Warning"
        yield f"{level}: '{first}'{and_more(len(rest))}: {note}."
    for (op, advice), count in Counter((n.op, n.advice) for n in custom_nodes).items():
        yield f"Warning: {count} {op} left as {'it is' if count == 1 else 'they are'}: {advice}."
    yield from (f"Note: {note}." for note in report.notes)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    cells = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip()


def _bytes(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 3)
    return f"{count / 1000**power:.1f} {' kMG'[power]}B" if power else f"{count} B"
