"""The public functions. Each raises InputError for wrong usage or an unreadable file."""

from collections.abc import Sequence
from typing import Any, overload

import onnx_graphsurgeon as gs
from onnx import ModelProto

from gsrewrite import workflows
from gsrewrite.files.read import PathLike
from gsrewrite.model.editing import surgeon
from gsrewrite.report import Report, Verification
from gsrewrite.verification.request import Given, Request, Shapes


@overload
def rewrite(
    model: ModelProto | PathLike,
    *,
    target: PathLike = ...,
    without: Sequence[str] = ...,
    keep_native: bool = ...,
    opset: int | None = ...,
    assume_rank: int | None = ...,
    keep: Sequence[str] = ...,
    atol: float | None = ...,
    rtol: float | None = ...,
    require_runtime: bool = ...,
    tune: bool = ...,
    inputs: Given | Sequence[Given] | None = ...,
    shapes: Shapes | None = ...,
) -> ModelProto: ...
@overload
def rewrite(
    model: gs.Graph,
    *,
    target: PathLike = ...,
    without: Sequence[str] = ...,
    keep_native: bool = ...,
    opset: int | None = ...,
    assume_rank: int | None = ...,
    keep: Sequence[str] = ...,
    atol: float | None = ...,
    rtol: float | None = ...,
    require_runtime: bool = ...,
    tune: bool = ...,
    inputs: Given | Sequence[Given] | None = ...,
    shapes: Shapes | None = ...,
) -> gs.Graph: ...
def rewrite(
    model: workflows.Model,
    *,
    target: PathLike = "generic",
    without: Sequence[str] = (),
    keep_native: bool = False,
    opset: int | None = None,
    assume_rank: int | None = None,
    keep: Sequence[str] = (),
    atol: float | None = None,
    rtol: float | None = None,
    require_runtime: bool = False,
    tune: bool = False,
    inputs: Given | Sequence[Given] | None = None,
    shapes: Shapes | None = None,
) -> Any:
    """Replace every sampler with plain operators, or raise RewriteError and change nothing.

    A ModelProto or a path gives a new ModelProto, with a path's external weights loaded. A gs.Graph
    is edited in place and returned.

    `target` is a built-in target's name, or the path of a TOML file. `without` takes operators
    away from it, as in ["Floor", "Split:int32"].

    `keep_native` leaves the nodes that the target is known to run correctly, and `keep` those whose
    names match one of its globs. `opset` lowers the model's opset. `assume_rank` is the rank of a
    sampled tensor whose rank cannot be found.

    `tune` times the ways to compute each sampler on the target's installed runtime, and takes the
    fastest, which may be the original nodes. With `tune`, `opset`, `inputs`, `shapes`, `atol`,
    `rtol` or `require_runtime`, the result must pass `verify`, which describes the last five.
    """
    options = workflows.options(target, keep_native, opset, assume_rank, keep, without)
    request = Request(inputs, shapes or {}, atol, rtol, require_runtime).if_any()
    source = workflows.source_of(model)
    result = workflows.rewrite_in_memory(source, options, request, tune)
    if not isinstance(model, gs.Graph):
        return result
    surgeon.adopt(model, source.model, result)
    return model


def rewrite_file(
    source: PathLike,
    destination: PathLike,
    *,
    target: PathLike = "generic",
    without: Sequence[str] = (),
    keep_native: bool = False,
    opset: int | None = None,
    assume_rank: int | None = None,
    keep: Sequence[str] = (),
    atol: float | None = None,
    rtol: float | None = None,
    require_runtime: bool = False,
    tune: bool = False,
    inputs: Given | Sequence[Given] | None = None,
    shapes: Shapes | None = None,
) -> Report:
    """As `rewrite`, from file to file. External weights are streamed, never loaded.

    The destination may be the source. It changes only if everything succeeds.
    """
    options = workflows.options(target, keep_native, opset, assume_rank, keep, without)
    request = Request(inputs, shapes or {}, atol, rtol, require_runtime).if_any()
    return workflows.rewrite_file(source, destination, options, request, tune=tune)


def check(
    model: workflows.Model,
    *,
    target: PathLike = "generic",
    without: Sequence[str] = (),
    keep: Sequence[str] = (),
    load: bool = False,
) -> Report:
    """Find the samplers. The report's `ok` says whether the target runs them all as they are.

    The nodes that `keep` names are accepted. With `load`, the whole model must also load on the
    target's runtime, which must be installed, and leave no operator on the CPU.
    """
    options = workflows.options(target, without=without, keep=keep)
    return workflows.check(workflows.source_of(model), options, load)


def verify(
    original: workflows.Model,
    rewritten: workflows.Model,
    *,
    inputs: Given | Sequence[Given] | None = None,
    shapes: Shapes | None = None,
    target: PathLike = "generic",
    without: Sequence[str] = (),
    atol: float | None = None,
    rtol: float | None = None,
    time: bool = False,
    assume_rank: int | None = None,
    keep: Sequence[str] = (),
    require_runtime: bool = False,
) -> Verification:
    """Compare the models' outputs, and each replacement alone with a NumPy reference.

    `inputs` is a dict of arrays, the path of an .npz, an .npy or a test_data_set folder, or a list
    of those. Without it the inputs are seeded random numbers, and `shapes` sets the shapes of
    dynamic ones. `atol` and `rtol` apply to the models' outputs. The samplers that `keep` names may
    still be there. `require_runtime` accepts no stand-in for the target's runtime and device.

    A difference is not an error: read the result's `passed`.
    """
    options = workflows.options(target, without=without, keep=keep, assume_rank=assume_rank)
    request = Request(inputs, shapes or {}, atol, rtol, require_runtime, time)
    return workflows.verify(original, rewritten, options, request)


def sensitive_nodes(model: workflows.Model) -> list[str]:
    """The names of the nodes that a quantizer or a float16 converter must leave alone.

    They compute where to sample: the coordinate nodes of a rewrite, each GridSample that is still
    there, and the plain arithmetic that builds their grids. Pass them as `nodes_to_exclude` or
    `node_block_list`.
    """
    return workflows.sensitive_nodes(model)
