"""Choose numbers for the dynamic sizes of a scope."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.lifting.lazy import FAILURES, evaluator
from gsrewrite.lifting.structure import Flow
from gsrewrite.model.inference import infer_nodes
from gsrewrite.model.inference.folding import is_small
from gsrewrite.model.inference.symbolic import single_name
from gsrewrite.model.tensors import Dim, Symbolic, Tensor, nominal

_STRIDE = 32  # that most networks need their input to be a multiple of


class Sizes:
    """Gives a dynamic size the next prime when it is first asked for.

    If it `infers`, a size that a node computes, such as a Conv's, follows from that node's inputs.
    If it `trusts_names`, the model's input axes of one name are equal.
    """

    def __init__(self, flow: Flow, primes: Sequence[int], infers: bool, trusts_names: bool):
        self.flow, self.infers, self.trusts_names = flow, infers, trusts_names
        self.primes = itertools.cycle(primes)
        self.chosen: dict[str, int] = {}

    def size(self, dim: Dim, multiple: int = 1) -> int:
        dim = nominal(dim) if self.trusts_names else dim
        if not isinstance(dim, Symbolic):
            return int(dim)
        for name in dim.names:
            if name not in self.chosen:
                self.chosen[name] = self._inferred(name) or multiple * next(self.primes)
        return dim.factor * math.prod(self.chosen[name] for name in dim.names)

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(map(self.size, tensor.dims))

    def equate(self, a: Dim, b: Dim) -> None:
        """Make two sizes equal, if one of them is a single name that has no number yet.

        A size of 1 needs no equal, since it broadcasts.
        """
        for free, other in (b, a), (a, b):
            free = nominal(free) if self.trusts_names else free
            if other != 1 and (name := single_name(free)):
                self.chosen.setdefault(name, self.size(other))

    def _inferred(self, name: str) -> int | None:
        if not self.infers or name not in self.flow.origins:
            return None
        output, axis = self.flow.origins[name]
        node = self.flow.node(output)
        with suppress(*FAILURES, AssertionError):
            inputs = [self._static(self.flow.tensor(each)) for each in node.input if each]
            return infer_nodes([node], inputs, self.flow.scope.opset).tensors[output].static(axis)
        return None

    def _static(self, tensor: Tensor) -> Tensor:
        shape = [self.size(dim, _STRIDE if axis else 1) for axis, dim in enumerate(tensor.dims)]
        tensor = replace(tensor, shape=tuple(shape))
        if tensor.constant is None and tensor.name in self.flow.fixed and is_small(shape):
            lazy = evaluator(self.flow.scope, {}, lambda dim: self.size(dim, _STRIDE))(tensor.name)
            content = np.array(lazy.tolist(), tensor_dtype_to_np_dtype(tensor.dtype))
            return replace(tensor, content=content.reshape(shape))
        return tensor
