"""What the checks of one verification share, and what they have found so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gsrewrite.passes.options import Options, Progress
from gsrewrite.report import Comparison
from gsrewrite.runtimes import runner
from gsrewrite.runtimes.adapter import Session
from gsrewrite.runtimes.runner import Runner
from gsrewrite.verification.compare import Difference
from gsrewrite.verification.models import Model
from gsrewrite.verification.request import Request, Values


@dataclass(frozen=True)
class Engines:
    own: Runner | None  # the target's runtime
    portable: Runner | None  # ONNX Runtime on the CPU
    reference: Runner  # onnx's evaluator, which is always here
    absent: str = ""  # why the target's runtime is not

    @property
    def stand_in(self) -> Runner:
        return self.portable or self.reference

    @property
    def runner(self) -> Runner:
        """What computes the rewritten model."""
        return self.own if self.own and self.own.runs else self.stand_in


@dataclass(frozen=True)
class Run:
    model: Model
    engine: Runner
    session: Session  # emptied, so that the runtime's memory is free again
    results: list[Values]  # for each set of inputs; none if the model was only built


def run(engine: Runner, model: Model, samples: Sequence[Values]) -> Run:
    with engine.load(model.source, samples) as session:
        results = [runner.outputs_of(session, model.source, x) for x in samples if session.run]
        return Run(model, engine, session.unloaded(), results)


@dataclass(frozen=True)
class Trial:
    original: Model
    rewritten: Model
    options: Options
    request: Request
    engines: Engines
    progress: Progress
    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def record(self, kind: str, name: str, ran: str, against: str, found: Difference) -> None:
        self.comparisons.append(
            Comparison(
                kind=kind,
                name=name,
                ran=ran,
                against=against,
                error=found.error,
                atol=found.bounds.atol,
                rtol=found.bounds.rtol,
                passed=not found.fault,
                detail=found.fault or ("" if found.count else "empty"),
            )
        )

    def fall_short(self, how: str) -> None:
        """Of a run on the target's own runtime and device, which only --require-runtime demands."""
        if self.request.require_runtime:
            self.faults.append(f"--require-runtime is not met, since {how}")
        else:
            self.notes.append(how)
