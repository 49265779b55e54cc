"""Compare the written model with the module, and tell a wrong file from a harmless difference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from onnx import ModelProto, helper

from gsrewrite.errors import Refusal
from gsrewrite.pytorch import outputs, running, variations
from gsrewrite.pytorch.patching import tensors_in
from gsrewrite.pytorch.state import State
from gsrewrite.pytorch.trials import Bench, Trial

_AMPLIFICATION = 30  # how much more than a jitter of the inputs all the roundings within may do


@dataclass(frozen=True)
class Written:
    exported: ModelProto  # before the rewrite, when each sampler is still one node
    files: Sequence[Callable[[], Path]]  # after it, for `running.run`
    state: State  # that the export left the module in


@dataclass(frozen=True)
class Difference:
    output: str
    trial: int
    error: float  # as `running.distance` measures it
    excuse: str  # why the file may be right even so, unless the trace shows a cause

    def __str__(self) -> str:
        amount = f"by {self.error:.2g} of its largest value"
        how = amount if math.isfinite(self.error) else "in its shape, or by NaN"
        return f"the file's output '{self.output}' differs from the module's {how}"


@dataclass(frozen=True)
class Comparison:
    differences: Sequence[Difference]
    notes: Sequence[str]  # on what was not compared


def compare(bench: Bench, trials: Sequence[Trial], written: Written) -> Comparison:
    exported = written.exported
    names = [each.name for each in exported.graph.output]
    try:
        if any(len(trial.outputs) != len(names) for trial in trials):
            raise Refusal("its outputs could not be matched with the module's")
        results = running.run(written.files, [_feeds(bench, trial, exported) for trial in trials])
    except Refusal as refusal:
        return Comparison([], [f"the file was not compared with the module: {refusal}"])

    module = bench.subject.module
    weights = list(module.parameters()) if isinstance(module, torch.nn.Module) else []
    tolerance = running.tolerance([*tensors_in(bench.subject.example), *weights])
    random, jumping = outputs.random(exported), outputs.jumping(exported)
    differences, skipped = [], {name: "it is random" for name, r in zip(names, random) if r}
    table = [list(map(running.distance, a, t.outputs)) for a, t in zip(results.outputs, trials)]
    for number, (trial, errors) in enumerate(zip(trials, table)):
        suspects = [i for i, error in enumerate(errors) if error > tolerance and not random[i]]
        skipped |= {
            name: "it has no finite value" for name, e in zip(names, errors) if math.isnan(e)
        }
        noise = _noise(bench, trial, written.state) if suspects else []
        for index in suspects:
            if noise[index] > 0 and errors[index] <= _AMPLIFICATION * noise[index]:
                reason = "the module's own changes as much between runs, or with rounding"
                skipped[names[index]] = reason
                continue
            excuses = {
                "ties and rounding decide it": jumping[index],
                "only onnx's reference evaluator could run the file": not results.trusted,
                "on other inputs the two agree": any(row[index] <= tolerance for row in table),
            }
            excuse = next((text for text, holds in excuses.items() if holds), "")
            differences.append(Difference(names[index], number, errors[index], excuse))
    notes = [f"the output '{name}' was not compared: {why}" for name, why in skipped.items()]
    return Comparison(differences, notes)


def _feeds(bench: Bench, trial: Trial, model: ModelProto) -> dict[str, Any]:
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    values = bench.subject.feeds(trial.inputs)
    types = [each.type.tensor_type.elem_type for each in inputs]
    if len(values) != len(inputs) or not all(types):
        raise Refusal("its inputs could not be matched with the module's")
    return {
        each.name: running.array(value).astype(helper.tensor_dtype_to_np_dtype(kind))
        for each, value, kind in zip(inputs, values, types)
    }


def _noise(bench: Bench, trial: Trial, later: State) -> list[float]:
    """How far each output moves in a later run, on inputs that differ only in their last bits."""
    inputs = variations.changed(trial.inputs, variations.jittered, bench.positions(floating=True))
    again = bench.run(inputs, later) or bench.run(trial.inputs, later)
    if again is None or len(again.outputs) != len(trial.outputs):
        return [math.inf] * len(trial.outputs)
    return list(map(running.distance, again.outputs, trial.outputs))
