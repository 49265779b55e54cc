"""Collects what a lowering asks for, and holds it to what the target allows."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.emit import quirks
from gsrewrite.emit.profile import NativeSamplers, Profile
from gsrewrite.emit.quirks import Quirk
from gsrewrite.emit.value import Operand, Size, Step, Value
from gsrewrite.errors import Refusal
from gsrewrite.model.tensors import (
    FLOATS,
    INT32,
    INT64,
    NUMPY_TYPES,
    Tensor,
    static_size,
    type_name,
)

LONGEST_STORED_RANGE = 2**16  # a longer one is a Range node, so that the file stays small

# What is worked out at once where all inputs are constants, unless the result would be larger.
_FOLDS: dict[str, Callable[..., Sequence[Any]]] = {
    "Add": lambda a, b: [a + b],
    "Cast": lambda x, to: [x],
    "Concat": lambda *parts, axis: [np.concatenate(parts, axis)],
    "Div": lambda a, b: [a / b] if a.dtype.kind == "f" and b.all() else [],
    "Expand": lambda x, shape: [x * np.ones(shape, x.dtype)] if shape.prod() <= 1024 else [],
    "Mul": lambda a, b: [a * b],
    "Reshape": lambda x, shape: [x.reshape(shape)],
    "Split": lambda x, split, axis: np.split(x, np.cumsum(split)[:-1], axis),
    "Sub": lambda a, b: [a - b],
    "Transpose": lambda x, perm: [x.transpose(perm)],
}


@dataclass(frozen=True)
class Body:
    """What a Loop computes in each round."""

    round: Value
    result: Value


class Builder:
    """Serves one graph. Equal steps are made once, so samplers share what they can."""

    def __init__(self, profile: Profile, opset: int) -> None:
        self.profile, self.opset = profile, opset
        self.share = 1.0  # of the model's budget for tiles, that the present sampler may spend
        self.native: NativeSamplers = {}  # that the present sampler may be built on
        self.gathers: Counter[Hashable] = Counter()  # by the shape of their table
        self._steps: dict[Hashable, list[Value]] = {}

    def coordinates(self, tensor: Tensor) -> Value:
        """Take in a tensor of the user's graph that says where to read."""
        return self._take_in(tensor, holds_pixels=False)

    def pixels(self, tensor: Tensor) -> Value:
        """Take in a tensor of the user's graph that is read or weighed."""
        return self._take_in(tensor, holds_pixels=True)

    def _take_in(self, tensor: Tensor, holds_pixels: bool) -> Value:
        value = self._existing(tensor, holds_pixels)
        dequantized = tensor.step is not None and tensor.dtype in FLOATS
        value = quirks.kept_in_float(value) if dequantized else value
        return quirks.restated(value, tensor.shape or ())

    def _existing(self, tensor: Tensor, holds_pixels: bool) -> Value:
        if tensor.misjudged:  # a -1 would carry onnx's wrong guess on
            self.profile = replace(self.profile, quirks=self.profile.quirks - {Quirk.DOUBTS_SHAPES})
        new = Value(self, Step("", (), {"tensor": tensor}, 1, holds_pixels), tensor.dtype)
        return self._steps.setdefault((tensor.name, holds_pixels), [new])[0]

    def size(self, *places: tuple[Tensor, int]) -> Size:
        """The size that all (tensor, axis) places share: an int if any of them fixes it."""
        if size := static_size(*places):  # a fixed 0 is read too: Reshape takes it for "copy"
            return size
        tensor, axis = places[0]
        return self.measure(self._existing(tensor, False), axis % (tensor.rank or 1))

    def measure(self, value: Value, axis: int) -> Value:
        return self.op("Shape", value, dtype=INT64).gather(self.vector([axis]))

    def entry(self, vector: Tensor, index: int) -> Size:
        """One entry of a tensor of sizes, counted row by row."""
        known = None if vector.content is None else vector.content.reshape(-1).tolist()[index]
        if isinstance(known, int):
            return known
        if self.suffers(Quirk.FIXES_SIZES):
            self._require("Shape", INT64)
        return self.coordinates(vector).cast(INT64).reshape(-1).gather(self.vector([index]))

    def constant(self, content: Any, dtype: int) -> Value:
        array = np.array(content, tensor_dtype_to_np_dtype(dtype), order="C")
        new = Value(self, Step("Constant", (), {"value": array}), dtype)
        return self._steps.setdefault(
            (dtype, array.shape, hashlib.sha256(array.tobytes()).digest()), [new]
        )[0]

    def values(self, operands: Sequence[Operand], dtype: int) -> list[Value]:
        return [x if isinstance(x, Value) else self.constant(x, dtype) for x in operands]

    def vector(self, entries: Sequence[Operand], dtype: int = INT64) -> Value:
        if not any(isinstance(entry, Value) for entry in entries):
            return self.constant(entries, dtype)
        parts = [x if isinstance(x, Value) else self.constant([x], dtype) for x in entries]
        return self.concat(parts, 0)

    def array(self, entries: Sequence[Operand], shape: Sequence[int], dtype: int) -> Operand:
        """The entries in this shape, or just one if all are the same."""
        if not any(isinstance(entry, Value) for entry in entries):
            array = np.array(entries, tensor_dtype_to_np_dtype(dtype)).reshape(shape)
            first: float = array.flat[0].item()
            return first if (array == first).all() else self.constant(array, dtype)
        return self.vector(entries, dtype).reshape(*shape)

    def arange(self, count: Size, dtype: int, step: Size = 1) -> Value:
        """0, step, 2·step, ..., `count` numbers in all. A dynamic step is of type `dtype`."""
        if isinstance(count, Value):
            stop = count.gather(self.constant(0, INT64))
        elif count > LONGEST_STORED_RANGE and self.has("Range", INT64):
            stop = self.constant(count, INT64)
        elif isinstance(step, int):
            return self.constant(np.arange(count) * step, dtype)
        else:
            return self.arange(count, dtype) * step
        if self.suffers(Quirk.OVERWRITES_UPLOADS):
            stop = stop.cast(INT32)
        return self.op("Range", 0, stop, 1).cast(dtype) * step

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def loop(self, count: Size, body: Callable[[Value], Value]) -> Value:
        """Stack what the body gives for 0, 1, ... The body gets its round as a size."""
        counter = Value(self, Step("", (), {}), INT64)
        result = body(counter.reshape(1))
        rounds = self.vector([count]).gather(self.constant(0, INT64))
        self._require("Loop", INT64)
        return Value(
            self, Step("Loop", (rounds,), {"body": Body(counter, result)}, 1, True), result.dtype
        )

    def suffers(self, quirk: Quirk) -> bool:
        return quirk in self.profile.quirks

    def has(self, op_type: str, dtype: int) -> bool:
        return self.profile.allows(op_type, dtype, self.opset)

    def op(
        self, op_type: str, *operands: Operand, dtype: int | None = None, **attributes: Any
    ) -> Value:
        """One node. Numbers, and by default the result, take the first Value's type."""
        like = next(operand.dtype for operand in operands if isinstance(operand, Value))
        return self.node(
            op_type, self.values(operands, like), like if dtype is None else dtype, **attributes
        )[0]

    def node(
        self, op_type: str, inputs: Sequence[Value], dtype: int, outputs: int = 1, **attributes: Any
    ) -> list[Value]:
        self._require(op_type, inputs[1 if op_type == "Where" else 0].dtype)
        return self.unchecked(op_type, inputs, dtype, outputs, **attributes)

    def unchecked(
        self, op_type: str, inputs: Sequence[Value], dtype: int, outputs: int = 1, **attributes: Any
    ) -> list[Value]:
        """A node that the target is known to run by other means than its list of operators."""
        arrays = [value.array for value in inputs if value.array is not None]
        if op_type in _FOLDS and len(arrays) == len(inputs) and dtype in NUMPY_TYPES:
            results = _FOLDS[op_type](*arrays, **attributes)
            if results and results[0].size <= max(sum(array.size for array in arrays), 1024):
                return [self.constant(array, dtype) for array in results]
        key = (op_type, *inputs, *attributes.items())
        if key not in self._steps:
            pixels = op_type != "Shape" and any(value.step.holds_pixels for value in inputs)
            step = Step(op_type, tuple(inputs), attributes, outputs, pixels)
            self._steps[key] = [Value(self, step, dtype, output) for output in range(outputs)]
        return self._steps[key]

    def _require(self, op_type: str, dtype: int) -> None:
        if self.has(op_type, dtype):
            return
        lack, choose = f"which target {self.profile.name} lacks", "or choose another --target"
        if op_type in ("Shape", "Range"):
            raise Refusal(
                f"it needs {op_type} for its dynamic sizes, {lack} at opset {self.opset}; "
                f"export with static shapes, {choose}"
            )
        raise Refusal(
            f"it needs {op_type} on {type_name(dtype)} at opset {self.opset}, {lack}; export with "
            f"other types or options, {choose}"
        )
