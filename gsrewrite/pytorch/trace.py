"""Trace a module as the TorchScript exporter does, and list the steps that its outputs need."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from gsrewrite.pytorch.functions import Application, Forward, intercepted
from gsrewrite.pytorch.kernels import Hooks
from gsrewrite.pytorch.memory import Reads, Watch, block_of, checksum, dense, ignores_first
from gsrewrite.pytorch.patching import CORE, JIT, is_tracing, tensors_in, untraced
from gsrewrite.pytorch.subject import Inputs, Subject

_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))


@dataclass(frozen=True)
class Step:
    """A node of the trace. What it stores is the same for all inputs, unless it was frozen."""

    operator: str
    number: str  # that it stores
    tensors: frozenset[int]  # checksums of those that it stores, or reads from outside the trace
    overwritten: bool  # it reads memory that no operator wrote
    functions: tuple[str, ...] = field(compare=False)  # that it comes from, outermost first
    line: str = field(compare=False)


@dataclass(frozen=True)
class Trace:
    outputs: Any
    steps: Sequence[Step]
    results: dict[str, list[int | None]]  # checksums, by kept Function; None for an argument
    blind: set[str]  # the inlined Functions that made a result without reading any tensor


def trace(
    subject: Subject, inputs: Inputs, hooks: Hooks, seen: Callable[[Application], None]
) -> Trace:
    """`seen` is told of each call of a Function."""
    recorder, cached = _Recorder(subject, inputs, hooks, seen), torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    # The exporter passes Python numbers as tensors, where dynamo takes them as they are.
    args = inputs.args if subject.torchscript else tuple(tensors_in(inputs))
    try:
        with intercepted(recorder.apply_function), recorder.watch, suppress(_Finished):
            JIT._get_trace_graph(recorder, args, strict=False)
    finally:
        torch.set_autocast_cache_enabled(cached)
    return recorder.trace


class _Finished(Exception):
    """Ends the tracing before its passes run, which would not know all of our nodes."""


class _Recorder(torch.nn.Module):
    """A module, so that the tracer takes the weights below it as inputs."""

    def __init__(
        self, subject: Subject, inputs: Inputs, hooks: Hooks, seen: Callable[[Application], None]
    ) -> None:
        super().__init__()
        self.inner, self.subject, self.inputs = subject.module, subject, inputs
        self.hooks, self.seen, self.watch = hooks, seen, Watch()
        self.within: dict[Any, tuple[str, ...]] = {}  # each node's Functions
        self.results: dict[str, list[int | None]] = defaultdict(list)
        self.inlined: dict[Any, list[Any]] = {}  # by a Function's node, the values that it returns
        self.blind: set[str] = set()

    def forward(self, *args: Any) -> None:
        watch, inputs = self.watch, Inputs(args, {}) if self.subject.torchscript else self.inputs
        watch.graph, watch.paused = CORE._get_tracing_state().graph(), False
        watch.write(dense(inputs))
        outputs = self.inner(*inputs.args, **inputs.kwargs)
        ends = [tensor.clone() for tensor in tensors_in(self.subject.results(outputs))]
        watch.paused = True
        for node, values in self.inlined.items():  # outer ones first
            _bypass(node, values)
        needed = _needed(watch.graph, _values(tuple(ends)))
        with untraced():
            self.trace = Trace(outputs, list(map(self._step, needed)), self.results, self.blind)
        raise _Finished

    def apply_function(self, application: Application, forward: Forward) -> Any:
        watch, given = self.watch, dense((application.args, application.kwargs))
        node = watch.open_node() if is_tracing() else None
        direct = is_tracing() and (node is None or node in self.inlined)  # not through `apply`
        if watch.paused or direct:
            return forward()
        self.seen(application)
        watch.notice(given)
        if node is None or self.hooks.read(application) or self.subject.keeps(application.function):
            return self._keep(application, forward, given)
        return self._inline(application, forward, given, node)

    def _keep(self, application: Application, forward: Forward, given: list[Any]) -> Any:
        """The Function is one node, so it is free to compute its result in any way."""
        watch = self.watch
        watch.read(given)
        watch.paused = True
        try:
            with untraced():
                result = forward()
        finally:
            watch.paused = False
        watch.write([*dense(result), *(t for t in given if block_of(t) in watch.written)])
        arguments = {watch.written.get(block_of(each)) for each in given}
        sums = [watch.written[block_of(each)] for each in dense(result)]
        self.results[application.name] += [None if each in arguments else each for each in sums]
        if is_tracing():
            _values(result)  # later, the tracer would refuse them for requiring a gradient
        return result

    def _inline(
        self, application: Application, forward: Forward, given: list[Any], node: Any
    ) -> Any:
        """The operators of `forward` follow the Function's node, and take its place."""
        watch, outer, reads = self.watch, self.watch.functions, len(self.watch.reads)
        watch.functions = outer if application.built_in else (*outer, application.name)
        self.inlined[node] = []
        try:
            result = forward()
            self.inlined[node] = _values(result)
            watch.notice([*given, *dense(result)])
            for block in set(map(block_of, dense(result))) - set(map(block_of, given)):
                if watch.written.get(block) is None:
                    watch.authors.setdefault(block, watch.functions)
                if len(watch.reads) == reads:
                    self.blind.add(application.name)
            inner = watch.graph.return_node().prev()
            while inner is not node:
                self.within.setdefault(inner, watch.functions)
                inner = inner.prev()
        finally:
            watch.functions = outer
        return result

    def _step(self, node: Any) -> Step:
        reads, number = self.watch.reads.get(node, Reads()), ""
        tensors, functions = frozenset(reads.outside), reads.functions or self.within.get(node, ())
        stores = node.kind() == "prim::Constant" and node.hasAttribute("value")
        numeric = stores and node.kindOf("value") in ("i", "f", "t")
        value = node.output().toIValue() if numeric else None
        if isinstance(value, int | float):
            number = repr(value)
        elif isinstance(value, torch.Tensor) and dense(value):
            block, content = block_of(value), checksum(value.clone())
            functions = self.watch.authors.get(block) or functions
            # `x.data` is frozen as well, but like `item()` it often feeds what cancels out.
            if value.ndim and self.watch.written.get(block) is None:
                tensors = frozenset([content])
            else:
                number = str(content)
        return Step(node.kind(), number, tensors, reads.overwritten, functions, _line(node))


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
    nodes, base = list(graph.nodes()), dict[int, int]()
    for node in nodes:
        if "(a" in node.schema() or node.kind() == "prim::ListUnpack":
            first = node.inputsAt(0).unique()
            base.update({each.unique(): base.get(first, first) for each in node.outputs()})

    values = {each.unique() for each in outputs}
    bases, needed = set(values), []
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
    operator, inputs = node.kind().removeprefix("aten::"), list(node.inputs())
    if operator in ("type_as", "expand_as", "view_as", "reshape_as"):
        return inputs[:1]
    return inputs[ignores_first(operator) :]


def _line(node: Any) -> str:
    """The innermost line of the user's code."""
    for frame in re.finditer(r"^(.+)\((\d+)\): ", node.sourceRange(), re.MULTILINE):
        if not frame[1].startswith(_LIBRARIES):
            return f"{frame[1]}:{frame[2]}"
    return ""
