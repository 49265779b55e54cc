"""What mends a model that `check` fails. Each way out is tried in memory before it is offered."""

import os
import shlex
from dataclasses import dataclass, replace

from gsrewrite.errors import GsrewriteError, RewriteError
from gsrewrite.files.read import Source
from gsrewrite.model.tensors import ANONYMOUS
from gsrewrite.passes import pipeline
from gsrewrite.passes.options import Options
from gsrewrite.report import Report, Sampler, place, some
from gsrewrite.verification import inputs

_FIXER = "python -m onnxruntime.tools.make_dynamic_shape_fixed"


@dataclass(frozen=True)
class Remedy:
    command: str | None = None  # after which `check` passes
    advice: tuple[str, ...] = ()  # what helps where no command does


def failing(report: Report) -> list[Sampler]:
    return [s for s in report.samplers if s.native != "runs" and s.action != "kept"]


def find(report: Report, source: Source, path: str, options: Options) -> Remedy:
    blockers = report.load.blockers if report.load else ()
    samplers = {sampler.op for sampler in report.samplers}
    others = ", ".join(sorted({b.op for b in blockers if b.verdict != "unproven"} - samplers))
    rest = (f"gsrewrite replaces only samplers: export the model without {others}",) * bool(others)
    if not failing(report) and not any(each.op in samplers for each in blockers):
        return Remedy(None, rest)
    if any("--assume-rank" in sampler.reason for sampler in failing(report)):
        options = replace(options, assume_rank=4)
    if not (obstacles := _obstacles(source.copy(), options)):
        return Remedy(_command(path, options), rest)
    if inputs.open_inputs(source.model.graph) and not _obstacles(inputs.fixed(source), options):
        return Remedy(None, (obstacles[0], _how_to_fix_shapes(source, path), *rest))
    return Remedy(None, (*obstacles, *rest))


def _obstacles(copy: Source, options: Options) -> list[str]:
    """Why the rewrite would fail, or `check` after it. The copy is used up."""
    try:
        pipeline.rewrite(copy.model, options, copy.content)
        after = pipeline.check(copy.model, options, copy.content)
    except GsrewriteError as error:
        report = error.report if isinstance(error, RewriteError) else None
        refused = (
            [s for s in report.samplers if s.action == "refused"] if report is not None else []
        )
        first = {sampler.reason: sampler for sampler in reversed(refused)}
        causes = [f"{place(first[reason])}: {reason}" for reason in reversed(first)]
        return [f"a rewrite would refuse {cause}" for cause in causes] or [
            f"a rewrite would fail: {' '.join(str(error).split())}"
        ]
    left = [s.name for s in failing(after)] + [n.name for n in after.custom_nodes if n.sampler_like]
    advice = f"a rewrite would leave {some(left)}: if your deployment runs that, pass --keep NAME"
    return [advice] * bool(left)


def _command(path: str, options: Options) -> str:
    words = ["gsrewrite", _as_argument(path), _beside(path, "rewritten")]
    words += ["--target", options.target.name]
    for pattern in options.keep:
        words += ["--keep", pattern]
    return shlex.join(words + ["--assume-rank", "4"] * bool(options.assume_rank))


def _how_to_fix_shapes(source: Source, path: str) -> str:
    graph = source.model.graph
    first = inputs.open_inputs(graph)[0]
    size = next(size for size in inputs.sizes(first) or () if isinstance(size, str))
    if size in ANONYMOUS:
        shape = ",".join(map(str, inputs.usual_shapes(graph, {}, batch=1)[first.name]))
        words = ["--input_name", first.name, "--input_shape", shape]
    else:
        words = ["--dim_param", size, "--dim_value", "1"]
    example = shlex.join([*words, _as_argument(path), _beside(path, "static")])
    return (
        "it can be rewritten once its inputs have static shapes: export it without dynamic axes, "
        f"or give each its size, as in `{_FIXER} {example}`"
    )


def _as_argument(path: str) -> str:
    odd = path.startswith("-") or path in ("check", "verify", "targets")
    return os.path.join(os.curdir, path) if odd else path


def _beside(path: str, kind: str) -> str:
    return f"{os.path.splitext(_as_argument(path))[0]}.{kind}.onnx"
