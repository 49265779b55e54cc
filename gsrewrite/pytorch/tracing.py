"""Trace a module as the TorchScript exporter does, and list the nodes that its outputs need.

A compiled kernel fills a tensor that the trace knows as zeros. To see that, each storage gets a
checksum when an operator writes it, which is checked when an operator reads it.
"""

import ctypes
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from gsrewrite.pytorch.context import (
    CORE,
    JIT,
    DispatchMode,
    ExportContext,
    Inputs,
    hidden,
    is_dense,
    is_tracing,
    tensors_in,
    untraced,
)
from gsrewrite.pytorch.hooks import Forward, FunctionCall, Hooks, intercepted

_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
# Operators that do not read the values of their first input.
_FILLS = ("zero_", "fill_", "copy_", "normal_", "uniform_", "bernoulli_")
_MEASURES = ("size", "numel", "dim", "_shape_as_tensor")
_FACTORIES = ("empty", "empty_strided", "zeros", "ones", "full")

Wrap = Callable[[FunctionCall, Forward], Forward]  # sees each call, and says what to run for it


@dataclass(frozen=True)
class TracedNode:
    """A node of the trace. What it stores is the same for all inputs, unless it was frozen."""

    operator: str
    number: str  # the scalar that it stores, if any
    tensors: frozenset[int]  # checksums of what it stores, or reads from outside the trace
    overwritten: bool  # it reads memory that no operator wrote
    functions: tuple[str, ...] = field(compare=False)  # the Functions around it, outermost first
    line: str = field(compare=False)


@dataclass(frozen=True)
class Trace:
    nodes: list[TracedNode] = field(default_factory=list)
    # Checksums of what each Function with a node of its own returned; None for an argument.
    results: dict[str, list[int | None]] = field(default_factory=dict)
    constant_functions: set[str] = field(default_factory=set)  # inlined, and read no tensor


def trace(context: ExportContext, inputs: Inputs, hooks: Hooks, wrap: Wrap) -> tuple[Any, Trace]:
    """Return the module's outputs too."""
    recorder = _Recorder(context, inputs, hooks, wrap)
    cached = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    # The exporter passes Python numbers as tensors, where dynamo takes them as they are.
    args = inputs.args if context.torchscript else tuple(tensors_in(inputs))
    try:
        with intercepted(recorder.apply_function), recorder.watch, suppress(_Finished):
            JIT._get_trace_graph(recorder, args, strict=False)
    finally:
        torch.set_autocast_cache_enabled(cached)
    return recorder.outputs, recorder.trace


class _Finished(Exception):
    """Ends the tracing before its passes run, which would not know all of our nodes."""


