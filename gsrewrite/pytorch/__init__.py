"""Export a PyTorch module whose samplers `torch.onnx.export` refuses or silently freezes.

While PyTorch exports, each sampler is written as a custom node, which is valid at every opset.
The rewrite then replaces those nodes. torch is imported only when `export` is called.
"""

from __future__ import annotations

import importlib
import inspect
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from gsrewrite.api import rewrite_file
from gsrewrite.errors import InputError, RewriteError
from gsrewrite.targets import find_target

if TYPE_CHECKING:
    from gsrewrite.report import Report

__all__ = ["export"]

_OLDEST_OPSET = 11
_OLDEST_DYNAMO_OPSET = 18
_NEWEST_TORCHSCRIPT_OPSET = 20


def export(
    module: Any,
    args: Any,
    path: str | os.PathLike[str],
    *,
    opset_version: int,
    target: str = "generic",
    **options: Any,
) -> Report:
    """Export `module` to `path` at exactly `opset_version`, with plain operators for samplers.

    Covers `grid_sample` (4-D and 5-D), `affine_grid`, and any autograd Function named
    `CorrSampler` that takes (volume, coords, radius), as RAFT-Stereo's does.

    `options` go to `torch.onnx.export`. Unless `dynamo` says otherwise, the TorchScript exporter
    is used up to opset 20, and the dynamo exporter above that, with `dynamic_shapes`, and for an
    `ExportedProgram`.

    PyTorch is left as it was, and on failure so is `path`. Raises `InputError` for wrong usage and
    `RewriteError` when the exported model falls short. PyTorch's own errors pass through.
    """
    torch = _import_torch()
    find_target(target)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file name, not {type(path).__name__}")
    _check_opset(opset_version)
    dynamo = _uses_dynamo(torch, module, opset_version, options)
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = dynamo

    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "exported.onnx")
        with _dynamo_hooks(torch) if dynamo else _torchscript_hooks(torch, opset_version):
            torch.onnx.export(module, args, str(exported), opset_version=opset_version, **options)
        if dynamo:
            _check_written_opset(exported, opset_version)
        return rewrite_file(exported, path, target=target)


def _import_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise InputError("gsrewrite.pytorch.export needs PyTorch: pip install torch") from error


def _check_opset(opset: int) -> None:
    newest = onnx.defs.onnx_opset_version()
    if not isinstance(opset, int) or not _OLDEST_OPSET <= opset <= newest:
        raise InputError(f"opset_version must be from {_OLDEST_OPSET} to {newest}, not {opset!r}")


def _uses_dynamo(torch: Any, module: Any, opset: int, options: dict[str, Any]) -> bool:
    """Choose the exporter, and refuse an opset that it cannot write."""
    dynamo = options.pop("dynamo", None)
    if dynamo is None:
        dynamo = opset > _NEWEST_TORCHSCRIPT_OPSET or bool(options.get("dynamic_shapes"))
    if isinstance(module, torch.export.ExportedProgram):
        dynamo = True  # as in PyTorch, whatever the option says
    if dynamo and opset < _OLDEST_DYNAMO_OPSET:
        raise InputError(
            f"PyTorch's dynamo exporter writes opset {_OLDEST_DYNAMO_OPSET} and later. For opset "
            f"{opset}, pass the module itself, with dynamo=False and dynamic_axes in place of "
            "dynamic_shapes"
        )
    if not dynamo and opset > _NEWEST_TORCHSCRIPT_OPSET:
        raise InputError(
            f"PyTorch's TorchScript exporter stops at opset {_NEWEST_TORCHSCRIPT_OPSET}. "
            f"For opset {opset}, leave out dynamo=False"
        )
    if dynamo and not hasattr(torch.onnx, "ops"):
        raise InputError(
            f"this export needs the dynamo exporter of a newer PyTorch than {torch.__version__}: "
            "pip install --upgrade torch onnxscript"
        )
    return bool(dynamo)


def _check_written_opset(path: Path, wanted: int) -> None:
    """The dynamo exporter keeps its own opset, with only a log line, when it cannot convert."""
    model = onnx.load(path, load_external_data=False)
    for entry in model.opset_import:
        if entry.domain in ("", "ai.onnx") and entry.version != wanted:
            raise RewriteError(
                f"PyTorch could not convert this model to opset {wanted}: "
                f"pass opset_version={entry.version}"
            )


# Hooks. Each shadows an attribute for the length of the export, so none of the user's is lost.


