"""Run an ONNX file on what is installed, and measure how far it is from PyTorch."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gsrewrite.errors import Refusal
from gsrewrite.files.read import open_model
from gsrewrite.runtimes.runner import RUNTIMES, job_for
from gsrewrite.verification import evaluator

_LARGEST_FOR_EVALUATOR = 2**16  # input elements; it pools and resizes in Python loops


@dataclass(frozen=True)
class Results:
    outputs: list[Sequence[Any]]  # for each set of inputs
    trusted: bool  # onnx's reference evaluator misreads several operators, at older opsets most


def run(files: Sequence[Callable[[], Path]], feeds: Sequence[Mapping[str, Any]]) -> Results:
    """Run the first of these equivalent files that runs, or raise Refusal."""
    causes = []
    for file in files:
        try:
            session: Any = RUNTIMES["onnxruntime"](job_for(file()))
            return Results([session.run(each) for each in feeds], trusted=True)
        except Exception as error:  # of the runtime's own kinds
            causes.append(brief(error))
    try:
        if sum(array.size for array in feeds[0].values()) <= _LARGEST_FOR_EVALUATOR:
            evaluate = evaluator.load(open_model(files[-1]()))
            return Results([evaluate(each) for each in feeds], trusted=False)
    except Exception as error:
        causes.append(f"onnx's reference evaluator: {brief(error)}")
    raise Refusal("; ".join(dict.fromkeys(causes)))


def brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__


def array(value: Any) -> Any:
    """As a file holds it: a complex number is a pair."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    tensor = value.detach().cpu().clone()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def distance(actual: Any, expected: Any) -> float:
    """The largest difference over the largest value, where that is finite; NaN if nowhere."""
    got, want = (np.squeeze(np.asarray(each, np.float64)) for each in (actual, expected))
    if got.shape != want.shape:
        return math.inf
    finite = np.isfinite(want)
    if not finite.any():
        return math.nan if want.size else 0
    error = np.abs(got[finite] - want[finite]).max() / max(np.abs(want[finite]).max(), 1e-3)
    return math.inf if np.isnan(error) else float(error)


def tolerance(tensors: Sequence[torch.Tensor]) -> float:
    """For `distance`. A GPU multiplies float32 with the precision of float16."""
    if any(each.dtype in (torch.float16, torch.bfloat16) for each in tensors):
        return 0.1
    return 1e-3 if all(each.is_cpu for each in tensors) else 1e-2
