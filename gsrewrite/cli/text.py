"""Reports as lines of text. Every line is made printable before it is shown."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gsrewrite.cli.remedy import Remedy, failing
from gsrewrite.emit.quirks import Quirk
from gsrewrite.errors import printable
from gsrewrite.limits import OLDEST_OPSET
from gsrewrite.model.tensors import type_name
from gsrewrite.report import Comparison, CustomNode, Loading, Report, Verification, place, some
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
    if report.verification is not None:
        yield ""
        yield from verified(report.verification)
    yield f"Wrote {destination} for target {report.target}."


def checked(report: Report, path: str, way_out: Remedy) -> Iterator[str]:
    kept = [sampler.name for sampler in report.samplers if sampler.action == "kept"]
    if not report.ok:
        yield f"FAILED {path} for target {report.target}"
    elif kept:
        count = len(report.samplers) - len(kept)
        rest = f"; target {report.target} runs its other {_samplers(count)}" * bool(count)
        yield f"PASSED {path}: {some(kept)} kept as asked{rest}"
    elif report.samplers:
        yield f"PASSED {path}: target {report.target} runs its {_samplers(len(report.samplers))}"
    else:
        yield f"PASSED {path}: no samplers"
    yield from (f"  {place(s)} ({s.kind}): {s.reason}" for s in failing(report))
    yield from (f"  {place(n)}: {n.advice}" for n in report.custom_nodes if n.sampler_like)
    if report.load:
        yield from (f"  {line}" for line in _loaded(report.load))
    if way_out.command:
        yield f"  Fix: {way_out.command}"
    yield from (f"  Advice: {line}" for line in way_out.advice)
    others = [node for node in report.custom_nodes if not node.sampler_like]
    yield from (f"  {line}" for line in _remarks(report, others))


def _loaded(loading: Loading) -> Iterator[str]:
    if loading.error:
        yield f"The whole model does not load: {loading.error}"
    else:
        yield f"Loaded the whole model: {loading.ran}"
    words = {"rejected": "is rejected", "cpu": "is left on the CPU", "unproven": "may be rejected"}
    for each in loading.blockers:
        nodes, reason = f" ({some(each.nodes)})" * bool(each.nodes), f": {each.reason}"
        yield f"{each.op}{nodes} {words[each.verdict]}{reason * bool(each.reason)}"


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
        yield "Latency  " + " -> ".join("-" if ms is None else f"{ms:.3f} ms" for ms in times)
    yield from (f"Note: {note}." for note in result.notes)


def overview(targets: Iterable[Target]) -> Iterator[str]:
    rows = [(t.name, t.covers, t.evidence) for t in targets]
    yield from _table(("Target", "Covers", "Evidence"), rows)
    yield ""
    yield "`gsrewrite targets NAME` shows one in full."


def profile(target: Target) -> Iterator[str]:
    yield f"{target.name}: {target.covers} ({target.evidence})"
    wide = "int32, or int64 where a table may pass 2^31 entries"
    narrow = f"int32, up to 2^{target.profile.index_bits} entries"
    yield f"Indices: {wide if target.profile.index_bits > 31 else narrow}"
    yield from (f"Works around: {quirk.value}" for quirk in Quirk if quirk in target.profile.quirks)
    yield "Operators:"
    types: dict[tuple[str, int], list[str]] = defaultdict(list)
    for (op, dtype), since in sorted(target.profile.operators.items()):
        types[op, since].append(type_name(dtype))
    groups: dict[str, list[str]] = defaultdict(list)
    for (op, since), names in types.items():
        kinds = "any type" if len(names) > 8 else ", ".join(names)
        groups[kinds + f" from opset {since}" * (since > OLDEST_OPSET)].append(op)
    yield from (f"  {kinds}: {' '.join(ops)}" for kinds, ops in groups.items())
    for product in target.products:
        known = ", ".join(runs.op for runs in product.runs) or "no sampler"
        yield f"{product.title} runs {known}; all else is unproven" + ". Except:" * bool(
            product.gaps
        )
        for gap in product.gaps:
            yield (
                f"  {gap.verdict}: {gap.describe(', '.join(gap.op))}"
                + f", {gap.versions}" * bool(str(gap.versions))
            )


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
        yield f"{level}: '{first}'{f' and {len(rest)} more' * bool(rest)}: {note}."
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