@contextmanager
def _shadowed(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute, then put back exactly what the owner itself held, which may be nothing."""
    before = dict(vars(owner))
    setattr(owner, name, value)
    try:
        yield
    finally:
        if name in before:
            setattr(owner, name, before[name])
        else:
            delattr(owner, name)


def _subclasses(base: type) -> set[type]:
    children: list[type] = base.__subclasses__()
    return {found for child in children for found in {child, *_subclasses(child)}}


@contextmanager
def _corr_samplers_with(torch: Any, name: str, method: Callable[..., Any]) -> Iterator[None]:
    """Give a static method to every Function named CorrSampler, even one imported meanwhile."""
    with ExitStack() as stack:

        def patch(function: type, /, **_: Any) -> None:
            if function.__name__ == "CorrSampler":
                stack.enter_context(_shadowed(function, name, staticmethod(method)))

        for function in _subclasses(torch.autograd.Function):
            patch(function)
        with _shadowed(torch.autograd.Function, "__init_subclass__", classmethod(patch)):
            yield


def _corr_arguments(arguments: Sequence[Any]) -> Sequence[Any]:
    if len(arguments) != 3 or not isinstance(arguments[2], int):
        raise RewriteError(
            "CorrSampler must be called as RAFT-Stereo's is: apply(volume, coords, radius), "
            "with a Python int for the radius"
        )
    return arguments


# The dynamo exporter writes GridSample itself. It ignores `symbolic`, and fixes the sizes of an
# affine grid at the traced ones, so the functions themselves are replaced.


@contextmanager
def _dynamo_hooks(torch: Any) -> Iterator[None]:
    def node(name: str, inputs: Sequence[Any], shape: Sequence[Any], **attributes: int) -> Any:
        return torch.onnx.ops.symbolic(
            f"gsrewrite::{name}", inputs, attributes, dtype=inputs[0].dtype, shape=shape, version=1
        )

    def corr_sampler(*arguments: Any) -> Any:
        # A Function with `setup_context` gets no context as its first argument.
        start = 0 if isinstance(arguments[0], torch.Tensor) else 1
        volume, coords, radius = _corr_arguments(arguments[start:])
        batch, height, width, _ = volume.shape
        shape = (batch, 2 * radius + 1, height, width)
        return node("CorrSampler", (volume, coords), shape, radius=radius)

    def affine_grid(theta: Any, size: Sequence[Any], align_corners: bool) -> Any:
        inputs = theta, torch.cat([torch.full((1,), each, dtype=torch.int64) for each in size])
        shape = (size[0], *size[2:], len(size) - 2)
        return node("AffineGrid", inputs, shape, align_corners=int(align_corners))

    with (
        _shadowed(torch, "affine_grid_generator", affine_grid),
        _corr_samplers_with(torch, "forward", corr_sampler),
    ):
        try:
            yield
        except torch.onnx.OnnxExporterError as error:
            if isinstance(error.__cause__, RewriteError):  # a hook's refusal, which PyTorch wraps
                raise error.__cause__ from None
            raise


# The TorchScript exporter calls a "symbolic" function for each traced operator.


@contextmanager
def _torchscript_hooks(torch: Any, opset: int) -> Iterator[None]:
    # `register_custom_op_symbolic` would overwrite the user's hook, with no way to read it first,
    # and unregistering leaves empty entries that garble PyTorch's later errors.
    registry = _symbolic_registry()
    registered = registry.get_function_group
    parse = importlib.import_module("torch.onnx.symbolic_helper").parse_args
    sampler = {opset: parse("v", "v", "i", "i", "i")(_grid_sampler)}
    hooks = {
        "aten::grid_sampler": sampler,
        "aten::grid_sampler_2d": sampler,
        "aten::grid_sampler_3d": sampler,
        "aten::affine_grid_generator": {opset: parse("v", "v", "i")(_affine_grid)},
    }
    with (
        _shadowed(registry, "get_function_group", lambda name: hooks.get(name) or registered(name)),
        # A hook on prim::PythonOp would stop PyTorch from inlining every other Function.
        _corr_samplers_with(torch, "symbolic", _corr_sampler),
    ):
        yield


def _symbolic_registry() -> Any:
    try:
        module = importlib.import_module("torch.onnx._internal.torchscript_exporter.registration")
    except ModuleNotFoundError:  # before PyTorch 2.9
        module = importlib.import_module("torch.onnx._internal.registration")
    return module.registry


def _sizes(value: Any, rank: int) -> list[int | None]:
    """The sizes that the exporter has inferred, with None for the dynamic and the unknown."""
    return value.type().varyingSizes() or [None] * rank


def _typed(result: Any, like: Any, sizes: Sequence[int | None]) -> Any:
    """Declare a custom node's type: operators behind it, instance norm for one, need its sizes."""
    return result.setType(like.type().with_sizes(sizes))


def _grid_sampler(g: Any, x: Any, grid: Any, mode: int, padding: int, aligned: int) -> Any:
    options = {"interpolation_mode_i": mode, "padding_mode_i": padding, "align_corners_i": aligned}
    result = g.op("mmdeploy::grid_sampler", x, grid, **options)
    rank = g.original_node.output().type().dim() or x.type().dim() or grid.type().dim()
    if rank is None:
        return result
    return _typed(result, x, _sizes(x, rank)[:2] + _sizes(grid, rank)[1:-1])


def _affine_grid(g: Any, theta: Any, size: Any, aligned: int) -> Any:
    # The exporter forgets the sizes behind a custom node that reads a list: make it a tensor.
    packed = g.op("Cast", size, to_i=onnx.TensorProto.INT64)
    result = g.op("gsrewrite::AffineGrid", theta, packed, align_corners_i=aligned)
    if size.node().kind() == "prim::ListConstruct":
        sizes = [_constant(item) for item in size.node().inputs()]
    elif (sizes := _constant(size)) is None:
        return result
    return _typed(result, theta, [sizes[0], *sizes[2:], len(sizes) - 2])


def _constant(value: Any) -> Any:
    node = value.node()
    return node.t("value").tolist() if node.kind() == "onnx::Constant" else None


def _corr_sampler(g: Any, *arguments: Any) -> Any:
    volume, coords, radius = _corr_arguments(arguments)
    result = g.op("gsrewrite::CorrSampler", volume, coords, radius_i=radius)
    batch, height, width, _ = _sizes(volume, 4)
    return _typed(result, volume, [batch, 2 * radius + 1, height, width])
