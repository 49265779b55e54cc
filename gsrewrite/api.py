"""The public functions. Each raises InputError for wrong usage or an unreadable file."""

from collections.abc import Sequence
from typing import Any, overload

import onnx_graphsurgeon as gs
from onnx import ModelProto

from gsrewrite import workflows
from gsrewrite.files.read import PathLike
from gsrewrite.model.editing import surgeon
from gsrewrite.report import Report, Verification
from gsrewrite.verification.gate import Request
from gsrewrite.verification.inputs import Given, Shapes


@overload
def rewrite(
    model: ModelProto | PathLike,
    *,
    target: str = ...,
    keep_native: bool = ...,
    opset: int | None = ...,
    assume_rank: int | None = ...,
) -> ModelProto: ...
@overload
def rewrite(
    model: gs.Graph,
    *,
    target: str = ...,
    keep_native: bool = ...,
    opset: int | None = ...,
    assume_rank: int | None = ...,
) -> gs.Graph: ...
def rewrite(
    model: workflows.Model,
    *,
    target: str = "generic",
    keep_native: bool = False,
    opset: int | None = None,
    assume_rank: int | None = None,
) -> Any:
    """Replace every sampler with plain operators, or raise RewriteError and change nothing.

    A ModelProto or a path gives a new ModelProto, with a path's external weights loaded. A gs.Graph
    is edited in place and returned.

    `keep_native` leaves the nodes that the target is known to run correctly. `opset` lowers the
    model's opset, and verifies the result on random inputs. `assume_rank` is the rank of a sampled
    tensor whose rank cannot be found.
    """
    options = workflows.options(target, keep_native, opset, assume_rank)
    source = workflows.source_of(model)
    result = workflows.rewrite_in_memory(source, options)
    if not isinstance(model, gs.Graph):
        return result
    surgeon.adopt(model, source.model, result)
    return model


def rewrite_file(
    source: PathLike,
    destination: PathLike,
    *,
    target: str = "generic",
    keep_native: bool = False,
    opset: int | None = None,
    assume_rank: int | None = None,
) -> Report:
    """As `rewrite`, from file to file. External weights are streamed, never loaded.

    The destination may be the source. It changes only if everything succeeds.
    """
    options = workflows.options(target, keep_native, opset, assume_rank)
    return workflows.rewrite_file(source, destination, options)


def check(model: workflows.Model, *, target: str = "generic") -> Report:
    """Find the samplers. The report's `ok` says whether the target runs them all as they are."""
    return workflows.check(model, target)


def verify(
    original: workflows.Model,
    rewritten: workflows.Model,
    *,
    inputs: Given | Sequence[Given] | None = None,
    shapes: Shapes | None = None,
    target: str = "generic",
    atol: float | None = None,
    rtol: float | None = None,
    time: bool = False,
    assume_rank: int | None = None,
) -> Verification:
    """Compare the models' outputs, and each replacement alone with a NumPy reference.

    `inputs` is a dict of arrays, the path of an .npz file, or a list of those. Without it the
    inputs are seeded random numbers, and `shapes` sets the shapes of dynamic ones. `atol` and
    `rtol` apply to the models' outputs. A difference is not an error: read the result's `passed`.
    """
    request = Request(inputs, shapes or {}, atol, rtol, time, assume_rank)
    return workflows.verify(original, rewritten, target, request)
