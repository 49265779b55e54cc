"""Compare the written file with the module, and each hooked Function with its node."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap
from typing import Any

import numpy as np
import torch
from onnx import NodeProto, TensorProto, helper

from gsrewrite.errors import Refusal, RewriteError
from gsrewrite.files.read import Source
from gsrewrite.pytorch.context import Snapshot, brief, tensors_in, to_numpy
from gsrewrite.pytorch.hooks import FunctionCall, Hooks
from gsrewrite.pytorch.kernels import KernelNode
from gsrewrite.pytorch.lockstep import Lockstep, tensors_at
from gsrewrite.pytorch.perturb import ModuleRunner, Run, changed, jittered
from gsrewrite.runtimes.adapter import Session, Unavailable
from gsrewrite.runtimes.runner import Runner, Values, find, outputs_of
from gsrewrite.verification import evaluator, ties
from gsrewrite.verification.compare import Difference, Tolerance, compare, differing
from gsrewrite.verification.extract import Model, compute
from gsrewrite.verification.ties import Discontinuity

_AMPLIFICATION = 30  # how much more than a jitter of the inputs all the roundings within may do
_NOISE = "the module's own changes as much between runs, or with rounding"


@dataclass(frozen=True)
class Written:
    exported: Model  # before the rewrite, when each sampler is still one node
    rewritten: Sequence[Callable[[], Source]]  # equivalent files, of which the first to run counts
    state: Snapshot  # that the export left the module in


@dataclass
class Comparison:
    """The file against one run of the module, with a sentence for each output that is not equal."""

    differing: dict[str, str] = field(default_factory=dict)
    tied: dict[str, str] = field(default_factory=dict)  # the difference is shown to be a tie
    skipped: dict[str, str] = field(default_factory=dict)  # why it was not compared
    error: str = ""  # the runtime's, if the file fails on these inputs alone
    evaluated: bool = False  # by onnx's reference evaluator, which misreads some old opsets


def compare_file(runner: ModuleRunner, runs: Sequence[Run], written: Written) -> list[Comparison]:
    """Raises Refusal if the file cannot be compared at all."""
    if any(len(run.outputs) != len(written.exported.graph.output) for run in runs):
        raise Refusal("its outputs could not be matched with the module's")
    samples = [_feeds(runner.context.feeds(run.inputs), written.exported) for run in runs]
    runtime, file, results = _run_any(written.rewritten, samples)
    pair = _Pair(runner, written, runtime, Model(file))
    return [
        Comparison(error=result) if isinstance(result, str) else pair.compare(run, feeds, result)
        for run, feeds, result in zip(runs, samples, results)
    ]


@dataclass(frozen=True)
class _Pair:
    runner: ModuleRunner
    written: Written
    runtime: Runner
    file: Model

    @cached_property
    def tolerance(self) -> Tolerance:
        module = self.runner.context.module
        weights = module.parameters() if isinstance(module, torch.nn.Module) else ()
        return _tolerance([*self.runner.tensors, *weights], self.written.exported.graph.node)

    def compare(self, run: Run, feeds: Values, actual: Values) -> Comparison:
        result = Comparison(evaluated="reference evaluator" in self.runtime.title)
        expected = dict(zip(actual, run.outputs))
        found = {name: _compare(actual[name], expected[name], self.tolerance) for name in actual}
        for name, values in expected.items():
            if values.size and not np.isfinite(values).any():
                result.skipped[name] = "it has no finite value"
        if not (names := differing(found)):
            return result

        scope = self.written.exported.flat.main
        steps = ties.find(self.written.exported.flat, self.file.flat, feeds, names)
        random = {scope.producers[step.outputs[0]] for step in steps if step.random}
        values, mode = self._lockstep([step for step in steps if not step.random], feeds, actual)
        rerun = self.runner.run(run.inputs, mode=mode) if mode else None
        if rerun is None:
            rerun, values, mode = run, actual, None
        # A later run shows the module's state, and other last bits show its rounding. It is in
        # lockstep too, or the ties that those bits tip would count as noise.
        inputs = changed(run.inputs, jittered, self.runner.floats)
        later = self.written.state
        again = self.runner.run(inputs, later, mode) or self.runner.run(run.inputs, later, mode)
        past_ties = dict(zip(actual, rerun.outputs))
        repeated = dict(zip(actual, again.outputs if again else ()))
        for name in names:
            left = _compare(values[name], past_ties[name], self.tolerance)
            if random & scope.ancestors([name]):
                result.skipped[name] = "it is random"
            elif not left.fault:
                result.tied[name] = _describe(name, found[name], expected[name])
            elif again and _is_noise(values[name], past_ties[name], repeated.get(name), left):
                result.skipped[name] = _NOISE
            else:
                result.differing[name] = _describe(name, found[name], expected[name])
        return result

    def _lockstep(
        self, steps: list[Discontinuity], feeds: Values, outputs: Values
    ) -> tuple[Values, Lockstep | None]:
        """The file's outputs, and a mode in which the module decides near-ties as the file does."""
        if inner := tensors_at(steps, self.file.flat):
            with suppress(Refusal):  # the difference then stands
                values = compute(self.file.flat, self.runtime, [*outputs, *inner], feeds)
                return values, Lockstep(steps, {**feeds, **values}, self.tolerance)
        return outputs, None


