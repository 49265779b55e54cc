"""Run a whole model, and compare what two runs give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto

from gsrewrite.errors import Refusal
from gsrewrite.model.tensors import INTEGERS, Array, Feeds, type_name
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.passes.find import Survey
from gsrewrite.runtimes.adapter import Job, Session
from gsrewrite.verification import running
from gsrewrite.verification.compare import ROUNDING, Difference, difference, worst
from gsrewrite.verification.running import Loader


@dataclass(frozen=True)
class Run:
    load: Loader
    session: Session
    results: dict[str, list[Any]]  # each output's value for each set of inputs
    passed_over: str  # why a preferred runtime could not do it


@dataclass(frozen=True)
class Tolerance:
    """The user's bounds, and what the defaults depend on."""

    atol: float | None
    rtol: float | None
    precision: float  # relative, of the coarsest sampler
    truncates: bool  # a sampler interpolates integers, so a result may be off by one

    def bounds(self, expected: Array) -> tuple[float, float]:
        if expected.dtype.kind in "fV":  # NumPy does not know bfloat16 as a float
            rtol = max(self.precision, 1e-2 if expected.dtype.itemsize == 2 else 0)
            atol = rtol * _typical(expected)
        else:
            atol, rtol = float(self.truncates and expected.dtype.kind != "b"), 0.0
        return atol if self.atol is None else self.atol, rtol if self.rtol is None else self.rtol


def tolerance(
    found: Survey, samples: list[Feeds], atol: float | None, rtol: float | None
) -> Tolerance:
    precision, truncates = 1e-3, False
    for sampler in (site.reading.description for site in found.sites if site.reading):
        if isinstance(sampler, GridSample):
            if sampler.mode == "nearest":  # it only copies
                continue
            # Positions are float32, so their error grows with the axis.
            precision = max(precision, min(1e-6 * _longest_axis(sampler, samples), 0.02))
        precision = max(precision, 5 * ROUNDING.get(sampler.result.dtype, 0))
        truncates |= sampler.result.dtype in INTEGERS
    return Tolerance(atol, rtol, precision, truncates)


def _longest_axis(sampler: GridSample, samples: list[Feeds]) -> int:
    """Where the model leaves it open, the inputs of the image's rank stand in."""
    sizes = [size for size in sampler.image.dims[2:] if isinstance(size, int)]
    if len(sizes) < sampler.rank:
        images = (x for feeds in samples for x in feeds.values() if x.ndim == sampler.image.rank)
        sizes += [size for image in images for size in image.shape[2:]]
    return max(sizes, default=1)


def check_interface(original: GraphProto, rewritten: GraphProto) -> None:
    old, new = (
        sorted(f"'{out.name}' {type_name(out.type.tensor_type.elem_type)}" for out in graph.output)
        for graph in (original, rewritten)
    )
    if old != new:
        raise Refusal(f"the outputs are {', '.join(new)}, but were {', '.join(old)}")


def job_of(path: Path, graph: GraphProto, samples: Sequence[Feeds]) -> Job:
    kinds = {output.name: output.type.tensor_type for output in graph.output}
    ranks = {name: len(k.shape.dim) if k.HasField("shape") else None for name, k in kinds.items()}
    return Job(path, ranks, samples)


def run(loaders: Sequence[Loader], job: Job) -> Run:
    """Run the model on the first runtime that can."""

    def attempt(load: Loader) -> tuple[Loader, Session, dict[str, list[Any]]]:
        session = load(job)
        values = zip(*(running.run(session, feeds) for feeds in job.samples))
        return load, session, dict(zip(job.outputs, map(list, values), strict=True))

    result, passed_over = running.first(loaders, attempt)
    return Run(*result, passed_over)


def compare(actual: Run, expected: Run, tolerance: Tolerance) -> dict[str, Difference]:
    """The worst difference of each output."""

    def differences(got: Any, want: Any) -> Iterator[Difference]:
        if not isinstance(want, list):
            yield difference(got, want, *tolerance.bounds(np.asarray(want)))
        elif not isinstance(got, list) or len(got) != len(want):
            yield Difference(None, 0, 0, 0, f"not a sequence of {len(want)} tensors")
        else:
            yield from (each for pair in zip(got, want) for each in differences(*pair))

    return {
        name: worst(differences(actual.results[name], values))
        for name, values in expected.results.items()
    }


def _typical(expected: Array) -> float:
    """The size of an output's larger values. A few huge ones must not loosen a tolerance."""
    sizes = np.abs(expected.astype(np.float64))
    sizes = sizes[(sizes > 0) & (sizes < 1e30)]
    return float(np.quantile(sizes, 0.9, method="lower")) if sizes.size else 1e-3
