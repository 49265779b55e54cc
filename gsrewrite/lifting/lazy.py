"""Standard operators that compute chosen elements only, so that no cost grows with the image.

Each operator asks its inputs for just the elements that it needs, and its k-th element comes from
their k-th elements alone. So one request can hold many probes, each with inputs of its own.

Numbers are computed in float64 and int64. What a runtime would reject, and what is not implemented
here, raises one of FAILURES.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from onnx import NodeProto, numpy_helper
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite import limits
from gsrewrite.model.nodes import Node
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import FLOAT32, FLOAT64, FLOATS, INT32, INT64, Array, Dim

FAILURES = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_MOST_ELEMENTS = 2**22  # in an array of indices


@dataclass(frozen=True)
class Lazy:
    """A tensor, as a function from flat indices to its elements."""

    shape: tuple[int, ...]
    compute: Callable[[Array], Array]
    _cache: dict[int, Array] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def at(self, flat: Array) -> Array:
        if (key := hash(flat.tobytes())) not in self._cache:
            self._cache[key] = np.broadcast_to(self.compute(flat), flat.shape)
        return self._cache[key]

    def pick(self, index: Array) -> Array:
        """The elements at an index of shape (axes, count), with NumPy's broadcasting."""
        pairs = zip(self.shape, index[len(index) - len(self.shape) :], strict=True)
        flat = np.zeros(index.shape[1], np.int64)
        for size, place in pairs:
            if size != 1:
                flat = flat * size + place
        return self.at(flat)

    def tolist(self) -> list[Any]:
        return list(self.at(_count(self.size)).tolist())


def widened(array: Array) -> Array:
    """As bool, int64 or float64."""
    kind = array.dtype.kind
    return array if kind == "b" else array.astype(np.int64 if kind in "iu" else np.float64)


def from_array(array: Array) -> Lazy:
    return Lazy(array.shape, widened(array).reshape(-1).__getitem__)


def _count(size: int) -> Array:
    if size > _MOST_ELEMENTS:
        raise ValueError("they read too many elements at once")
    return np.arange(size)


def _indexed(shape: Sequence[int], compute: Callable[[Array], Array]) -> Lazy:
    """A tensor whose elements are computed from an index of shape (axes, count)."""
    return Lazy(tuple(shape), lambda flat: compute(np.array(np.unravel_index(flat, shape or 1))))


def _option(node: Node, name: str, tensor: Lazy | None) -> Any:
    """An attribute in old opsets, and an input in new ones."""
    return node.attribute(name) if tensor is None else tensor.tolist()


def _elementwise(function: Callable[..., Any], _: Node, *inputs: Lazy) -> Lazy:
    shape = np.broadcast_shapes(*(x.shape for x in inputs))

    def read(x: Lazy, flat: Array) -> Array:
        if x.size in (1, math.prod(shape)):
            return x.at(flat if x.size > 1 else np.zeros_like(flat))
        return _indexed(shape, x.pick).at(flat)

    return Lazy(shape, lambda flat: function(*(read(x, flat) for x in inputs)))


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _clip(node: Node, x: Lazy, low: Lazy | None = None, high: Lazy | None = None) -> Lazy:
    for function, name, tensor in (np.maximum, "min", low), (np.minimum, "max", high):
        if (bound := _option(node, name, tensor)) is not None:
            x = _elementwise(partial(function, bound), node, x)
    return x


def _cast(node: Node, x: Lazy, like: Lazy | None = None) -> Lazy:
    """An index that outgrows its float type is rounded as on a runtime, and so are narrow types."""
    source, *other = (tensor.dtype for tensor in node.inputs if tensor)
    target = node.attribute("to", *other)
    steps = [source, target] if source and target in (INT32, INT64) else [target]
    if target in (source, FLOAT32):
        steps = [FLOAT64] if target in FLOATS else []
    types = [tensor_dtype_to_np_dtype(step) for step in steps]
    return _elementwise(lambda a: widened(reduce(np.ndarray.astype, types, a)), node, x)


