"""Run the module on its example and on other inputs, each time from the same state.

A kernel may use a whole number as an address without checking it, as RoiAlign does with a batch
index. So whole numbers keep their sign, and stay within the range that the example has.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from gsrewrite.errors import Refusal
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
        context = self.context
        gradients = torch.is_grad_enabled()
        resized = shapes_of(inputs) != shapes_of(self.example)
        wrap = self._guard if resized else self._record
        try:
            if resized:
                context.check_sizes(inputs)
            # In inference mode, operators would reach the dispatch mode before they are decomposed.
            with (
                context.exporting(),
                torch.inference_mode(False),
                torch.set_grad_enabled(gradients),
                mode or nullcontext(),
            ):
                fed = copied(inputs)
                traced = Trace()
                if self.tracing:
                    outputs, traced = trace(context, fed, self.hooks, wrap)
                else:
                    with intercepted(lambda call, forward: wrap(call, forward)()):
                        outputs = context.module(*fed.args, **fed.kwargs)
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
        if self.hooked or self.symbolic or not self._on_cpu:
            # Such kernels check no address, so nothing may grow.
            return self._changed(_smaller, [i for i in self.integers if self.tensors[i].any()])
        return self._changed(_smaller, self.integers) or self._changed(_rolled, self.integers)

    def with_other_sizes(self) -> list[Run]:
        """One run for each dynamic axis, at the first of twice and half its size that is taken."""
        resized = cache(self._resized)

        def attempts(axis: Axis) -> Iterator[Run | None]:
            for group in self._groups(axis):
                may_shrink = all(self._size(each) >= 4 for each in group) and self._on_cpu
                if self._is_small(group) or not may_shrink:
                    yield resized(group, _doubled)
                if may_shrink:
                    yield resized(group, _halved)

        runs = (next(filter(None, attempts(axis)), None) for axis in self.context.dynamic_axes)
        return list(dict.fromkeys(filter(None, runs)))

    def with_uneven_sizes(self) -> list[Run]:
        """Twice and half a size keep its divisors, and so would hide a frozen padding."""
        axes = frozenset(self.context.dynamic_axes)

        def uneven(size: int) -> int:
            if size == 1 or not self._on_cpu:
                return size + 1
            return (size if size < 8 or self._is_small(()) else _halved(size)) - 1

        run = self._resized(axes, uneven) if axes else None
        return [run] if run else []

    @property
    def _on_cpu(self) -> bool:
        """On a GPU, an index out of range would end the process's CUDA context."""
        return all(each.is_cpu for each in self.tensors)

    def _size(self, axis: Axis) -> int:
        return self.tensors[axis[0]].shape[axis[1]]

    def _is_small(self, doubled: Collection[Axis]) -> bool:
        growth = [2 ** sum(i == index for i, _ in doubled) for index in range(len(self.tensors))]
        return sum(x.numel() * n for x, n in zip(self.tensors, growth)) <= _LARGEST_DOUBLED

    def _groups(self, axis: Axis) -> Iterator[frozenset[Axis]]:
        """The axes to resize with this one: as few as the module may accept, and then more."""
        names = self.context.dynamic_axes
        size = self._size

        def role(each: Axis) -> tuple[int, int]:
            """In square inputs, this tells the heights from the widths."""
            earlier = [other for other in names if other[0] == each[0] and other < each]
            return size(each), list(map(size, earlier)).count(size(each))

        for key in (names.get, role, size, lambda _: None):
            alike = {names[each] for each in names if key(each) == key(axis)}
            yield frozenset(each for each in names if names[each] in alike)

    def _resized(self, axes: Collection[Axis], new_size: Callable[[int], int]) -> Run | None:
        def resize(index: int, tensor: torch.Tensor) -> torch.Tensor:
            for axis in (a for i, a in axes if i == index and tensor.shape[a]):
                size = tensor.shape[axis]
                # The repeats are random, so that a mean changes too.
                repeats = np.random.default_rng(0).integers(size, size=size)
                slices = np.r_[:size, repeats][: new_size(size)]
                tensor = tensor.index_select(axis, torch.as_tensor(slices, device=tensor.device))
            return tensor

        return self.run(copied(self.example, resize))

    def _changed(self, change: Change, which: list[int], seed: int = 0) -> list[Run]:
        """Change all these inputs or, if the module refuses that, each alone."""
        if which and (run := self.run(changed(self.example, change, which, seed))):
            return [run]
        alone = which[:_MOST_ALONE] if len(which) > 1 else []
        return [run for i in alone if (run := self.run(changed(self.example, change, [i], seed)))]

    def _record(self, call: FunctionCall, forward: Forward) -> Forward:
        def keep_first(calls: dict[str, FunctionCall], key: str) -> None:
            if key not in calls:
                calls[key] = replace(call, inputs=copied(call.inputs))

        key = identity(call.function)
        traced = is_tracing()
        with hidden():
            if node := self.hooks.node_for(call):
                keep_first(self.hooked, f"{key} {len(node.inputs)} {node.attributes}")
            elif self.context.has_own_node(call.function):
                self.symbolic.add(call.name)
            elif not traced:
                keep_first(self.opaque, key)
        return forward

    def _guard(self, call: FunctionCall, forward: Forward) -> Forward:
        """A compiled kernel trusts that its tensors fit each other. Other sizes might crash it."""
        with hidden():
            if node := self.hooks.node_for(call):
                return node.run
        if self.context.has_own_node(call.function) and len(tensors_in(call.inputs)) > 1:
            raise Refusal(f"{call.name} is run at the example's sizes only")
        return forward


def shapes_of(inputs: Inputs) -> list[list[int]]:
    return [list(each.shape) for each in tensors_in(inputs)]


def _doubled(size: int) -> int:
    """This keeps every divisor, and every index in range."""
    return 2 * size


def _halved(size: int) -> int:
    """About half, and still divisible by the strides of a network."""
    stride = math.gcd(size, 64)
    return size // 2 // stride * stride or size // 2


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
