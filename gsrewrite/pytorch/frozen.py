"""Find what the tracer froze: two traces on different inputs must store the same things.

This is exact. It does not matter how little a kernel changes the output, or whether anything can
run the file.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gsrewrite.errors import RewriteError
from gsrewrite.pytorch.kernels import Hooks
from gsrewrite.pytorch.trace import Step
from gsrewrite.pytorch.trials import Bench, Trial

WAY_OUT = (
    "While exporting, call a version of it in plain PyTorch operators, or make it a Function with "
    "a `symbolic` method and use the TorchScript exporter"
)
_WHAT = {
    "kernel": "a result that is computed where the exporter cannot see it (in NumPy or a kernel)",
    "number": "a value that depends on the inputs (through item(), float(), .data or the like)",
    "branch": "a Python branch or loop that depends on the inputs",
}


@dataclass(frozen=True)
class Frozen:
    kind: str  # a key of _WHAT
    functions: tuple[str, ...]
    line: str

    def __str__(self) -> str:
        inside = " inside ".join(reversed(self.functions))
        where = f" in the autograd Function {inside}" * bool(inside)
        return f"{_WHAT[self.kind]}{where}" + f", near {self.line}" * bool(self.line)

    def error(self, hooks: Hooks) -> RewriteError:
        return RewriteError(
            f"the export would freeze {self}, so the file would be wrong for other inputs. "
            + way_out(self.functions, hooks)
        )


def way_out(functions: Sequence[str], hooks: Hooks) -> str:
    known = filter(hooks.objection, functions)
    reasons = [f"{name} has a known name, but {hooks.objection(name)}. " for name in known]
    return "".join(reasons) + WAY_OUT


def between(bench: Bench, example: Trial, other: Trial) -> list[Frozen]:
    """What the traces show, the gravest first."""
    found = list(_differences(_steps(example), _steps(other)))
    if found and (again := bench.run(example.inputs)):
        # What differs on the same inputs comes from a counter or a generator out of our reach.
        noise = set(_differences(_steps(example), _steps(again)))
        found = [each for each in found if each not in noise]
    found += overwritten(other)
    return sorted(found, key=lambda each: (list(_WHAT).index(each.kind), -len(each.functions)))


def overwritten(trial: Trial) -> list[Frozen]:
    return [_frozen("kernel", step) for step in _steps(trial) if step.overwritten]


def search(bench: Bench, example: Trial, trials: Sequence[Trial]) -> list[list[Frozen]]:
    """Raise for whatever is certain to be wrong. Return what may be harmless, for each trial."""
    for frozen in overwritten(example):
        raise frozen.error(bench.hooks)
    doubts = [between(bench, example, trial) for trial in trials]
    for frozen in (each for found in doubts for each in found):
        if frozen.kind == "kernel" or frozen.functions:
            raise frozen.error(bench.hooks)
    return doubts


def search_widely(bench: Bench, example: Trial) -> list[Frozen]:
    """Raise for a kernel that shows only on far values or on other integers.

    Those may lie outside the module's domain, so a new branch proves nothing. Nor does anything
    that changes along with a Python number, since integers are often sizes. That is returned.
    """
    doubts = []
    for trials, noted in ((bench.far(), False), (bench.integers(), True)):
        for trial in trials:
            found = between(bench, example, trial)
            if found and (overwritten(trial) or all(each.kind == "kernel" for each in found)):
                raise found[0].error(bench.hooks)
            doubts += found[-1:] * noted
    return doubts


def unmoved(example: Trial, trials: Sequence[Trial]) -> set[str]:
    """The kept Functions that returned the same, or an argument, for all these inputs."""
    results = [trial.trace.results for trial in trials if trial.trace]
    first: dict[str, Any] = example.trace.results if example.trace and results else {}
    return {name for name in first if all(each.get(name) == first[name] for each in results)}


def _steps(trial: Trial) -> Sequence[Step]:
    return trial.trace.steps if trial.trace else ()


def _differences(first: Sequence[Step], second: Sequence[Step]) -> Iterator[Frozen]:
    if [step.operator for step in first] != [step.operator for step in second]:
        # Both end with the outputs, so they part before either ends.
        for one, other in zip(first, second):
            if (one.operator, one.line) != (other.operator, other.line):
                yield _frozen("branch", max(one, other, key=lambda step: len(step.functions)))
                return
        yield Frozen("branch", (), "")
        return
    for one, other in zip(first, second):
        if one.tensors != other.tensors:
            yield _frozen("kernel", one)
        if one.number != other.number:
            yield _frozen("number", one)


def _frozen(kind: str, step: Step) -> Frozen:
    return Frozen(kind, step.functions, step.line)