def _compare(actual: Any, expected: Any, tolerance: Tolerance) -> Difference:
    """Overlook axes of size 1, and the values that the module leaves undefined."""
    if np.squeeze(expected).shape == np.squeeze(actual).shape:
        expected = expected.reshape(np.shape(actual))
        actual = np.where(np.isfinite(expected), actual, expected)
    return compare(actual, expected, tolerance.output)


def _is_noise(actual: Any, expected: Any, again: Any, found: Difference) -> bool:
    """Whether the module's second run differs by about as much, in about as many values."""
    if again is None or again.shape != expected.shape:
        return True
    if np.size(actual) != expected.size:
        return False
    finite = np.isfinite(expected).ravel()
    actual, expected, again = (np.ravel(x).astype(float)[finite] for x in (actual, expected, again))
    errors = np.abs(actual - expected)
    noise = np.nan_to_num(_AMPLIFICATION * np.abs(again - expected), nan=np.inf)
    limit = found.bounds.atol + found.bounds.rtol * np.abs(expected)
    return bool(errors.max() <= noise.max() and np.sum(errors > limit) <= 2 * np.sum(noise > limit))


def _describe(name: str, found: Difference, expected: Any) -> str:
    largest = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1e-3)
    amount = f" by {found.error / largest:.2g} of its largest value" if found.error else ""
    return f"the file's output '{name}' differs from the module's{amount} ({found.fault})"


def _tolerance(tensors: Sequence[torch.Tensor], nodes: Iterable[NodeProto] = ()) -> Tolerance:
    """Under autocast, only the file's Casts show float16. A GPU multiplies float32 as TF32."""
    types = {a.i for node in nodes for a in node.attribute if a.name == "to"}
    halves = {TensorProto.FLOAT16, TensorProto.BFLOAT16, torch.float16, torch.bfloat16}
    if halves & {*types, *(each.dtype for each in tensors)}:
        return Tolerance(precision=0.1)
    return Tolerance(precision=1e-3 if all(each.is_cpu for each in tensors) else 1e-2)


def _feeds(values: Sequence[Any], model: Model) -> Values:
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    types = [each.type.tensor_type.elem_type for each in inputs]
    if len(values) != len(inputs) or not all(types):
        raise Refusal("its inputs could not be matched with the module's")
    return {
        each.name: to_numpy(value).astype(helper.tensor_dtype_to_np_dtype(dtype))
        for each, value, dtype in zip(inputs, values, types)
    }


def _run_any(
    files: Sequence[Callable[[], Source]], samples: Sequence[Values]
) -> tuple[Runner, Source, list[Values | str]]:
    """Run the first of these files that runs. Where a sample fails, its result is the error."""
    attempts = [*((file, False) for file in files), (files[-1], True)]
    causes = []
    for open_file, evaluate in attempts:
        try:
            runtime = evaluator.runner() if evaluate else find("onnxruntime")
            file = open_file()
            with runtime.load(file, samples) as session:
                results = [_outputs_or_error(session, file, feeds) for feeds in samples]
        except (Refusal, Unavailable, RewriteError) as error:
            results = [brief(error)]
        if not all(isinstance(each, str) for each in results):
            return runtime, file, results
        causes.append(str(results[0]))
    raise Refusal("; ".join(dict.fromkeys(causes)))


def _outputs_or_error(session: Session, file: Source, feeds: Values) -> Values | str:
    try:
        return outputs_of(session, file, feeds)
    except Refusal as refusal:
        return brief(refusal)


def check_hook(call: FunctionCall, hooks: Hooks) -> None:
    """Reject a Function that differs from its node. Raises Refusal if the two cannot be run."""
    floats = [i for i, each in enumerate(tensors_in(call.inputs)) if each.is_floating_point()]
    # Offsets start out as zeros, and zeros would hide in which order they are read.
    other = changed(call.inputs, lambda x, rng: rng.uniform(-0.25, 1.25, x.shape), floats)
    results = []
    for inputs in (call.inputs, other):
        with suppress(Exception):  # the kernel's own objection to these values
            if node := hooks.node_for(replace(call, inputs=inputs)):
                results.append((node, call.function.apply(*inputs.args, **inputs.kwargs)))
    if not results:
        raise Refusal("it does not run here")
    if reason := next(filter(None, starmap(_hook_difference, results)), ""):
        hooks.reject(call.function, reason)


def _hook_difference(node: KernelNode, result: Any) -> str:
    if not isinstance(result, torch.Tensor):
        return "it does not return one tensor"
    try:
        actual = to_numpy(node.run())
    except RewriteError as error:
        return f"its arguments are not that kernel's ({brief(error)})"
    if _compare(actual, to_numpy(result), _tolerance([*node.inputs, result])).differs:
        return "it computes something else than the kernel of that name"
    return ""
