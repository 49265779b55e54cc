"""Tensors with Python operators, so that a lowering reads like its formula.

A size is an int or, when only the runtime knows it, an int64 Value of shape (1,). Both take the
same operators, so one formula serves static and dynamic shapes, and static ones leave no nodes.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gsrewrite.emit import quirks
from gsrewrite.emit.shapes import shape_of
from gsrewrite.model.tensors import BOOL, FLOATS, INT32, INT64, Array

if TYPE_CHECKING:
    from gsrewrite.emit.builder import Builder


@dataclass(frozen=True, eq=False)
class Step:
    """A node to come. One without an operator is a tensor that exists already."""

    op_type: str
    inputs: tuple[Value, ...]
    attributes: Mapping[str, Any]
    outputs: int = 1
    holds_pixels: bool = False  # derives from image data, and not only from coordinates


@dataclass(frozen=True, eq=False)
class Value:
    builder: Builder
    step: Step
    dtype: int
    output: int = 0  # which of the step's

    def __add__(self, other: Operand) -> Value:
        return self if other == 0 else self.apply("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self if other == 0 else self.apply("Sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self if other == 1 else self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self if other == 1 else self.apply("Div", other)

    def __floordiv__(self, other: int) -> Value:
        return self / other

    def __rsub__(self, other: float) -> Value:
        return self.builder.op("Sub", other, self)

    def __rtruediv__(self, other: float) -> Value:
        return self.builder.op("Div", other, self)

    def __neg__(self) -> Value:
        return self * -1

    def __matmul__(self, other: Value) -> Value:
        return self.apply("MatMul", other)

    def __abs__(self) -> Value:
        return self.apply("Abs")

    def __gt__(self, other: Operand) -> Value:
        return self.builder.op("Greater", self, other, dtype=BOOL)

    def __lt__(self, other: Operand) -> Value:
        return self.builder.op("Greater", other, self, dtype=BOOL)

    __radd__, __rmul__ = __add__, __mul__

    @property
    def array(self) -> Array | None:
        """Its numbers, if it is a constant."""
        return self.step.attributes["value"] if self.step.op_type == "Constant" else None

    @functools.cached_property
    def shape(self) -> tuple[int, ...] | None:
        return shape_of(self)

    def apply(self, op_type: str, *others: Operand, **attributes: Any) -> Value:
        return self.builder.op(op_type, self, *others, **attributes)

    def has(self, op_type: str) -> bool:
        return self.builder.has(op_type, self.dtype)

    def floor(self) -> Value:
        return self.apply("Floor")

    def ceil(self) -> Value:
        return self.apply("Ceil") if self.has("Ceil") else 0 - (0 - self).floor()

    def round(self) -> Value:
        """Round half to even."""
        if self.has("Round"):
            return self.apply("Round")
        even = (self * 0.5 + 0.5).floor() * 2
        rest = self - even  # exact, and in [-1, 1]
        return even + (rest > 0.5).cast(self.dtype) - (rest < -0.5).cast(self.dtype)

    def where(self, condition: Value, otherwise: Operand = 0) -> Value:
        """self where the condition holds. The condition has the result's shape."""
        return quirks.select(condition, self, quirks.else_branch(condition, otherwise, self.dtype))

    def at_least(self, low: Operand) -> Value:
        if low == 0 and self.has("Relu"):
            return self.apply("Relu")
        return self.apply("Max", low) if self.has("Max") else self.where(self > low, low)

    def at_most(self, top: Operand) -> Value:
        if self.has("Clip") and not isinstance(top, Value):  # not every NPU has a Min
            return self.clip(float(np.finfo(np.float32).min), top)
        if self.has("Min"):
            return self.apply("Min", top)
        return quirks.select(self > top, *self.builder.values([top, self], self.dtype))

    def within(self, low: Operand, top: Operand) -> Value:
        """Clamp, and bring NaN to one of the two ends."""
        if low == 0 and self.has("ThresholdedRelu"):
            return self.apply("ThresholdedRelu", alpha=0.0).at_most(top)
        # A runtime whose Greater holds for NaN lets it pass here, and then gives `top` for it.
        return self.where(self > low, low).at_most(top)

    def clip(self, low: float, top: float) -> Value:
        if not self.has("Clip"):
            return self.at_least(low).at_most(top)
        if self.builder.opset < 11:
            return self.apply("Clip", min=float(low), max=float(top))
        return self.apply("Clip", low, top)

    def above(self, bound: float) -> Value:
        """1 where self is greater, and otherwise 0. Not every target has booleans."""
        return (self - bound).ceil().clip(0, 1)

    def cast(self, dtype: int) -> Value:
        return self if dtype == self.dtype else self.builder.op("Cast", self, dtype=dtype, to=dtype)

    def reshape(self, *shape: Size) -> Value:
        """Every size is spelled out, so that a tensor of another size fails to fit."""
        b, source = self.builder, self._before_reshapes()
        dynamic = sum(isinstance(size, Value) for size in shape)
        if dynamic == 1 and b.suffers(quirks.Quirk.DOUBTS_SHAPES):
            return source.reshape(*(-1 if isinstance(size, Value) else size for size in shape))
        if not dynamic:
            return source if source.shape == shape else source.apply("Reshape", b.vector(shape))
        if b.opset >= 14:
            return quirks.restated(source.apply("Reshape", b.vector(shape), allowzero=1), shape)
        result = source.apply("Reshape", b.vector(_without_zeros(shape)))
        return quirks.restated(result.expand(*shape) if dynamic > 1 else result, shape)

    def _before_reshapes(self) -> Value:
        """The same numbers. A Reshape that checks a tensor's sizes must stay."""
        if self.step.op_type != "Reshape":
            return self
        source, shape = self.step.inputs
        checks = shape.array is not None and 0 in shape.array and source.step.op_type != "Reshape"
        return self if checks else source._before_reshapes()

    def expand(self, *shape: Size) -> Value:
        if self.array is not None and not self.has("Expand"):
            spread = np.broadcast_to(self.array, tuple(map(known, shape)))
            return self.builder.constant(spread, self.dtype)
        return self.apply("Expand", self.builder.vector(shape))

    def transpose(self, *order: int) -> Value:
        return self if list(order) == sorted(order) else self.apply("Transpose", perm=order)

    def gather(self, index: Value, axis: int = 0) -> Value:
        return self.apply("Gather", index, axis=axis)

    def slice(self, axis: int, start: Size, stop: Size) -> Value:
        b = self.builder
        if not self.has("Slice"):
            return self.gather(b.arange(stop - start, INT32) + cast(start, INT32), axis)
        if b.opset < 10:
            return self.apply("Slice", starts=(start,), ends=(stop,), axes=(axis,))
        return self.apply("Slice", b.vector([start]), b.vector([stop]), b.vector([axis]))

    def split(self, axis: int, sizes: Sequence[Size]) -> list[Value]:
        b, count = self.builder, len(sizes)
        if count == 1:
            return [self]
        if self.has("Split") and b.opset >= 13:
            return b.node("Split", [self, b.vector(sizes)], self.dtype, count, axis=axis)
        if self.has("Split") and all(isinstance(size, int) for size in sizes):
            return b.node("Split", [self], self.dtype, count, axis=axis, split=tuple(sizes))
        bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
        return [self.slice(axis, start, stop) for start, stop in bounds]

    def pad(self, widths: Sequence[int]) -> Value:
        """Add zeros to both ends of each axis."""
        if self.builder.opset < 11:
            return self.apply("Pad", pads=(*widths, *widths))
        return self.apply("Pad", self.builder.vector([*widths, *widths]))

    def reduce(self, op_type: str, axis: int) -> Value:
        """ReduceSum or ReduceMax. The axis stays, with size 1."""
        if self.builder.opset < (13 if op_type == "ReduceSum" else 18):
            return self.apply(op_type, axes=(axis,))
        return self.apply(op_type, self.builder.vector([axis]))