def _reshaped(x: Lazy, shape: Sequence[int]) -> Lazy:
    if math.prod(shape) != x.size or min(shape, default=1) < 0:
        raise ValueError("their sizes are not known to agree")
    return Lazy(tuple(shape), x.at)


def _reshape(node: Node, x: Lazy, shape: Lazy) -> Lazy:
    copies = not node.attribute("allowzero")
    sizes = [x.shape[a] if n == 0 and copies else n for a, n in enumerate(shape.tolist())]
    return _reshaped(x, [x.size // -math.prod(sizes) if n == -1 else n for n in sizes])


def _flatten(node: Node, x: Lazy) -> Lazy:
    outer = math.prod(x.shape[: node.attribute("axis", 1)])
    return _reshaped(x, [outer, x.size // outer])


def _squeeze(node: Node, x: Lazy, axes: Lazy | None = None) -> Lazy:
    chosen = _option(node, "axes", axes)
    return _reshaped(x, np.broadcast_to(0, x.shape).squeeze(chosen and tuple(chosen)).shape)


def _unsqueeze(node: Node, x: Lazy, axes: Lazy | None = None) -> Lazy:
    chosen = tuple(_option(node, "axes", axes))
    return _reshaped(x, np.expand_dims(np.broadcast_to(0, x.shape), chosen).shape)


def _transpose(node: Node, x: Lazy) -> Lazy:
    order = node.attribute("perm", range(len(x.shape))[::-1])
    return _indexed([x.shape[axis] for axis in order], lambda i: x.pick(i[np.argsort(order)]))


def _expand(_: Node, x: Lazy, shape: Lazy) -> Lazy:
    return _indexed(np.broadcast_shapes(x.shape, shape.tolist()), x.pick)


def _take(x: Lazy, axis: int, places: Lazy) -> Lazy:
    axis = range(len(x.shape))[axis]
    after = axis + len(places.shape)

    def compute(i: Array) -> Array:
        return _read(x, np.vstack([i[:axis], places.pick(i[axis:after]), i[after:]]))

    return _indexed((*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]), compute)


def _read(x: Lazy, index: Array) -> Array:
    """Negative places count from the end. Where a runtime would fail, the result is NaN."""
    sizes = np.array(x.shape)[:, None]
    index = index[: len(sizes)]
    inside, found = ((-sizes <= index) & (index < sizes)).all(0), x.pick(index % sizes)
    return found if inside.all() else np.where(inside, found, np.nan)


def _gather_elements(node: Node, x: Lazy, places: Lazy) -> Lazy:
    axis = range(len(x.shape))[node.attribute("axis", 0)]
    if np.delete(np.subtract(x.shape, places.shape), axis).any():
        raise ValueError("their sizes are not known to agree")

    def compute(i: Array) -> Array:
        return _read(x, np.vstack([i[:axis], places.pick(i), i[axis + 1 :]]))

    return _indexed(places.shape, compute)


def _gather_nd(node: Node, x: Lazy, places: Lazy) -> Lazy:
    batch, (*outer, depth) = node.attribute("batch_dims", 0), places.shape
    if x.shape[:batch] != places.shape[:batch]:
        raise ValueError("their sizes are not known to agree")

    def compute(i: Array) -> Array:
        point = i[: len(outer)]
        parts = [places.pick(np.vstack([point, np.full(i.shape[1], k)])) for k in range(depth)]
        return _read(x, np.vstack([i[:batch], *parts, i[len(outer) :]]))

    return _indexed((*outer, *x.shape[batch + depth :]), compute)


def _steps(start: Any, step: Any, count: int) -> Lazy:
    return Lazy((count,), lambda flat: start + step * flat)


def _slice(node: Node, x: Lazy, *inputs: Lazy | None) -> Lazy:
    names = "starts", "ends", "axes", "steps"
    starts, ends, axes, steps = map(partial(_option, node), names, (*inputs, *[None] * 4))
    for k, axis in enumerate(axes or range(len(starts))):
        kept = range(x.shape[axis])[starts[k] : ends[k] : steps[k] if steps else 1]
        x = _take(x, axis, _steps(kept.start, kept.step, len(kept)))
    return x


def _split(node: Node, x: Lazy, lengths: Lazy | None = None) -> list[Lazy]:
    axis, count = node.attribute("axis", 0), len(node.outputs)
    sizes = _option(node, "split", lengths) or [x.shape[axis] // count] * count
    if sum(sizes) != x.shape[axis]:
        raise ValueError("they split an axis unevenly")
    return [_take(x, axis, _steps(sum(sizes[:k]), 1, size)) for k, size in enumerate(sizes)]


def _tile(_: Node, x: Lazy, repeats: Lazy) -> Lazy:
    sizes = np.array(x.shape)
    return _indexed((sizes * repeats.tolist()).tolist(), lambda i: x.pick(i % sizes[:, None]))


def _join(axis: int, *parts: Lazy) -> Lazy:
    parts = tuple(part for part in parts if part.size)
    (others,) = {tuple(np.delete(part.shape, axis).tolist()) for part in parts}
    bounds = np.cumsum([0, *(part.shape[axis] for part in parts)])
    shape = list(others)
    shape.insert(axis % (len(shape) + 1), int(bounds[-1]))

    def compute(i: Array) -> Array:
        which = np.searchsorted(bounds, i[axis], "right") - 1
        i[axis] -= bounds[which]
        found = np.stack([part.pick(i % np.array(part.shape)[:, None]) for part in parts])
        return np.take_along_axis(found, which[None], 0).reshape(-1)

    return _indexed(shape, compute)


def _pad(node: Node, x: Lazy, *inputs: Lazy | None) -> Lazy:
    names = "pads", "value", "axes"
    pads, fill, axes = map(partial(_option, node), names, (*inputs, *[None] * 3))
    mode = node.attribute("mode", "constant")
    for axis, widths in zip(axes or range(len(x.shape)), np.reshape(pads, (2, -1)).T, strict=True):
        if widths.min() >= 0 and widths.any() and mode == "constant":
            shapes = [(*x.shape[:axis], n, *x.shape[axis:][1:]) for n in widths.tolist()]
            before, after = (Lazy(shape, lambda _: np.array(fill or 0.0)) for shape in shapes)
            x = _join(axis, before, x, after)
        elif widths.any():
            x = _take(x, axis, from_array(np.pad(_count(x.shape[axis]), widths, mode)))
    return x


def _fold(function: Any, node: Node, x: Lazy, axis: int, keeps: bool) -> Lazy:
    if x.shape[axis] > 8:
        raise ValueError("they reduce a long axis")
    places = (np.array([k] if keeps else k) for k in range(x.shape[axis]))
    slices = [_take(x, axis, from_array(place)) for place in places]
    return _elementwise(lambda *terms: reduce(function, terms), node, *slices)


def _reduce(function: Any, node: Node, x: Lazy, axes: Lazy | None = None) -> Lazy:
    for axis in (chosen := _option(node, "axes", axes) or range(len(x.shape))):
        x = _fold(function, node, x, axis, keeps=True)
    if node.attribute("noop_with_empty_axes") and isinstance(chosen, range):
        raise ValueError("they reduce over no axis")
    return x if node.attribute("keepdims", 1) else _squeeze(node, x, from_array(np.array(chosen)))


def _matmul(node: Node, a: Lazy, b: Lazy) -> Lazy:
    """TensorFlow's spatial transformer repeats each image's offset by an outer product."""
    (*left, rows, inner), (*right, _, columns) = a.shape, b.shape
    a, b = _reshaped(a, [*left, rows, inner, 1]), _reshaped(b, [*right, 1, inner, columns])
    return _fold(np.add, node, _elementwise(np.multiply, node, a, b), -2, keeps=False)


def _range(_: Node, *bounds: Lazy) -> Lazy:
    start, limit, step = (bound.tolist()[0] for bound in bounds)
    return _steps(start, step, math.ceil((limit - start) / step))


def _constant(node: Node, shape: Lazy | None = None) -> Lazy:
    """Constant, inside a branch, and ConstantOfShape."""
    value = node.attribute("value")
    if shape is None:
        return from_array(numpy_helper.to_array(value))
    fill = np.zeros(1) if value is None else widened(numpy_helper.to_array(value)).reshape(1)
    return Lazy(tuple(shape.tolist()), lambda _: fill)


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Identity": np.asarray,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *terms: reduce(np.maximum, terms),
    "Min": lambda *terms: reduce(np.minimum, terms),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Relu": partial(np.maximum, 0),
    "Sign": np.sign,
    "Sub": np.subtract,
    "Sum": lambda *terms: sum(terms),
    "Where": np.where,
    "Xor": np.logical_xor,
}
RULES: dict[str, Callable[..., Lazy | list[Lazy]]] = {
    **{op: partial(_elementwise, function) for op, function in ELEMENTWISE.items()},
    **dict.fromkeys(["Cast", "CastLike"], _cast),
    **dict.fromkeys(["Constant", "ConstantOfShape"], _constant),
    "Clip": _clip,
    "Concat": lambda node, *parts: _join(node.attribute("axis"), *parts),
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": lambda node, x, places: _take(x, node.attribute("axis", 0), places),
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "MatMul": _matmul,
    "Mod": lambda node, *x: _elementwise(np.fmod if node.attribute("fmod") else np.mod, node, *x),
    "Pad": _pad,
    "Range": _range,
    "ReduceMax": partial(_reduce, np.maximum),
    "ReduceMin": partial(_reduce, np.minimum),
    "ReduceProd": partial(_reduce, np.multiply),
    "ReduceSum": partial(_reduce, np.add),
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}


def evaluator(
    scope: Scope, inputs: Mapping[str, Lazy], size_of: Callable[[Dim], int]
) -> Callable[[str], Lazy]:
    """Look up the tensors that follow from the inputs. Of others, only the shape can be read."""
    known, in_branches = dict(inputs), dict[str, NodeProto]()

    def tensor(name: str) -> Lazy:
        if name not in known:
            known[name] = compute(name)
        return known[name]

    def compute(name: str) -> Lazy:
        facts = scope.tensors.get(name)
        if facts and (facts.constant is not None or facts.load):
            entries = cache(lambda: _regular(facts.stored()).reshape(-1))
            return Lazy(tuple(map(size_of, facts.dims)), lambda flat: widened(entries()[flat]))
        if facts and facts.content is not None and name not in scope.producers:
            return from_array(np.vectorize(size_of)(facts.content))
        proto = in_branches.get(name) or scope.body.node[scope.producers[name]]
        node, position = scope.node(proto), list(proto.output).index(name)
        if node.op_type == "Shape":
            sizes = shape(proto.input[0])[node.attribute("start", 0) : node.attribute("end")]
            return from_array(np.array(sizes, np.int64))
        if node.op_type == "If":
            (condition,) = tensor(proto.input[0]).tolist()
            branch = node.attribute("then_branch" if condition else "else_branch")
            in_branches.update({output: inner for inner in branch.node for output in inner.output})
            return tensor(branch.output[position].name)
        rule = RULES[node.domain + node.op_type]
        result = rule(node, *(tensor(each) if each else None for each in proto.input))
        return result if isinstance(result, Lazy) else result[position]

    def shape(name: str) -> tuple[int, ...]:
        try:
            return tensor(name).shape
        except (KeyError, RecursionError):
            return tuple(map(size_of, scope.tensors[name].shape))  # type: ignore[arg-type]

    return tensor


def _regular(array: Any) -> Array:
    """Probes could miss one odd entry of a large constant, so those must be even ramps, or flat."""
    if array.size > limits.FOLDED_ENTRIES and array.min() != array.max():
        values, counts = np.unique(array, return_counts=True)
        if np.ptp(counts) or np.ptp(np.diff(values)):
            raise ValueError("they read a large constant")
    return np.asarray(array)
