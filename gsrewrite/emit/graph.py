"""A graphsurgeon graph of new nodes, with Python operators so that code reads like its formula.

A size is an int or, when only the runtime knows it, an int64 Value of shape (1,). Both take the
same operators, so one formula serves static and dynamic shapes, and static ones leave no nodes.
Nothing here knows a target.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.emit.semantics import Shape, is_static, shapes_of
from gsrewrite.emit.simplify import folded, simplified
from gsrewrite.model.tensors import BOOL, FLOAT32, INT64, NUMPY_TYPES, Array, Tensor, static_size

LARGEST_INLINED = 2**23  # entries of a constant of the model that is folded into the new nodes
FOLD_LIMIT = 2**16  # entries of a constant that is larger than those that it is made from
_RESULT_TYPES = {"Greater": BOOL, "Less": BOOL, "Shape": INT64, "Size": INT64}


@dataclass(frozen=True, eq=False)
class Value:
    builder: Builder
    tensor: gs.Tensor
    dtype: int
    shape: Shape
    holds_pixels: bool = False  # it derives from image data, and not only from coordinates

    __array_ufunc__ = None  # an array times a Value is a Value

    def __add__(self, other: Operand) -> Value:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("Div", other)

    def __rsub__(self, other: Operand) -> Value:
        return self.builder.op("Sub", other, self)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.builder.op("Div", other, self)

    def __neg__(self) -> Value:
        return self * -1

    def __matmul__(self, other: Operand) -> Value:
        return self.apply("MatMul", other)

    def __abs__(self) -> Value:
        return self.apply("Abs")

    def __gt__(self, other: float | Value) -> Value:
        return self.apply("Greater", other)

    def __lt__(self, other: float | Value) -> Value:
        return self.builder.op("Greater", other, self)

    __radd__, __rmul__, __floordiv__ = __add__, __mul__, __truediv__

    @property
    def array(self) -> Array | None:
        """Its numbers, if it is a constant."""
        return self.tensor.values if isinstance(self.tensor, gs.Constant) else None

    @property
    def producer(self) -> gs.Node | None:
        return next(iter(self.tensor.inputs), None)

    def operands(self, op_type: str) -> list[Value]:
        """The inputs of the node that gives this Value, if that node is of this type."""
        node = self.producer
        return self.builder.inputs_of(node) if node is not None and node.op == op_type else []

    @property
    def entries(self) -> Shape:
        """Those of a vector of sizes."""
        if self.array is not None:
            return tuple(self.array.tolist())
        return tuple(x for part in self.operands("Concat") for x in part.entries) or (self,)

    @property
    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(len(self.shape))]

    def size(self, axis: int) -> Size:
        size: Size | None = self.shape[axis]
        return self.apply("Shape").gather(self.builder.vector([axis])) if size is None else size

    def apply(self, op_type: str, *others: Operand, **attributes: Any) -> Value:
        return self.builder.op(op_type, self, *others, **attributes)

    def floor(self) -> Value:
        return self.apply("Floor")

    def ceil(self) -> Value:
        return self.apply("Ceil")

    def round(self) -> Value:
        """Round half to even."""
        return self.apply("Round")

    def relu(self) -> Value:
        return self.apply("Relu")

    def at_least(self, low: Operand) -> Value:
        return self.apply("Max", low)

    def at_most(self, high: Operand) -> Value:
        return self.apply("Min", high)

    def clip(self, low: Operand, high: Operand) -> Value:
        if isinstance(low, int | float) and isinstance(high, int | float):
            return self.apply("Clip", low, high)
        return self.at_least(low).at_most(high)

    def clamp(self, low: Operand, high: Operand) -> Value:
        """Clip, and bring NaN into the range too."""
        return self.apply("Clamp", low, high)

    def where(self, condition: Value) -> Value:
        """Itself where the condition is above 0. Elsewhere 0, even in place of NaN."""
        return self.apply("Select", condition)

    def above(self, bound: float) -> Value:
        """1 where it is greater, and otherwise 0."""
        return (self - bound).clip(0, 1).ceil()

    def cast(self, dtype: int) -> Value:
        return self.apply("Cast", to=dtype)

    def reshape(self, *shape: Size) -> Value:
        """Spell every size out, so that a tensor of another size fails to fit."""
        options = {} if is_static(shape) else {"allowzero": 1}
        return self.apply("Reshape", self.builder.vector(shape), **options)

    def expand(self, *shape: Size) -> Value:
        return self.apply("Expand", self.builder.vector(shape))

    def transpose(self, *order: int) -> Value:
        return self.apply("Transpose", perm=order)

    def gather(self, index: Value, axis: int = 0) -> Value:
        return self.apply("Gather", index, axis=axis)

    def slice(self, axis: int, start: Size, stop: Size) -> Value:
        return self.apply("Slice", *(self.builder.vector([each]) for each in (start, stop, axis)))

    def split(self, axis: int, sizes: Sequence[Size]) -> list[Value]:
        if len(sizes) == 1:
            return [self]
        return self.builder.node("Split", [self, self.builder.vector(sizes)], axis=axis)

    def pad(self, widths: Sequence[int]) -> Value:
        """Add so many zeros to both ends of each axis."""
        return self.apply("Pad", self.builder.vector([*widths, *widths]))

    def sum(self, axis: int) -> Value:
        """The axis stays, with size 1."""
        return self.apply("ReduceSum", self.builder.vector([axis]), keepdims=1)

    def max(self, axis: int) -> Value:
        return self.apply("ReduceMax", self.builder.vector([axis]), keepdims=1)


Size = int | Value
Operand = float | Array | Value


class Builder:
    """Makes the nodes of one graph. It folds constants, drops idle nodes and shares equal ones."""

    def __init__(self, widest: int = FLOAT32, fold_limit: int = FOLD_LIMIT) -> None:
        self.graph = gs.Graph()
        self.widest = widest  # the widest float type to compute in
        self.fold_limit = fold_limit
        self.decides_ties = False  # in nearest mode, no rule may round a position otherwise
        self.max_rank: int | None = None  # no simplification goes beyond it
        self._values: dict[str, Value] = {}  # all that a node reads or writes, by name
        self._made: dict[Hashable, list[Value]] = {}
        self._serial = itertools.count()

    def coordinates(self, tensor: Tensor) -> Value:
        """Take in a tensor of the model that says where to read."""
        return self.inlined(tensor, LARGEST_INLINED) or self._input(tensor, holds_pixels=False)

    def pixels(self, tensor: Tensor) -> Value:
        """Take in a tensor of the model that is read or weighed."""
        return self._input(tensor, holds_pixels=True)

    def _input(self, tensor: Tensor, holds_pixels: bool) -> Value:
        return self.node("Input", [], tensor=tensor, holds_pixels=holds_pixels)[0]

    def inlined(self, tensor: Tensor, largest: int) -> Value | None:
        """A copy of a constant of the model, so that the arithmetic on it can be folded."""
        small = tensor.shape is not None and 0 < static_product(*tensor.shape) <= largest
        if not small or tensor.dtype not in NUMPY_TYPES or (array := tensor.stored()) is None:
            return None
        return self.constant(array, tensor.dtype)

    def size(self, *places: tuple[Tensor, int]) -> Size:
        """The size that all (tensor, axis) places share: an int if any of them fixes it."""
        if size := static_size(*places):
            return size
        first, *others = (
            self.node("Input", [], tensor=tensor, holds_pixels=None)[0].size(axis)  # only sizes
            for tensor, axis in places
        )
        return self.op("SameSize", first, others[0]) if others else first

    def entry(self, vector: Tensor, index: int) -> Size:
        """One entry of a tensor of sizes, counted row by row."""
        known = None if vector.content is None else vector.content.reshape(-1).tolist()[index]
        if isinstance(known, int):
            return known
        return self.coordinates(vector).cast(INT64).reshape(-1).gather(self.vector([index]))

    def constant(self, content: Any, dtype: int, owner: str = "") -> Value:
        """Equal constants are one tensor, unless their owners differ."""
        array = np.array(content, tensor_dtype_to_np_dtype(dtype), order="C")
        name = f"{dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}{owner}"
        return self._values.get(name) or Value(self, gs.Constant(name, array), dtype, array.shape)

    def value(self, operand: Operand, dtype: int) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand, dtype)

    def vector(self, entries: Sequence[Operand], dtype: int = INT64) -> Value:
        if not any(isinstance(entry, Value) for entry in entries):
            return self.constant(entries, dtype)
        parts = [x if isinstance(x, Value) else self.constant([x], dtype) for x in entries]
        return self.concat(parts, 0)

    def table(self, entries: Sequence[Operand], shape: Sequence[int], dtype: int) -> Array | Value:
        """The entries in this shape: an array if all are static, to compute with in float64."""
        if any(isinstance(entry, Value) for entry in entries):
            return self.vector(entries, dtype).reshape(*shape)
        return np.reshape(np.array(entries), shape)

    def zeros(self, shape: Sequence[Size], dtype: int) -> Value:
        return self.constant(np.zeros([1] * len(shape)), dtype).expand(*shape)

    def arange(self, count: Size, dtype: int) -> Value:
        return self.vector([count]).apply("Arange", to=dtype)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        return self.op("Concat", *values, axis=axis)

    def loop(self, count: Size, body: Callable[[Value], Value]) -> Value:
        """Stack what the body gives for 0, 1, ... The body gets that number as a size."""
        rounds = self.vector([count]).gather(self.constant(0, INT64))
        index = rounds.apply("LoopIndex")
        return self.op("Loop", rounds, index, body(index.reshape(1)))

    def op(self, op_type: str, *operands: Operand, **attributes: Any) -> Value:
        """A node with one output. Numbers take the type of the first Value that is no boolean."""
        types = [each.dtype for each in operands if isinstance(each, Value)]
        dtype = next((each for each in types if each != BOOL), BOOL)
        return self.node(op_type, [self.value(x, dtype) for x in operands], **attributes)[0]

    def node(self, op_type: str, inputs: list[Value], **attributes: Any) -> list[Value]:
        if op_type == "Input":
            tensor = attributes["tensor"]
            # Reshape takes a 0 for "copy", so a size that is fixed at 0 is read at run time too.
            sizes = (None,) if tensor.shape is None else tensor.shape
            shape = tuple(size if isinstance(size, int) and size else None for size in sizes)
            return self.add(op_type, inputs, attributes, tensor.dtype, [shape])
        source = inputs[{"Loop": 2, "Where": 1}.get(op_type, 0)]
        dtype = attributes.get("to") or _RESULT_TYPES.get(op_type, source.dtype)
        shapes = shapes_of(op_type, inputs, attributes)
        if arrays := folded(op_type, inputs, attributes, dtype, shapes, self.fold_limit):
            return [self.constant(array, dtype) for array in arrays]
        if simpler := simplified(op_type, inputs, attributes, shapes[0]):
            return [simpler]
        return self.add(op_type, inputs, attributes, dtype, shapes)

    def add(
        self,
        op: str,
        inputs: list[Value],
        attributes: dict[str, Any],
        dtype: int,
        shapes: list[Shape],
    ) -> list[Value]:
        """Put the node into the graph, unless an equal one is there."""
        key = (op, *(x.tensor.name for x in inputs), *attributes.items())
        if key not in self._made:
            reads_pixels = op not in ("Shape", "Size") and any(x.holds_pixels for x in inputs)
            pixels = bool(attributes.get("holds_pixels", reads_pixels))
            variables = (gs.Variable(f"t{next(self._serial)}") for _ in shapes)
            outputs = [Value(self, v, dtype, shape, pixels) for v, shape in zip(variables, shapes)]
            sources, results = (
                [self._values.setdefault(x.tensor.name, x).tensor for x in side]
                for side in (inputs, outputs)
            )
            self.graph.nodes.append(gs.Node(op, None, attributes, sources, results))
            self._made[key] = outputs
        return self._made[key]

    def inputs_of(self, node: gs.Node) -> list[Value]:
        return [self._values[tensor.name] for tensor in node.inputs]

    def outputs_of(self, node: gs.Node) -> list[Value]:
        return [self._values[tensor.name] for tensor in node.outputs]

    def finish(self, *results: Value) -> list[gs.Node]:
        """Remove the dead code, and give the nodes that the results need, in order."""
        self.graph.outputs = [result.tensor for result in results]
        return list(self.graph.cleanup().nodes)

    def copy(self, result: Value) -> Value:
        """Build here what another builder's graph computes."""
        source, copies = result.builder, dict[str, Value]()

        def copied(x: Value) -> Value:
            return copies[x.tensor.name] if x.array is None else self.constant(x.array, x.dtype)

        for node in source.finish(result):
            inputs = list(map(copied, source.inputs_of(node)))
            outputs = self.node(node.op, inputs, **node.attrs)
            copies.update(zip((tensor.name for tensor in node.outputs), outputs))
        return copied(result)


def number(size: Size, dtype: int) -> Size:
    """Prepare a size for arithmetic with tensors of this type."""
    return size.apply("SizeToNumber", to=dtype) if isinstance(size, Value) else size


def static_product(*sizes: object) -> int:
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
