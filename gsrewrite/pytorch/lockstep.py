"""The module's side of the near-tie test in verification/ties.py.

A discontinuous operator of the module is handed the file's input wherever the two differ by
rounding only. The module still computes every result itself, so a fault before or behind a tie
still shows.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from gsrewrite.pytorch.context import DispatchMode, hidden, is_dense, tensors_in, to_numpy
from gsrewrite.runtimes.runner import Values
from gsrewrite.verification.compare import Tolerance
from gsrewrite.verification.extract import Model
from gsrewrite.verification.ties import Discontinuity, is_rounding

# Discontinuous operators whose result is a float, by the start of their names. The second kind also
# rounds inside, in another order than the file does.
_STEPS = ("floor", "ceil", "round", "trunc", "sign", "threshold", "hardshrink", "quantize")
_ROUND_INSIDE = (
    "grid_sampler",
    "upsample_nearest",
    "fake_quantize",
    "floor_divide",
    "remainder",
    "fmod",
)


def tensors_at(steps: Sequence[Discontinuity], file: Model) -> list[str]:
    """The file's tensors around its discontinuities, up to the result of PyTorch's operator."""
    names = {name for step in steps for name in step.outputs}
    for op_types in (("DequantizeLinear", "Mul"), ("Sub",)):  # x % y is x - Floor(x / y) * y
        readers = [n for n in file.graph.node if n.op_type in op_types and names & {*n.input}]
        names |= {node.output[0] for node in readers}
    for node in file.graph.node:  # a nearest Resize can tie, whatever the inputs are
        if (
            node.op_type == "Resize"
            and file.main.node(node).attribute("mode", "nearest") == "nearest"
        ):
            names.add(node.output[0])
    return sorted(names | {name for step in steps for name in step.inputs})


class Lockstep(DispatchMode):
    def __init__(self, steps: Sequence[Discontinuity], values: Values, tolerance: Tolerance):
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps = steps
        self.values = values
        self.tolerance = tolerance

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.lstrip("_")
        if kwargs.get("rounding_mode"):
            name = "floor_divide"
        if func._schema.is_mutable:
            if name.startswith(_STEPS):
                with hidden():
                    args[0].copy_(self._input_of_file(args[0]))
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        discrete = any(not each.is_floating_point() for each in tensors_in(result))
        if func.is_view or not (discrete or name.startswith((*_STEPS, *_ROUND_INSIDE))):
            return result
        with hidden():
            handed = list(map(self._input_of_file, args))
            if any(new is not old for new, old in zip(handed, args)):
                result = func(*handed, **kwargs)
            if name in ("topk", "sort"):
                names = [each.name for each in func._schema.arguments]
                self._order_as_file(result[0], result[1], dict(zip(names, handed)) | kwargs)
            if name.startswith(_ROUND_INSIDE):
                variants = (func(*each, **kwargs) for each in _nudged(name, handed))
                self._round_as_file(tensors_in(result)[0], variants)
            if isinstance(result, torch.Tensor) and result.is_quantized:
                return self._quantized_as_file(result)
        return result

    def _input_of_file(self, x: Any) -> Any:
        """The file's nearest tensor that differs from x by rounding only, or else x."""
        if not (isinstance(x, torch.Tensor) and is_dense(x) and x.is_floating_point()):
            return x
        own = to_numpy(x)
        near = [
            torch.tensor(value).to(x)
            for step in self.steps
            for value in (self.values[name] for name in step.inputs)
            if np.size(value) == own.size
            and is_rounding(self.tolerance, step, np.reshape(value, own.shape), own)
        ]
        near = [each.reshape(x.shape) for each in near]
        return min(near, key=lambda each: (each - x).nan_to_num().abs().sum().item(), default=x)

    def _like(self, x: torch.Tensor) -> list[torch.Tensor]:
        """The file's tensors of this shape, the one with the fewest other values first."""
        alike = [torch.tensor(v).to(x) for v in self.values.values() if np.shape(v) == x.shape]
        return sorted(alike, key=lambda each: int((each != x).sum()))

    def _order_as_file(self, values: Any, indices: Any, call: dict[str, Any]) -> None:
        """PyTorch leaves the order of equal values open, so the file's may be as right."""
        x = call["self"]
        dim = call.get("dim", -1)
        for other in self._like(indices):
            in_range = x.ndim and ((other >= 0) & (other < x.shape[dim])).all()
            if in_range and other.sort(dim).values.diff(dim=dim).all():  # none is repeated
                picked = x.gather(dim, other)
                same_set = picked.sort(dim).values.equal(values.sort(dim).values)
                if picked.equal(values) or (same_set and not call.get("sorted", True)):
                    values.copy_(picked)
                    indices.copy_(other)
                    return

    def _round_as_file(self, result: torch.Tensor, variants: Iterator[Any]) -> None:
        """Of the values that a rounding error allows, keep the nearest to the file's."""
        for wanted in self._like(result)[:1]:
            for other in (tensors_in(each)[0] for each in variants):
                result.copy_(other.where((other - wanted).abs() < (result - wanted).abs(), result))

    def _quantized_as_file(self, x: torch.Tensor) -> torch.Tensor:
        """A quantized kernel hides its float result, but a rounding error is one step at most."""
        own = x.int_repr()
        for other in self._like(own.int())[:1]:
            if (other - own).abs().le(1).all():
                scale = x.q_scale(), x.q_zero_point()
                return torch._make_per_tensor_quantized_tensor(other.to(own), *scale)
        return x


def _nudged(name: str, args: Sequence[Any]) -> Iterator[list[Any]]:
    """The arguments, with what the operator rounds moved by a rounding error in each direction."""
    index = 1 if name.startswith("grid_sampler") else 0
    x = args[index]
    for signs in itertools.product((-1, 1), repeat=3):  # one for each coordinate
        if name.startswith("upsample"):
            axes = itertools.zip_longest(args[1], x.shape[2:], args[2:])
            scales = [(scale or new / old) for new, old, scale in axes]
            yield [*args[:2], *(each * (1 + 1e-6 * sign) for each, sign in zip(scales, signs))]
        elif isinstance(x, torch.Tensor) and x.is_floating_point() and x.ndim:
            error = max(1e-5, torch.finfo(x.dtype).eps) * (x.abs() + x.abs().nanmedian())
            moved = x + error * x.new_tensor(signs)[torch.arange(x.shape[-1]) % 3]
            yield [*args[:index], moved, *args[index + 1 :]]
