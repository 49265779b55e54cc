"""Run the module on its example and on other inputs, each time from the same state.

A kernel may use a whole number as an address without checking it, as RoiAlign does with a batch
index. So whole numbers keep their sign, and stay within the range that the example has.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from gsrewrite.pytorch.context import (
    Axis,
    ExportContext,
    Inputs,
    Snapshot,
    brief,
    hidden,
    is_dense,
    is_tracing,
    tensors_in,
    to_numpy,
)
from gsrewrite.pytorch.hooks import Forward, FunctionCall, Hooks, identity, intercepted
from gsrewrite.pytorch.tracing import Trace, trace

_LARGEST_DOUBLED = 2**20  # input elements; above that, an axis is halved instead
_MOST_ALONE = 8  # inputs that are changed one at a time

Change = Callable[[Any, np.random.Generator], Any]  # of a NumPy array of float64


@dataclass(frozen=True, eq=False)
class Run:
    inputs: Inputs
    outputs: Sequence[Any]  # arrays
    trace: Trace  # empty if the module was not traced


@dataclass
class ModuleRunner:
    context: ExportContext
    hooks: Hooks
    start: Snapshot
    tracing: bool
    # A first call of each hooked Function, and of each that no trace could look into.
    hooked: dict[str, FunctionCall] = field(default_factory=dict)
    opaque: dict[str, FunctionCall] = field(default_factory=dict)
    symbolic: set[str] = field(default_factory=set)  # the Functions that write their own node
    error: str = ""  # the module's latest

    def __post_init__(self) -> None:
        self.start.restore()  # the module may have changed its example in place
        self.example = copied(self.context.example)
        self.tensors = tensors_in(self.example)
        numbers = {i: t for i, t in enumerate(self.tensors) if is_dense(t) and not t.is_complex()}
        self.floats = [index for index in numbers if numbers[index].is_floating_point()]
        self.integers = [index for index in numbers if index not in self.floats]

    def run(self, inputs: Inputs, start: Snapshot | None = None, mode: Any = None) -> Run | None:
        """Return None if the module raises an error on these inputs."""
        (start or self.start).restore()
        context, gradients = self.context, torch.is_grad_enabled()
        try:
            # In inference mode, operators would reach the dispatch mode before they are decomposed.
            with (
                context.exporting(),
                torch.inference_mode(False),
                torch.set_grad_enabled(gradients),
                mode or nullcontext(),
            ):
                if self.tracing:
                    outputs, traced = trace(context, copied(inputs), self.hooks, self._record)
                else:
                    outputs, traced = self._call(copied(inputs)), Trace()
            return Run(inputs, list(map(to_numpy, context.results(outputs))), traced)
        except Exception as error:  # the module's own
            self.error = brief(error)
            return None

    @cached_property
    def repeated(self) -> Run | None:
        """A second run of the example."""
        return self.run(self.example)

    def with_nearby_values(self) -> list[Run]:
        """Other floating-point values, which the file has to get right."""
        # Zeros or ones alone may be dummies, or all that the module is made for. Try both.
        x = self.tensors
        uneven = [i for i in self.floats if x[i].numel() and x[i].min() != x[i].max()]
        runs = self._changed(_nearby, uneven or self.floats, seed=1)
        if len(runs) <= 1:
            runs += self._changed(_nearby, self.floats, seed=2)
        return runs or self._changed(_rolled, self.floats)

    def with_far_values(self) -> list[Run]:
        """Values that may lie outside the module's domain."""
        return self._changed(_far, self.floats)

    def with_other_integers(self) -> list[Run]:
        """These may be sizes, which then no longer fit the other inputs."""
        if self.hooked or self.symbolic or not all(each.is_cpu for each in self.tensors):
            # Such kernels check no address, so nothing may grow.
            return self._changed(_smaller, [i for i in self.integers if self.tensors[i].any()])
        return self._changed(_smaller, self.integers) or self._changed(_rolled, self.integers)

    def with_other_sizes(self) -> list[Run]:
        """One run for each dynamic axis. Kernels take sizes on trust, so they get no others."""
        if self.hooked or self.symbolic:
            return []
        runs: dict[frozenset[Axis], Run | None] = {}
        for axis in self.context.dynamic_axes:
            for group in self._groups(axis):
                if group not in runs:
                    runs[group] = self._resized(group)
                if runs[group]:
                    break
        return list(filter(None, runs.values()))

    def _groups(self, axis: Axis) -> Iterator[frozenset[Axis]]:
        """The axes to resize with this one: as few as the module may accept, and then more."""
        names = self.context.dynamic_axes

        def size(each: Axis) -> int:
            return self.tensors[each[0]].shape[each[1]]

        def role(each: Axis) -> tuple[int, int]:
            """In square inputs, this tells the heights from the widths."""
            return size(each), sum(
                a[0] == each[0] and a < each and size(a) == size(each) for a in names
            )

        for key in (names.get, role, size, lambda _: None):
            alike = {names[each] for each in names if key(each) == key(axis)}
            yield frozenset(each for each in names if names[each] in alike)

    def _resized(self, axes: Collection[Axis]) -> Run | None:
        """Twice the size keeps every divisor, and every index in range."""
        growth = [2 ** sum(i == index for i, _ in axes) for index in range(len(self.tensors))]
        cheap = sum(t.numel() * n for t, n in zip(self.tensors, growth)) <= _LARGEST_DOUBLED
        # On a GPU, an index out of range would end the process's CUDA context.
        may_shrink = all(self.tensors[i].is_cpu and self.tensors[i].shape[a] >= 4 for i, a in axes)

        def resize(index: int, tensor: torch.Tensor) -> torch.Tensor:
            for axis in (a for i, a in axes if i == index and tensor.shape[a]):
                size = tensor.shape[axis]
                if cheap or not may_shrink:  # uneven repeats, so that a mean changes too
                    slices = np.r_[:size, np.random.default_rng(0).integers(size, size=size)]
                else:  # about half, and still divisible by the strides of a network
                    stride = math.gcd(size, 64)
                    slices = np.arange(size // 2 // stride * stride or size // 2)
                tensor = tensor.index_select(axis, torch.as_tensor(slices, device=tensor.device))
            return tensor

        return self.run(copied(self.example, resize))

    def _changed(self, change: Change, which: list[int], seed: int = 0) -> list[Run]:
        """Change all these inputs or, if the module refuses that, each alone."""
        if which and (run := self.run(changed(self.example, change, which, seed))):
            return [run]
        alone = which[:_MOST_ALONE] if len(which) > 1 else []
        return [run for i in alone if (run := self.run(changed(self.example, change, [i], seed)))]

    def _call(self, inputs: Inputs) -> Any:
        def handle(call: FunctionCall, forward: Forward) -> Any:
            self._record(call)
            return forward()

        with intercepted(handle):
            return self.context.module(*inputs.args, **inputs.kwargs)

    def _record(self, call: FunctionCall) -> None:
        def keep_first(calls: dict[str, FunctionCall], key: str) -> None:
            if key not in calls:
                calls[key] = replace(call, inputs=copied(call.inputs))

        key, traced = identity(call.function), is_tracing()
        with hidden():
            if node := self.hooks.node_for(call):
                keep_first(self.hooked, f"{key} {len(node.inputs)} {node.attributes}")
            elif self.context.has_own_node(call.function):
                self.symbolic.add(call.name)
            elif not traced:
                keep_first(self.opaque, key)


def _nearby(x: Any, rng: np.random.Generator) -> Any:
    """Values within the example's range, or for one repeated number, near it."""
    low, high = x.min(), x.max()
    if low == high:
        return x * rng.uniform(0.5, 1, x.shape) if low else rng.uniform(0, 0.5, x.shape)
    anchor = np.clip(0, low, high)
    negated = (low < 0 < high) & (x % 1 != 0) & (rng.random(x.shape) < 0.5)
    moved = (x - anchor) * rng.uniform(0.1, 1, x.shape) * np.where(negated, -1, 1)
    return np.clip(anchor + moved, low, high)


def _rolled(x: Any, _rng: np.random.Generator) -> Any:
    """The same rows in another order, for a module that wants them normalised, say."""
    rows = tuple(axis for axis in range(x.ndim - 1) if x.shape[axis] > 1)
    return np.roll(x, 1, rows or None)


def _far(x: Any, rng: np.random.Generator) -> Any:
    """Values of any sign and size, for a kernel that leaves ordinary ones alone, as a clip does."""
    x = _nearby(x, rng) if x.min() == x.max() else x
    anything = rng.normal(size=x.shape) * 10 ** rng.uniform(-1, 3, x.shape)
    return np.where(x % 1 == 0, x, anything)


def _smaller(x: Any, rng: np.random.Generator) -> Any:
    """Other integers or masks. What may be a size stays above 0."""
    if x.min() >= 0 and x.max() <= 1:
        bits = rng.integers(0, 2, x.shape)
        return 1 - x if np.array_equal(bits, x) else bits
    return np.where(x > 1, np.floor(1 + (x - 1) * rng.random(x.shape)), x)


def jittered(x: Any, rng: np.random.Generator) -> Any:
    """Values that differ by a few roundings of float32. Dummy zeros and ones move too."""
    noise = 1e-6 * rng.normal(size=x.shape)
    return x + abs(noise) if x.min() == x.max() else np.where(x % 1 == 0, x, x * (1 + noise))


def changed(inputs: Inputs, change: Change, which: Collection[int], seed: int = 0) -> Inputs:
    """A copy, in which the tensors at these positions have other values, where those are finite."""
    rng = np.random.default_rng(seed)

    def edit(index: int, tensor: torch.Tensor) -> torch.Tensor:
        if index not in which or not tensor.numel():
            return tensor
        old = tensor.to("cpu", torch.float64, copy=True).numpy()
        new = change(np.nan_to_num(old, posinf=0, neginf=0), rng)
        return tensor.copy_(torch.from_numpy(np.where(np.isfinite(old), new, old)))

    return copied(inputs, edit)


def copied(inputs: Inputs, edit: Callable[[int, Any], Any] = lambda _, tensor: tensor) -> Inputs:
    leaves, structure = tree_flatten(inputs)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    for index, place in enumerate(places):
        new = edit(index, leaves[place].detach().clone())
        # A leaf that requires a gradient may not be changed in place, but its clone may.
        leaves[place] = new.requires_grad_().clone() if leaves[place].requires_grad else new
    return Inputs(*tree_unflatten(leaves, structure))
