"""The shape that each operator gives, and its result where all inputs are constants.

Beside ONNX's operators, in their newest form, a lowering may use those in PSEUDO_OPS. No target
has them, so the legalizer writes them out.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gsrewrite.model.tensors import Array

Shape = tuple[Any, ...]  # each size is an int, a Value that holds it at run time, or None

PSEUDO_OPS = {
    "AlsoRead": "x; the second input, of the same size, is one that the original node read",
    "Arange": "0, 1, ..., as many as a size says",
    "Clamp": "x within [low, high], and `low` for NaN",
    "IndexToNumber": "an index below the given size, as a number for arithmetic",
    "Select": "x where the condition is above 0, and otherwise 0",
    "SameSize": "either of two sizes that are equal in a valid model",
    "ReplaceHuge": "x where |x| is below a limit, and another number for the rest, NaN included",
    "SizeToNumber": "a size, as a number for arithmetic with other tensors",
}

# Elementwise operators. Their operands broadcast.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "Cast": lambda x, to: x,
    "Ceil": np.ceil,
    "Clamp": lambda x, low, high: np.minimum(np.where(x > low, x, low), high),
    "Clip": np.clip,
    "Cos": np.cos,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else a // b,
    "Floor": np.floor,
    "Greater": np.greater,
    "Less": np.less,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Relu": lambda x: np.maximum(x, 0),
    "ReplaceHuge": lambda x, limit, instead: np.where(abs(x) < limit, x, instead),
    "Round": np.round,
    "SameSize": lambda size, other: size,
    "Select": lambda x, condition: np.where(condition > 0, x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "SizeToNumber": lambda x, to: x,
    "Sub": np.subtract,
    "ThresholdedRelu": lambda x, alpha: np.where(x > alpha, x, 0),
    "Where": np.where,
}

FOLDS: dict[str, Callable[..., Array | list[Array]]] = ELEMENTWISE | {
    "Arange": lambda count, to: np.arange(*count),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Gather": lambda x, index, axis: np.take(x, index, axis),
    "MatMul": np.matmul,
    "Pad": lambda x, pads: np.pad(x, pads.reshape(2, -1).T),
    "ReduceMax": lambda x, axes, keepdims: x.max(tuple(axes), keepdims=True),
    "ReduceSum": lambda x, axes, keepdims: x.sum(tuple(axes), keepdims=True),
    "Reshape": lambda x, shape: x.reshape([size or x.shape[n] for n, size in enumerate(shape)]),
    "Slice": lambda x, start, stop, axis: x[(slice(None),) * axis[0] + (slice(*start, *stop),)],
    "Split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "Transpose": lambda x, perm: x.transpose(perm),
}


def is_static(shape: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in shape)


def broadcast(*shapes: Shape) -> Shape:
    def common(*sizes: Any) -> Any:
        long = [size for size in sizes if size != 1] or [1]
        return min(long, key=lambda size: (not isinstance(size, int), size is None))

    rank = max(map(len, shapes))
    return tuple(map(common, *((1,) * (rank - len(shape)) + shape for shape in shapes)))


def shapes_of(op_type: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Shape]:
    """One shape for each output. The inputs are Values."""
    shapes = [each.shape for each in inputs]
    if op_type in ELEMENTWISE:
        return [broadcast(*shapes)]
    x, axis = shapes[0], attributes.get("axis", 0)

    def along(axis: int, *sizes: Any) -> Shape:
        return (*x[:axis], *sizes, *x[axis + 1 :])

    match op_type:
        case "Arange":
            return [inputs[0].entries]
        case "Concat":
            return [along(axis, _static(sum, [shape[axis] for shape in shapes]))]
        case "Conv":
            return [along(1, shapes[1][0])]
        case "Expand":
            return [broadcast(x, inputs[1].entries)]
        case "Gather":
            return [along(axis, *shapes[1])]
        case "GatherElements":
            return [shapes[1]]
        case "GatherND":
            return [(*shapes[1][:-1], *x[1:])]
        case "GridSample":
            return [(*x[:2], *shapes[1][1:-1])]
        case "Loop":
            return [(None, *shapes[2])]
        case "LoopIndex" | "Size":
            return [()]
        case "MatMul":
            return [(*broadcast(x[:-2], shapes[1][:-2]), x[-2], shapes[1][-1])]
        case "Pad":
            pads = inputs[1].entries
            grown = zip(x, pads, pads[len(x) :])
            return [tuple(_static(sum, each) if any(each[1:]) else each[0] for each in grown)]
        case "Range":
            return [(None,)]
        case "ReduceMax" | "ReduceSum":
            return [along(inputs[1].entries[0], 1)]
        case "Reshape":
            asked = inputs[1].entries
            return [asked if "allowzero" in attributes else _reshaped(x, asked)]
        case "Shape":
            return [(len(x),)]
        case "Slice":
            start, stop, axis = (each.entries[0] for each in inputs[1:])
            return [along(axis, stop - start if is_static((start, stop)) else None)]
        case "Split":
            return [along(axis, size) for size in inputs[1].entries]
        case "Transpose":
            return [tuple(x[each] for each in attributes["perm"])]
    assert op_type in ("AlsoRead", "IndexToNumber", "Softmax"), op_type
    return [x]


def _reshaped(x: Shape, asked: Shape) -> Shape:
    """A 0 copies the input's size, and a -1 stands for the rest. A dynamic entry may be either."""
    asked = tuple(size if isinstance(size, int) else None for size in asked)
    shape = [x[axis] if size == 0 else size for axis, size in enumerate(asked)]
    rest = math.prod(x) // -math.prod(shape) if is_static([*x, *shape]) and all(shape) else None
    return tuple(rest if size == -1 else size for size in shape)


def _static(combine: Callable[[Any], int], sizes: Sequence[Any]) -> int | None:
    return combine(sizes) if is_static(sizes) else None


elements = functools.partial(_static, math.prod)  # of a shape, or None if that is dynamic
