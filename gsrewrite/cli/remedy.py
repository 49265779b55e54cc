"""What fixes a model that `check` fails. Each fix is tried in memory before it is offered."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gsrewrite.errors import GsrewriteError, RewriteError
from gsrewrite.files.read import Source
from gsrewrite.model.tensors import ANONYMOUS
from gsrewrite.passes import pipeline
from gsrewrite.passes.options import Options
from gsrewrite.report import Report, Sampler, place, some
from gsrewrite.targets import verdicts
from gsrewrite.verification import inputs

Join = Callable[[Sequence[str]], str]  # from the words of a command to the line that runs it

_FIXER = ("python", "-m", "onnxruntime.tools.make_dynamic_shape_fixed")
_ONLY_SAMPLERS = "gsrewrite replaces only samplers"
_LONGEST_STEM = 230  # bytes, so that a file name with its suffix stays within 255


@dataclass(frozen=True)
class Remedy:
    command: str | None = None  # after which the samplers pass
    advice: tuple[str, ...] = ()  # what helps where no command does


@dataclass(frozen=True)
class _Attempt:
    options: Options
    obstacles: list[str]  # why the rewrite would fail, or `check` after it
    after: Report | None = None  # what `check` then says


def failing(report: Report) -> list[Sampler]:
    return [s for s in report.samplers if s.native != "runs" and s.action != "kept"]


def find(report: Report, source: Source, path: str, options: Options, join: Join) -> Remedy:
    if any(blocker.kind == "replacement" for blocker in report.blockers):
        command = join(["gsrewrite", "ORIGINAL", "OUT", *options.target.flags])
        return Remedy(None, (f"rewrite the original model for this target: {command}",))
    loaded = report.load.blockers if report.load else ()
    samplers = {sampler.op for sampler in report.samplers}
    rejected = {each.op for each in loaded if each.verdict != "unproven"} - samplers
    rest = [f"{_ONLY_SAMPLERS}: export the model without {_listed(rejected)}"] if rejected else []
    fails = failing(report) or samplers & {each.op for each in loaded}
    if not (fails or report.blockers):
        return Remedy(None, tuple(rest))

    if any("--assume-rank" in sampler.reason for sampler in failing(report)):
        options = replace(options, assume_rank=4)
    best = _lightest(source, options)
    if best.after is not None and not best.obstacles:
        if left := _listed({each.op for each in best.after.blockers}):
            rest.append(f"{_ONLY_SAMPLERS}: change the export for {left}, or pass --keep NAME")
        helps = fails or best.after.blockers != report.blockers
        return Remedy(join(_command(path, best.options)) if helps else None, tuple(rest))
    if inputs.open_inputs(source.model.graph) and not _try(inputs.fixed(source), options).obstacles:
        return Remedy(None, (best.obstacles[0], _how_to_fix_shapes(source, path, join), *rest))
    return Remedy(None, (*best.obstacles, *rest))


def _listed(ops: set[str]) -> str:
    return ", ".join(sorted(ops))


def _lightest(source: Source, options: Options) -> _Attempt:
    """The rewrite that leaves the fewest nodes, of those that work."""
    plain, target = _try(source.copy(), options), options.target
    if target.prefers_native or not any(product.runs for product in target.products):
        return plain
    native = _try(source.copy(), replace(options, keep_native=True))
    if native.after is None or native.obstacles:
        return plain
    if any(verdicts.attention_warning(target) in each.notes for each in native.after.samplers):
        return plain
    if plain.after is None or plain.obstacles:
        return native
    return native if native.after.nodes_before < plain.after.nodes_before else plain


def _try(copy: Source, options: Options) -> _Attempt:
    """Rewrite the copy, which is used up, and check the result."""
    try:
        pipeline.rewrite(copy.model, options, copy.content)
        after = pipeline.check(copy.model, options, copy.content)
    except GsrewriteError as error:
        return _Attempt(options, _refusals(error))
    left = [s.name for s in failing(after)] + [n.name for n in after.custom_nodes if n.sampler_like]
    advice = f"a rewrite would leave {some(left)}: if your deployment runs that, pass --keep NAME"
    return _Attempt(options, [advice] if left else [], after)


def _refusals(error: GsrewriteError) -> list[str]:
    report = error.report if isinstance(error, RewriteError) else None
    causes: dict[str, str] = {}
    for sampler in () if report is None else report.samplers:
        if sampler.action == "refused":
            causes.setdefault(sampler.reason, f"{place(sampler)}: {sampler.reason}")
    if not causes:
        return [f"a rewrite would fail: {' '.join(str(error).split())}"]
    return [f"a rewrite would refuse {cause}" for cause in causes.values()]


def _command(path: str, options: Options) -> list[str]:
    words = ["gsrewrite", _as_argument(path), _beside(path, "rewritten"), *options.target.flags]
    if options.keep_native:
        words.append("--keep-native")
    for pattern in options.keep:
        words += ["--keep", pattern]
    if options.assume_rank:
        words += ["--assume-rank", str(options.assume_rank)]
    return words


def _how_to_fix_shapes(source: Source, path: str, join: Join) -> str:
    graph = source.model.graph
    first = inputs.open_inputs(graph)[0]
    size = next(size for size in inputs.sizes(first) or () if isinstance(size, str))
    if size in ANONYMOUS:
        shape = ",".join(map(str, inputs.usual_shapes(graph, {}, batch=1)[first.name]))
        words = ["--input_name", first.name, "--input_shape", shape]
    else:
        words = ["--dim_param", size, "--dim_value", "1"]
    example = join([*_FIXER, *words, _as_argument(path), _beside(path, "static")])
    return (
        "it can be rewritten once its inputs have static shapes: export it without dynamic axes, "
        f"or give each its size, as in `{example}`"
    )


def _as_argument(path: str) -> str:
    ambiguous = path.startswith("-") or path in ("check", "verify", "targets")
    return os.path.join(os.curdir, path) if ambiguous else path


def _beside(path: str, kind: str) -> str:
    folder, stem = os.path.split(os.path.splitext(_as_argument(path))[0])
    while len(os.fsencode(stem)) > _LONGEST_STEM:
        stem = stem[:-1]
    return os.path.join(folder, f"{stem}.{kind}.onnx")
