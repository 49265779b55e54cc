"""The dynamo exporter, which runs the module on tensors without values.

It writes GridSample itself. It ignores `symbolic`, fixes the sizes of an affine grid at the traced
ones and has no DeformConv at opset 18, so the functions themselves are replaced.
"""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils._pytree import tree_leaves

from gsrewrite.errors import RewriteError
from gsrewrite.pytorch.context import PLACEHOLDERS, ExportContext, Inputs, patched, tensors_in
from gsrewrite.pytorch.hooks import Forward, FunctionCall, Hooks, identity, intercepted
from gsrewrite.pytorch.kernels import KernelNode, deform_conv, modulated_deform_conv

_OURS = "hooked by gsrewrite"
_TWICE = "The dynamo exporter takes a tensor that is passed twice for one input: pass a clone"


def describe(module: Any, args: Any, options: dict[str, Any]) -> ExportContext:
    args = (args,) if isinstance(args, torch.Tensor) else args
    kwargs = options.get("kwargs")
    if not kwargs and args and isinstance(args[-1], dict):
        *args, kwargs = args
    if isinstance(module, torch.export.ExportedProgram):
        args, kwargs = module.example_inputs or (args, kwargs)
        module = partial(_run, module)
    return ExportContext(
        module=module,
        example=Inputs(tuple(args), kwargs or {}),
        exporting=_exporting,
        results=lambda outputs: [leaf for leaf in tree_leaves(outputs) if leaf is not None],
    )


def export(
    module: Any, args: Any, file: Path, hooks: Hooks, options: dict[str, Any]
) -> ExportContext:
    with ExitStack() as stack:
        stack.enter_context(intercepted(partial(_apply, hooks)))
        stack.enter_context(patched(torch, "affine_grid_generator", _affine_grid))
        if operator := getattr(torch.ops.torchvision, "deform_conv2d", None):
            stack.enter_context(patched(operator, "_op", partial(_deform_conv2d, hooks)))
        written: Any = torch.onnx.export(module, args, str(file), **options)
    hooks.record_origin("gsrewrite::AffineGrid", "affine_grid")
    _check_opset(file, options["opset_version"])

    program = written.exported_program
    specs = program.graph_signature.input_specs
    declared = [spec.arg for spec in specs if spec.kind == InputKind.USER_INPUT]

    def feeds(inputs: Inputs) -> list[Any]:
        leaves = zip(tree_leaves(inputs), declared)
        return [leaf for leaf, arg in leaves if not isinstance(arg, ConstantArgument)]

    context = describe(module, args, options)
    tensors = tensors_in(context.example)
    names = {arg.name for arg in declared}
    nodes = [node for node in program.graph.nodes if node.name in names]
    dynamic = {
        (index, axis): str(size)
        for index, x in enumerate(tensors_in([node.meta.get("val") for node in nodes]))
        for axis, size in enumerate(x.shape)
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }
    return replace(
        context,
        example=Inputs(*program.example_inputs or context.example),  # in the file's order
        feeds=feeds,
        dynamic_axes=dynamic,
        check_sizes=partial(_check_sizes, program, nodes, options.get("dynamic_shapes")),
        excuse=_excuse(program),
        advice=_TWICE if len(set(map(id, tensors))) < len(tensors) else "",
    )


def _check_sizes(program: Any, nodes: list[Any], dynamic_shapes: Any, inputs: Inputs) -> None:
    """Only declared ranges count. A branch narrows a range too, but nobody is told of that."""
    from torch._export.utils import _check_input_constraints_for_graph
    from torch.utils._pytree import tree_leaves_with_path

    ends = [getattr(dim, end, 0) for dim in tree_leaves(dynamic_shapes) for end in ("min", "max")]
    declared = {end for end in ends if isinstance(end, int) and end > 2}
    ranges = {
        size: found
        for size, found in program.range_constraints.items()
        if found.lower in declared or found.upper in declared
    }
    _check_input_constraints_for_graph(nodes, tree_leaves_with_path(inputs), ranges)


def _excuse(program: Any) -> str:
    for node in program.graph.nodes:
        if "onnx_symbolic" in str(node.target) and _OURS not in str((node.args, node.kwargs)):
            return PLACEHOLDERS
        if "batch_norm_legit_functional" in str(node.target):
            return "the module is in training mode, and the file's batch norms are not"
    return ""


def _run(program: Any, /, *args: Any, **kwargs: Any) -> Any:
    return program.module()(*args, **kwargs)


@contextmanager
def _exporting() -> Iterator[None]:
    flags = importlib.import_module("torch.onnx._internal.exporter._flags")
    with (
        patched(flags, "_is_onnx_exporting", True),
        patched(torch.compiler, "_is_exporting_flag", True),
        patched(torch.compiler, "_is_compiling_flag", True),
    ):
        yield


def _check_opset(path: Path, wanted: int) -> None:
    """The exporter keeps its own opset, with only a log line, when it cannot convert."""
    model = onnx.load(path, load_external_data=False)
    for entry in model.opset_import:
        if entry.domain in ("", "ai.onnx") and entry.version != wanted:
            raise RewriteError(
                f"PyTorch could not convert this model to opset {wanted}: "
                f"pass opset_version={entry.version}"
            )


def _apply(hooks: Hooks, call: FunctionCall, forward: Forward) -> Any:
    if node := hooks.node_for(call):
        hooks.written.add(identity(call.function))
        return _write(node)
    try:
        return forward()
    except Exception:
        if not call.built_in:
            hooks.failed = hooks.failed or call.name
        raise


def _write(node: KernelNode) -> Any:
    return torch.onnx.ops.symbolic(
        node.op,
        node.tensors(),
        node.attributes,
        dtype=node.inputs[0].dtype,
        shape=node.sizes(*(each.shape for each in node.inputs)),
        version=1,
        metadata_props={"origin": _OURS},
    )


def _affine_grid(theta: Any, size: Sequence[Any], align_corners: bool) -> Any:
    inputs = theta, torch.cat([torch.full((1,), each, dtype=torch.int64) for each in size])
    options = {"align_corners": int(align_corners)}
    sizes = (size[0], *size[2:], len(size) - 2)
    return _write(KernelNode("gsrewrite::AffineGrid", inputs, options, lambda *_: sizes))


def _deform_conv2d(
    hooks: Hooks, x: Any, weight: Any, offset: Any, mask: Any, bias: Any, *options: Any
) -> Any:
    *pairs, groups, offset_groups, use_mask = map(int, options)
    args = {"input": x, "offset": offset, "mask": mask, "weight": weight}
    args |= {"stride": pairs[:2], "padding": pairs[2:4], "dilation": pairs[4:]}
    args |= {"groups": groups, "deform_groups": offset_groups}
    node = modulated_deform_conv(args | {"bias": bias}) if use_mask else deform_conv(args)
    hooks.record_origin(node.op, "deform_conv2d")
    return _write(node) if use_mask or bias is None else _write(node) + bias[:, None, None]
