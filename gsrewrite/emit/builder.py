"""Values with Python operators, over graphsurgeon nodes. The one place that knows opsets.

A size is an int or, when only the runtime knows it, an int64 Value of shape (1,). Both take the
same operators, so one formula serves static and dynamic shapes, and static ones leave no nodes.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx import NodeProto
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.emit import quirks
from gsrewrite.emit.profile import Profile
from gsrewrite.emit.quirks import Quirk
from gsrewrite.errors import Refusal
from gsrewrite.model.tensors import (
    BOOL,
    FLOATS,
    INT64,
    Tensor,
    static_size,
    type_name,
)

LONGEST_STORED_RANGE = 2**16  # a longer one is a Range node, so that the file stays small


@dataclass(frozen=True, eq=False)
class Value:
    builder: Builder
    variable: gs.Variable
    dtype: int
    holds_pixels: bool = False  # derives from image data, and not only from coordinates

    def __add__(self, other: Operand) -> Value:
        return self if other == 0 else self.builder.op("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self if other == 0 else self.builder.op("Sub", self, other)

    def __mul__(self, other: Operand) -> Value:
        return self if other == 1 else self.builder.op("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self if other == 1 else self.builder.op("Div", self, other)

    def __rsub__(self, other: float) -> Value:
        return self.builder.op("Sub", other, self)

    def __matmul__(self, other: Value) -> Value:
        return self.builder.op("MatMul", self, other)

    def __abs__(self) -> Value:
        return self.builder.op("Abs", self)

    def __gt__(self, other: Operand) -> Value:
        return self.builder.op("Greater", self, other, dtype=BOOL)

    def __lt__(self, other: Operand) -> Value:
        return self.builder.op("Greater", other, self, dtype=BOOL)  # MNN's Less fails below 0

    __radd__, __rmul__ = __add__, __mul__

    def floor(self) -> Value:
        return self.builder.op("Floor", self)

    def ceil(self) -> Value:
        return self.builder.op("Ceil", self)

    def round(self) -> Value:
        """Round half to even."""
        b = self.builder
        if b.has("Round", self.dtype):
            return b.op("Round", self)
        even = (self * 0.5 + 0.5).floor() * 2
        rest = self - even  # exact, and in [-1, 1]
        return even + (rest > 0.5).cast(self.dtype) - (rest < -0.5).cast(self.dtype)

    def only(self, condition: Value) -> Value:
        """self where the condition holds, else 0, even in place of NaN."""
        b = self.builder
        zero = (
            condition.cast(self.dtype)
            if b.suffers(Quirk.MULTIPLIES_WHERE)
            else b.constant(0, self.dtype)
        )
        return b.node("Where", [condition, self, zero], self.dtype)[0]

    def positive(self) -> Value:
        """max(self, 0), and 0 for NaN."""
        b = self.builder
        if b.has("ThresholdedRelu", self.dtype):
            return b.op("ThresholdedRelu", self, alpha=0.0)
        if b.has("Equal", self.dtype):
            return self.only(b.op("Equal", self, abs(self), dtype=BOOL))
        return self.only(self > 0)

    def at_least(self, low: Operand) -> Value:
        if self.builder.has("Max", self.dtype):
            return self.builder.op("Max", self, low)
        return self - (self - low) * (self < low).cast(self.dtype)

    def at_most(self, top: Operand) -> Value:
        if self.builder.has("Min", self.dtype):
            return self.builder.op("Min", self, top)
        return self - (self - top) * (self > top).cast(self.dtype)

    def cast(self, dtype: int) -> Value:
        return self if dtype == self.dtype else self.builder.op("Cast", self, dtype=dtype, to=dtype)

    def reshape(self, *shape: Size) -> Value:
        b, dynamic = self.builder, sum(isinstance(size, Value) for size in shape)
        if dynamic == 1:  # -1 needs no arithmetic, and may stand for 0 at any opset
            return self.reshape(*(-1 if isinstance(size, Value) else size for size in shape))
        options = {"allowzero": 1} if dynamic and b.opset >= 14 else {}
        return b.op("Reshape", self, b.vector(shape), **options)

    def expand(self, *shape: Size) -> Value:
        return self.builder.op("Expand", self, self.builder.vector(shape))

    def transpose(self, *order: int) -> Value:
        return self.builder.op("Transpose", self, perm=order)

    def gather(self, index: Value, axis: int = 0) -> Value:
        return self.builder.op("Gather", self, index, axis=axis)

    def slice(self, axis: int, start: Size, stop: Size) -> Value:
        b = self.builder
        return b.op("Slice", self, b.vector([start]), b.vector([stop]), b.vector([axis]))

    def split(self, axis: int, sizes: Sequence[Size]) -> list[Value]:
        b, count = self.builder, len(sizes)
        if count == 1:
            return [self]
        if b.opset >= 13:
            return b.node("Split", [self, b.vector(sizes)], self.dtype, count, axis=axis)
        if all(isinstance(size, int) for size in sizes):
            return b.node("Split", [self], self.dtype, count, axis=axis, split=tuple(sizes))
        bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
        return [self.slice(axis, start, stop) for start, stop in bounds]

    def pad(self, widths: Sequence[int]) -> Value:
        """Add zeros to both ends of each axis."""
        return self.builder.op("Pad", self, self.builder.vector([*widths, *widths]))


Size = int | Value
Operand = float | Value


def cast(number: Size, dtype: int) -> Size:
    """Prepare a size for arithmetic with Values of another type."""
    return quirks.as_number(number, dtype) if isinstance(number, Value) else number


def quotient(whole: Size, part: int) -> Size:
    """Divide a size by one of its factors."""
    return whole / part if isinstance(whole, Value) else whole // part


def multiply(factors: Iterable[Any]) -> Any:
    """Multiply numbers and Values, the numbers first so that they cost one node at most."""
    ordered = sorted(factors, key=lambda factor: isinstance(factor, Value))
    return functools.reduce(operator.mul, ordered, 1)


def stride(dtype: int, *sizes: Size) -> Size:
    """The product of some axes' sizes, to multiply indices of type `dtype` by."""
    product: Size = multiply(s if isinstance(s, int) else quirks.as_factor(s, dtype) for s in sizes)
    return product


