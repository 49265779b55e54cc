"""The public function, and the checks of its arguments. Only a call of it imports torch."""

import importlib
import inspect
import os
from pathlib import Path
from typing import Any

import onnx

from gsrewrite.errors import InputError
from gsrewrite.report import Report
from gsrewrite.targets import find_target

_OLDEST_OPSET = 11
_OLDEST_DYNAMO_OPSET = 18
_NEWEST_TORCHSCRIPT_OPSET = 20


def export(
    module: Any,
    args: Any,
    path: str | os.PathLike[str],
    *,
    opset_version: int,
    target: str | os.PathLike[str] = "generic",
    **options: Any,
) -> Report:
    """Export `module` to `path` at exactly `opset_version`, with plain operators for samplers.

    Covers `grid_sample` (4-D and 5-D), `affine_grid`, torchvision's `deform_conv2d`, and the
    autograd Functions of deformable attention, deformable convolution and RAFT-Stereo's lookup.
    Any other kernel that the exporter cannot see is an error. To find those, the module is run on
    other inputs and compared with the file. The report's notes say what could not be compared.

    `options` go to `torch.onnx.export`. Unless `dynamo` says otherwise, the TorchScript exporter
    is used up to opset 20, and the dynamo exporter above that, with `dynamic_shapes`, and for an
    `ExportedProgram`.

    PyTorch is left as it was, and on failure so is `path`. Raises `InputError` for wrong usage and
    `RewriteError` when the exported model falls short. PyTorch's own errors pass through.
    """
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise InputError("gsrewrite.pytorch.export needs PyTorch: pip install torch") from error
    find_target(target)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file name, not {type(path).__name__}")
    newest = onnx.defs.onnx_opset_version()
    if not isinstance(opset_version, int) or not _OLDEST_OPSET <= opset_version <= newest:
        raise InputError(
            f"opset_version must be from {_OLDEST_OPSET} to {newest}, not {opset_version!r}"
        )
    dynamo = _uses_dynamo(torch, module, opset_version, options)
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = dynamo

    from gsrewrite.pytorch import workflow

    options["opset_version"] = opset_version
    return workflow.export(module, args, Path(path), target, dynamo, options)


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