class _Recorder(torch.nn.Module):
    """A module, so that the tracer takes the weights below it as inputs."""

    def __init__(self, context: ExportContext, inputs: Inputs, hooks: Hooks, wrap: Wrap) -> None:
        super().__init__()
        self.inner = context.module
        self.context = context
        self.inputs = inputs
        self.hooks = hooks
        self.wrap = wrap
        self.watch = _MemoryWatch()
        self.trace = Trace()
        self.within: dict[Any, tuple[str, ...]] = {}  # each node's Functions
        self.inlined: dict[Any, list[Any]] = {}  # by a Function's node, the values that it returns

    def forward(self, *args: Any) -> None:
        inputs = Inputs(args, {}) if self.context.torchscript else self.inputs
        watch = self.watch
        watch.graph = CORE._get_tracing_state().graph()
        watch.paused = False
        watch.write(_dense(inputs))
        self.outputs = self.inner(*inputs.args, **inputs.kwargs)
        ends = [tensor.clone() for tensor in tensors_in(self.context.results(self.outputs))]
        watch.paused = True
        for node, values in self.inlined.items():  # outer ones first
            _bypass(node, values)
        needed = _needed(watch.graph, _values(tuple(ends)))
        with untraced():
            self.trace.nodes.extend(map(self._describe, needed))
        raise _Finished

    def apply_function(self, call: FunctionCall, forward: Forward) -> Any:
        watch = self.watch
        operands = _dense(call.inputs)
        node = watch.open_node() if is_tracing() else None
        direct = is_tracing() and (node is None or node in self.inlined)  # not through `apply`
        if watch.paused or direct:
            return forward()
        forward = self.wrap(call, forward)
        watch.find_changes(operands)
        if node is None or self.hooks.node_for(call) or self.context.has_own_node(call.function):
            return self._as_one_node(call, forward, operands)
        return self._inline(call, forward, operands, node)

    def _as_one_node(self, call: FunctionCall, forward: Forward, operands: list[Any]) -> Any:
        """The Function is one node, so it is free to compute its result in any way."""
        watch = self.watch
        watch.read(operands)
        watch.paused = True
        try:
            with untraced():
                result = forward()
        finally:
            watch.paused = False
        watch.write([*_dense(result), *(t for t in operands if _storage(t) in watch.written)])
        arguments = {watch.written.get(_storage(each)) for each in operands}
        sums = [watch.written[_storage(each)] for each in _dense(result)]
        results = self.trace.results.setdefault(call.name, [])
        results += [None if each in arguments else each for each in sums]
        if is_tracing():
            _values(result)  # later, the tracer would refuse them for requiring a gradient
        return result

    def _inline(self, call: FunctionCall, forward: Forward, operands: list[Any], node: Any) -> Any:
        """The operators of `forward` follow the Function's node, and take its place."""
        watch = self.watch
        outer = self.watch.functions
        reads = len(self.watch.reads)
        watch.functions = outer if call.built_in else (*outer, call.name)
        self.inlined[node] = []
        try:
            result = forward()
            self.inlined[node] = _values(result)
            watch.find_changes([*operands, *_dense(result)])
            for storage in set(map(_storage, _dense(result))) - set(map(_storage, operands)):
                if watch.written.get(storage) is None:
                    watch.writers.setdefault(storage, watch.functions)
                if len(watch.reads) == reads:
                    self.trace.constant_functions.add(call.name)
            inner = watch.graph.return_node().prev()
            while inner is not node:
                self.within.setdefault(inner, watch.functions)
                inner = inner.prev()
        finally:
            watch.functions = outer
        return result

    def _describe(self, node: Any) -> TracedNode:
        reads = self.watch.reads.get(node, _Reads())
        number = ""
        tensors = frozenset(reads.outside)
        functions = reads.functions or self.within.get(node, ())
        stores = node.kind() == "prim::Constant" and node.hasAttribute("value")
        numeric = stores and node.kindOf("value") in ("i", "f", "t")
        value = node.output().toIValue() if numeric else None
        if isinstance(value, int | float):
            number = repr(value)
        elif isinstance(value, torch.Tensor) and _dense(value):
            storage = _storage(value)
            content = _checksum(value.clone())
            functions = self.watch.writers.get(storage) or functions
            # `x.data` is frozen as well, but like `item()` it often feeds what cancels out.
            if value.ndim and self.watch.written.get(storage) is None:
                tensors = frozenset([content])
            else:
                number = str(content)
        return TracedNode(node.kind(), number, tensors, reads.overwritten, functions, _line(node))


def _values(result: Any) -> list[Any]:
    each = result if isinstance(result, tuple) else (result,)
    return [CORE._get_value_trace(t) if isinstance(t, torch.Tensor) else None for t in each]


def _bypass(node: Any, values: Sequence[Any]) -> None:
    """Let the readers of a Function's results read these values."""
    unpacking = [use.user for each in node.outputs() for use in each.uses()][:1]
    source = unpacking[0] if unpacking and unpacking[0].kind() == "prim::TupleUnpack" else node
    for output, value in zip(source.outputs(), values):
        if value is not None:
            output.replaceAllUsesWith(value)


def _needed(graph: Any, outputs: Sequence[Any]) -> list[Any]:
    """The nodes whose values reach the outputs, those that write in place through a view too."""
    nodes = list(graph.nodes())
    base = dict[int, int]()
    for node in nodes:
        if "(a" in node.schema() or node.kind() == "prim::ListUnpack":
            first = node.inputsAt(0).unique()
            base.update({each.unique(): base.get(first, first) for each in node.outputs()})

    values = {each.unique() for each in outputs}
    bases = set(values)
    needed = []
    for node in reversed(nodes):
        results = [each.unique() for each in node.outputs()]
        in_place = "(a!)" in node.schema() and any(base[each] in bases for each in results)
        if in_place or values.intersection(results):
            needed.append(node)
            read = [each.unique() for each in _values_read(node)]
            values.update(read)
            bases.update(base.get(each, each) for each in [*read, *results])
    return needed[::-1]


def _values_read(node: Any) -> list[Any]:
    operator = node.kind().removeprefix("aten::")
    inputs = list(node.inputs())
    if operator in ("type_as", "expand_as", "view_as", "reshape_as"):
        return inputs[:1]
    return inputs[_ignores_first(operator) :]