def add(terms: Iterable[Operand]) -> Value:
    total = functools.reduce(operator.add, terms)
    assert isinstance(total, Value)
    return total


class Builder:
    """Collects the new nodes of one graph.

    Equal nodes are built once, so samplers that share a grid or an image share that work.
    """

    def __init__(self, profile: Profile, opset: int, unique_name: Callable[[str], str]) -> None:
        self.profile, self.opset = profile, opset
        self.nodes: list[gs.Node] = []
        self.inputs: list[Tensor] = []  # what the new nodes read from the user's graph
        self.prefix = ""
        self._unique_name = unique_name
        self._variables: dict[str, gs.Variable] = {}
        self._built: dict[Hashable, list[Value]] = {}

    def coordinates(self, tensor: Tensor) -> Value:
        """Take in a tensor of the user's graph that says where to read."""
        return self._take_in(tensor, holds_pixels=False)

    def pixels(self, tensor: Tensor) -> Value:
        """Take in a tensor of the user's graph that is read or weighed."""
        return self._take_in(tensor, holds_pixels=True)

    def _variable(self, tensor: Tensor) -> gs.Variable:
        if tensor.name not in self._variables:
            self._variables[tensor.name] = gs.Variable(tensor.name)
            self.inputs.append(tensor)
        return self._variables[tensor.name]

    def _take_in(self, tensor: Tensor, holds_pixels: bool) -> Value:
        value = Value(self, self._variable(tensor), tensor.dtype, holds_pixels)
        if tensor.step is None or tensor.dtype not in FLOATS:
            return value
        return quirks.kept_in_float(value)

    def output(self, value: Value, name: str) -> None:
        """Give a value the name that the user's graph knows it by."""
        if not self.nodes or self.nodes[-1].outputs[0] is not value.variable:
            (value,) = self.append("Identity", [value], value.dtype, 1, {})  # built before
        value.variable.name = name
        self._variables[name] = value.variable

    def take(self) -> list[NodeProto]:
        """Hand over the nodes built since the last call."""
        fragment, self.nodes = gs.Graph(self.nodes, opset=self.opset), []
        return list(gs.export_onnx(fragment, do_type_check=False).graph.node)

    def size(self, *places: tuple[Tensor, int]) -> Size:
        """The size that all (tensor, axis) places share: an int if any of them fixes it."""
        if size := static_size(*places):  # a fixed 0 is read too: Reshape takes it for "copy"
            return size
        tensor, axis = places[0]
        shape = self.op("Shape", Value(self, self._variable(tensor), tensor.dtype), dtype=INT64)
        return shape.gather(self.vector([axis % (tensor.rank or 1)]))

    def entry(self, vector: Tensor, index: int) -> Size:
        """One entry of a tensor of sizes, counted row by row."""
        known = None if vector.content is None else vector.content.reshape(-1).tolist()[index]
        if isinstance(known, int):
            return known
        return self.coordinates(vector).cast(INT64).reshape(-1).gather(self.vector([index]))

    def constant(self, content: Any, dtype: int) -> Value:
        array = np.array(content, tensor_dtype_to_np_dtype(dtype))
        key = (dtype, array.shape, array.tobytes())
        if key not in self._built:
            value = gs.Constant("", array)
            self._built[key] = self.append("Constant", [], dtype, 1, {"value": value})
        return self._built[key][0]

    def vector(self, sizes: Sequence[Size]) -> Value:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, INT64)
        return self.concat([self.vector([s]) if isinstance(s, int) else s for s in sizes], 0)

    def arange(self, count: Size, dtype: int, step: Size = 1) -> Value:
        """0, step, 2·step, ..., `count` numbers in all. A dynamic step is of type `dtype`."""
        if isinstance(count, Value):
            stop = count.gather(self.constant(0, INT64))
        elif count > LONGEST_STORED_RANGE:
            stop = self.constant(count, INT64)
        elif isinstance(step, int):
            return self.constant(np.arange(count) * step, dtype)
        else:
            return self.arange(count, dtype) * step
        return self.op("Range", 0, stop, 1).cast(dtype) * step

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def suffers(self, quirk: Quirk) -> bool:
        return quirk in self.profile.quirks

    def has(self, op_type: str, dtype: int) -> bool:
        return self.profile.allows(op_type, dtype, self.opset)

    def op(self, op_type: str, *operands: Operand, dtype: int | None = None, **attrs: Any) -> Value:
        """Build one node. Numbers, and by default the result, take the first Value's type."""
        like = next(operand.dtype for operand in operands if isinstance(operand, Value))
        inputs = [self._value(operand, like) for operand in operands]
        return self.node(op_type, inputs, like if dtype is None else dtype, **attrs)[0]

    def node(
        self, op_type: str, inputs: Sequence[Value], dtype: int, outputs: int = 1, **attrs: Any
    ) -> list[Value]:
        operand_type = inputs[1 if op_type == "Where" else 0].dtype
        if not self.has(op_type, operand_type):
            way_out = "static shapes" if op_type == "Shape" else "other types"
            raise Refusal(
                f"it needs {op_type} on {type_name(operand_type)} at opset {self.opset}, which "
                f"target {self.profile.name} lacks; export with {way_out}, or choose another "
                "--target"
            )
        key = (op_type, *(id(value.variable) for value in inputs), *attrs.items())
        if key not in self._built:
            self._built[key] = self.append(op_type, inputs, dtype, outputs, attrs)
        return self._built[key]

    def _value(self, operand: Operand, dtype: int) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand, dtype)

    def append(
        self, op_type: str, inputs: Sequence[Value], dtype: int, count: int, attrs: dict[str, Any]
    ) -> list[Value]:
        """Build a node without asking the target's profile, and without sharing it."""
        holds_pixels = any(value.holds_pixels for value in inputs)
        name = self._unique_name(
            f"{self.prefix}/gsrewrite/{'' if holds_pixels else 'coords/'}{op_type}"
        )
        outputs = [gs.Variable(self._unique_name(f"{name}_out")) for _ in range(count)]
        attrs = {key: list(v) if isinstance(v, tuple) else v for key, v in attrs.items()}
        self.nodes.append(
            gs.Node(op_type, name, attrs, [value.variable for value in inputs], outputs)
        )
        return [Value(self, variable, dtype, holds_pixels) for variable in outputs]
