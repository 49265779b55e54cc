"""The TorchScript exporter, which calls a "symbolic" function for each traced operator."""

import importlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch

from gsrewrite.pytorch.context import (
    CORE,
    JIT,
    ExportContext,
    Inputs,
    is_tracing,
    patched,
    tensors_in,
)
from gsrewrite.pytorch.hooks import Forward, FunctionCall, Hooks, identity, intercepted
from gsrewrite.pytorch.kernels import KernelNode


def describe(module: Any, args: Any, options: dict[str, Any]) -> ExportContext:
    args = (args,) if isinstance(args, torch.Tensor) else args
    args = args if options.get("kwargs") is None else (*args, options["kwargs"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        args = _internal("utils")._decide_input_format(module, args)  # all by position
    example = Inputs(args if isinstance(args, tuple) else (args,), {})

    @contextmanager
    def exporting() -> Iterator[None]:
        modes = torch.onnx.TrainingMode
        mode = options.get("training", modes.EVAL)
        if mode != modes.PRESERVE and isinstance(module, torch.nn.Module):
            module.train(mode == modes.TRAINING)
        with patched(_internal("_globals").GLOBALS, "_in_onnx_export", True):
            yield

    return ExportContext(
        module=module,
        example=example,
        exporting=exporting,
        results=lambda outputs: _flatten((outputs,)),
        torchscript=True,
        has_own_node=lambda function: hasattr(function, "symbolic"),
    )


def export(
    module: Any, args: Any, file: Path, hooks: Hooks, options: dict[str, Any]
) -> ExportContext:
    with (
        _operator_hooks(options["opset_version"], hooks),
        _function_hooks(hooks),
        _watching_inputs() as feeds,
    ):
        torch.onnx.export(module, args, str(file), **options)

    context = describe(module, args, options)
    declared = options.get("dynamic_axes") or {}
    named = zip(options.get("input_names") or (), _flatten(context.example.args))
    axes = {id(tensor): declared.get(name, ()) for name, tensor in named}
    dynamic = {
        (index, axis % x.ndim): axes[id(x)][axis] if isinstance(axes[id(x)], dict) else object()
        for index, x in enumerate(tensors_in(context.example))
        for axis in axes.get(id(x), ())
        if -x.ndim <= axis < x.ndim
    }
    has_own_node = context.has_own_node if _inlines_functions(options) else lambda _: True
    return replace(context, feeds=feeds, has_own_node=has_own_node, dynamic_axes=dynamic)


@contextmanager
def _watching_inputs() -> Iterator[Callable[[Inputs], list[Any]]]:
    """The file lacks the inputs that nothing reads, and does not say which those were."""
    utils = _internal("utils")
    declared = list[int]()
    kept = set[int]()
    name_weights = utils._get_named_param_dict
    convert = utils._model_to_graph

    def before_pruning(graph: Any, weights: Any) -> Any:
        inputs = [each.unique() for each in graph.inputs()]
        declared[:] = inputs[: len(inputs) - len(weights)]
        return name_weights(graph, weights)

    def after_pruning(*args: Any, **kwargs: Any) -> Any:
        graph, *others = convert(*args, **kwargs)
        kept.update(each.unique() for each in graph.inputs())
        return graph, *others

    def feeds(inputs: Inputs) -> list[Any]:
        tensors = _flatten(inputs.args)
        read = [tensor for tensor, value in zip(tensors, declared) if value in kept]
        return read if len(tensors) == len(declared) else []

    with (
        patched(utils, "_get_named_param_dict", before_pruning),
        patched(utils, "_model_to_graph", after_pruning),
    ):
        yield feeds


def _inlines_functions(options: dict[str, Any]) -> bool:
    kinds = torch.onnx.OperatorExportTypes
    return (
        options.get("autograd_inlining", True)
        and options.get("operator_export_type") in (None, kinds.ONNX, kinds.ONNX_ATEN_FALLBACK)
        and not _registry().is_registered_op("prim::PythonOp", options["opset_version"])
    )


def _internal(name: str) -> Any:
    try:
        return importlib.import_module(f"torch.onnx._internal.torchscript_exporter.{name}")
    except ModuleNotFoundError:  # before PyTorch 2.9
        older = "_internal.registration" if name == "registration" else name
        return importlib.import_module(f"torch.onnx.{older}")


def _registry() -> Any:
    return _internal("registration").registry


def _flatten(tree: tuple[Any, ...]) -> list[Any]:
    """In the exporter's order, with Python numbers as tensors."""
    return list(JIT._flatten(tree)[0])


# Functions


def _function_hooks(hooks: Hooks) -> AbstractContextManager[None]:
    """A hook on prim::PythonOp would stop PyTorch from inlining every other Function."""
    types: dict[Any, torch.dtype] = {}

    def watch(call: FunctionCall, forward: Forward) -> Any:
        """The trace comes first, so a Function with other arguments never gets its hook."""
        node = hooks.node_for(call)
        result = forward()
        if node and not isinstance(result, torch.Tensor):
            hooks.reject(call.function, "it does not return one tensor")
        elif node and result.dtype != node.inputs[0].dtype:  # as under autocast
            types[call.function] = result.dtype
        if node and is_tracing() and isinstance(result, torch.Tensor):
            CORE._get_value_trace(result)  # later, the tracer would refuse it if it is new to it
        return result

    def symbolic(function: Any, g: Any, *arguments: Any) -> Any:
        hooks.written.add(identity(function))
        node = hooks.node_for(FunctionCall(function, Inputs(arguments, {})))
        if node is None:  # in a module that was traced earlier
            raise RuntimeError("the export is to be repeated without this hook")
        result = _write(g, node)
        if function not in types:
            return result
        kind = _internal("_type_utils").JitScalarType.from_dtype(types[function])
        return g.op("Cast", result, to_i=kind.onnx_type())

    return intercepted(watch, lambda each: hooks.accepts(each) and partial(symbolic, each))


def _write(g: Any, node: KernelNode) -> Any:
    inputs = list(node.inputs)
    shapes = [_sizes(value, 6) for value in inputs]  # no kernel has more axes
    if node.split:
        numbers = 0, node.split(shapes[3]), 2**31, 1
        start, split, end, axis = (g.op("Constant", value_t=torch.tensor([n])) for n in numbers)
        inputs[1] = g.op("Slice", inputs[1], start, split, axis)
        inputs[2] = g.op("Sigmoid", g.op("Slice", inputs[2], split, end, axis))
    attributes = {
        name + ("_f" if isinstance(value, float) else "_i"): value
        for name, value in node.attributes.items()
    }
    return _typed(g.op(node.op, *inputs, **attributes), inputs[0], node.sizes(*shapes))


def _sizes(value: Any, rank: int) -> list[int | None]:
    """The sizes that the exporter has inferred, with None for the dynamic and the unknown."""
    return value.type().varyingSizes() or [None] * rank


def _typed(result: Any, like: Any, sizes: Sequence[int | None]) -> Any:
    """Declare a custom node's type: operators behind it, instance norm for one, need its sizes."""
    return result.setType(like.type().with_sizes(list(sizes)))


# Operators

# By traced operator: the custom node that stands for it, and the function that the user called.
_ORIGINS = {
    "aten::grid_sampler": ("mmdeploy::grid_sampler", "grid_sample"),
    "aten::affine_grid_generator": ("gsrewrite::AffineGrid", "affine_grid"),
    "torchvision::deform_conv2d": ("gsrewrite::deform_conv2d", "deform_conv2d"),
}


def _operator_hooks(opset: int, hooks: Hooks) -> AbstractContextManager[None]:
    # `register_custom_op_symbolic` would overwrite the user's hook, with no way to read it first,
    # and unregistering leaves empty entries that garble PyTorch's later errors.
    registry = _registry()
    registered = registry.get_function_group
    parse = importlib.import_module("torch.onnx.symbolic_helper").parse_args
    sampler = {opset: parse("v", "v", "i", "i", "i")(_grid_sampler)}
    symbolics = {
        "aten::grid_sampler": sampler,
        "aten::grid_sampler_2d": sampler,
        "aten::grid_sampler_3d": sampler,
        "aten::affine_grid_generator": {opset: parse("v", "v", "i")(_affine_grid)},
        "torchvision::deform_conv2d": {opset: _deform_conv2d},
    }

    def look_up(name: str) -> Any:
        for prefix, origin in _ORIGINS.items():
            if name.startswith(prefix):
                hooks.record_origin(*origin)
        return symbolics.get(name) or registered(name)

    return patched(registry, "get_function_group", look_up)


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


def _deform_conv2d(g: Any, x: Any, weight: Any, offset: Any, *others: Any) -> Any:
    mask, bias, *geometry, groups, offset_groups, use_mask = others
    # torchvision derives both counts from sizes, which may be dynamic. The traced ones are not.
    traced = [_sizes(each, 4) for each in list(g.original_node.inputs())[:3]]
    (_, channels, _, _), (_, depth, rows, columns), (_, offsets, _, _) = traced
    if channels and depth and rows and columns and offsets:
        counts = channels // depth, offsets // (2 * rows * columns)
        groups, offset_groups = (g.op("Constant", value_t=torch.tensor(n)) for n in counts)
    inputs = x, weight, offset, mask, bias, *geometry, groups, offset_groups, use_mask
    sizes = _sizes(x, 4)[0], _sizes(weight, 4)[0], *_sizes(offset, 4)[2:]
    return _typed(g.op("gsrewrite::deform_conv2d", *inputs), x, sizes)


def _constant(value: Any) -> Any:
    node = value.node()
    return node.t("value").tolist() if node.kind() == "onnx::Constant" else None