def _line(node: Any) -> str:
    """The innermost line of the user's code."""
    for frame in re.finditer(r"^(.+)\((\d+)\): ", node.sourceRange(), re.MULTILINE):
        if not frame[1].startswith(_LIBRARIES):
            return f"{frame[1]}:{frame[2]}"
    return ""


# Memory


def _ignores_first(operator: str) -> bool:
    copies_shape = operator.startswith("new_") or operator.endswith("_like")
    return copies_shape or operator in _FILLS or operator in _MEASURES


def _storage(tensor: torch.Tensor) -> Any:
    return StorageWeakRef(tensor.untyped_storage())


def _checksum(tensor: torch.Tensor) -> int:
    """The CRC of the whole storage. After `numpy()`, the tensor could no longer be resized."""
    with hidden():
        memory = tensor.untyped_storage().cpu()
    if not memory.nbytes():
        return 0
    return zlib.crc32((ctypes.c_char * memory.nbytes()).from_address(memory.data_ptr()))


def _dense(tree: Any) -> list[torch.Tensor]:
    return list(filter(is_dense, tensors_in(tree)))


@dataclass
class _Reads:
    """What one node of the trace read, beyond the results of other nodes."""

    overwritten: bool = False
    outside: set[int] = field(default_factory=set)  # checksums of weights, NumPy's memory, ...
    functions: tuple[str, ...] = ()  # the Functions that wrote that memory


class _MemoryWatch(DispatchMode):
    """Operators arrive here after the tracer has added their node, and before it has a result."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph: Any = None
        self.paused = True
        self.functions: tuple[str, ...] = ()  # the running Functions, outermost first
        self.reads: dict[Any, _Reads] = defaultdict(_Reads)  # by node
        self.writers: dict[Any, tuple[str, ...]] = {}  # by storage
        self.written: dict[Any, int | None] = {}  # by storage; None if it is still being filled
        self._overwritten: set[Any] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.paused or func.is_view:
            with hidden():  # under a mode, `x.data` is a detach, which the tracer must still miss
                return func(*args, **kwargs or {})
        name = func.overloadpacket.__name__
        operands = _dense((args, kwargs))
        # The tracer records a convolution only further down, where a mode keeps it out.
        if by_hand := name == "convolution" and is_tracing():
            values = list(map(CORE._get_value_trace, operands))
            self.graph.insertNode(self.graph.create("gsrewrite::convolution", values, 0))
        node = self.open_node()
        self.find_changes(operands)
        self.read(operands[_ignores_first(name) :])
        result = func(*args, **kwargs or {})
        if by_hand:
            CORE._set_value_trace(result, node.addOutput())

        # Inside one traced operator, PyTorch's own kernels fill what they allocate, too.
        inside = not is_tracing() and (node is None or node.kind() != f"aten::{name}")
        self.write(_dense(result), finished=not (inside and name in _FACTORIES))
        if func._schema.is_mutable or "batch_norm" in name:
            self.write(t for t in operands if _storage(t) in self.written)
        if node is None and any(_storage(t) in self._overwritten for t in operands):
            self._overwritten.update(map(_storage, _dense(result)))  # through a scripted function
        return result

    def write(self, tensors: Iterable[torch.Tensor], finished: bool = True) -> None:
        for tensor in tensors:
            self.written[_storage(tensor)] = _checksum(tensor) if finished else None

    def find_changes(self, tensors: Iterable[torch.Tensor]) -> None:
        """Attribute modified tensors to the running autograd Functions."""
        for tensor in tensors:
            if (storage := _storage(tensor)) in self.written:
                before, self.written[storage] = self.written[storage], _checksum(tensor)
                if before not in (None, self.written[storage]):
                    self._overwritten.add(storage)
                    self.writers.setdefault(storage, self.functions)

    def read(self, tensors: Sequence[torch.Tensor]) -> None:
        if (node := self.open_node()) is None:
            return
        for tensor in tensors:
            storage = _storage(tensor)
            reads = self.reads[node]
            reads.overwritten |= storage in self._overwritten
            reads.functions = reads.functions or self.writers.get(storage, ())
            if storage not in self.written and tensor.ndim:  # sizes are traced, as scalars
                reads.outside.add(_checksum(tensor))

    def open_node(self) -> Any:
        """The node that is being recorded, if one is."""
        last = self.graph.return_node().prev()
        return None if last.outputsSize() or last.kind() == "prim::Return" else last