Size = int | Value
Operand = float | Value


def _without_zeros(shape: Sequence[Size]) -> list[Size]:
    """Before opset 14, Reshape reads 0 as "copy". Write -1 for the first 0, and then 1."""
    entries: list[Size] = []
    first: Size = 1
    for size in shape:
        if isinstance(size, Value):
            empty = (size < 1).cast(INT64)
            size, first = size + empty * (1 - 2 * first), first * (1 - empty)
        entries.append(size)
    return entries


def cast(size: Size, dtype: int) -> Size:
    """Prepare a size for arithmetic with Values of another type."""
    if not isinstance(size, Value):
        return size
    return quirks.as_number(size, dtype) if dtype in FLOATS else quirks.as_factor(size, dtype)


def quotient(whole: Size, part: int) -> Size:
    """Divide a size by one of its factors."""
    return whole / part if isinstance(whole, Value) else whole // part


def known(*sizes: Size) -> int:
    """The product of the sizes, or 0 if any is dynamic."""
    return math.prod(size if isinstance(size, int) else 0 for size in sizes)


def multiply(factors: Iterable[Any]) -> Any:
    """Multiply numbers and Values, the numbers first so that they cost one node at most."""
    ordered = sorted(factors, key=lambda factor: isinstance(factor, Value))
    return functools.reduce(operator.mul, ordered, 1)


def add(terms: Iterable[Operand]) -> Value:
    total = functools.reduce(operator.add, terms)
    assert isinstance(total, Value)
    return total
