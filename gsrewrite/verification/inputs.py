"""The inputs that a model declares, and seeded random ones that fit them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, TypeProto, ValueInfoProto

from gsrewrite.errors import InputError
from gsrewrite.files.read import Source
from gsrewrite.model.tensors import ANONYMOUS, BYTES, FLOATS, NUMBERS, type_name
from gsrewrite.operators.probing import uniform
from gsrewrite.verification.request import Shapes, Values


def required(graph: GraphProto) -> dict[str, ValueInfoProto]:
    optional = {tensor.name for tensor in graph.initializer}
    return {info.name: info for info in graph.input if info.name not in optional}


def tensor_of(info: ValueInfoProto) -> TypeProto.Tensor:
    """The tensor's type, or that of the tensors in a sequence or an optional."""
    kind = info.type
    while (which := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        kind = getattr(kind, which).elem_type
    return kind.tensor_type


def is_sequence(info: ValueInfoProto) -> bool:
    return any(k.HasField("sequence_type") for k in (info.type, info.type.optional_type.elem_type))


def sizes(info: ValueInfoProto) -> list[int | str] | None:
    kind = tensor_of(info)
    if not kind.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in kind.shape.dim
    ]


def fits(info: ValueInfoProto, shape: Sequence[int | str]) -> bool:
    if (declared := sizes(info)) is None:
        return True
    same = (a == b or isinstance(a, str) for a, b in zip(declared, shape))
    return len(declared) == len(shape) and all(same)


def open_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """Those with a dynamic axis."""
    infos = required(graph).values()
    return [info for info in infos if any(isinstance(size, str) for size in sizes(info) or ())]


def kind_of(info: ValueInfoProto) -> str:
    dtype = type_name(tensor_of(info).elem_type)
    return "map" if info.type.HasField("map_type") else "sequence of " * is_sequence(info) + dtype


def describe(info: ValueInfoProto) -> str:
    declared = sizes(info)
    shape = "of any shape" if declared is None else f"[{', '.join(map(str, declared))}]"
    return f"'{info.name}' {kind_of(info)} {shape}"


def mismatch(fault: str, infos: Iterable[ValueInfoProto]) -> InputError:
    wanted = " and ".join(map(describe, infos)) or "no inputs"
    return InputError(f"{fault}, but the model expects {wanted}")


def usual_shapes(graph: GraphProto, given: Shapes, batch: int = 2) -> Shapes:
    """The shapes that were given, and the usual sizes for the open axes of the other inputs."""
    infos = required(graph)
    for name, shape in given.items():
        if name not in infos or not fits(infos[name], shape):
            raise mismatch(f"--shape gives '{name}' the shape {list(shape)}", infos.values())

    def usual(name: str, axis: int, rank: int) -> int:
        return batch if axis == 0 else 64 if rank < 5 else 16

    return _filled(graph, given, usual)


def other_shapes(graph: GraphProto, first: Shapes) -> list[Shapes]:
    """Second sizes for the open axes. A model may refuse those that change most, which lead."""

    def changed(batch: bool, others: Sequence[int]) -> Shapes:
        def size(name: str, axis: int, rank: int) -> int:
            old = first[name][axis]
            if axis == 0:
                return old if not batch else 3 if old == 2 else 2
            if not others:
                return old
            new = others[axis % len(others)] // (1 if rank < 5 else 4)
            return new * 2 if new == old else new

        return {**first, **_filled(graph, {}, size)}

    ways = (True, (32, 96)), (True, (96,)), (True, ()), (False, (96,))
    found = [{name: list(shape) for name, shape in first.items()}]
    for batch, others in ways:
        if (shapes := {n: list(s) for n, s in changed(batch, others).items()}) not in found:
            found.append(shapes)
    return list(found[1:])


def _filled(graph: GraphProto, given: Shapes, choose: Callable[[str, int, int], int]) -> Shapes:
    """Sizes of one name are equal. An input of unknown rank is left out, unless it is given."""
    infos, shapes, named = required(graph), dict(given), dict[int | str, int]()
    for name, shape in given.items():
        named.update(zip(sizes(infos[name]) or (), shape))

    def fill(name: str, declared: list[int | str], axis: int) -> int:
        if isinstance(size := declared[axis], int):
            return size
        chosen = choose(name, axis, len(declared))
        return chosen if size in ANONYMOUS else named.setdefault(size, chosen)

    for name, info in infos.items():
        if name not in given and (declared := sizes(info)) is not None:
            shapes[name] = [fill(name, declared, axis) for axis in range(len(declared))]
    return shapes


def fixed(source: Source) -> Source:
    """A copy whose inputs have static shapes."""
    copy = source.copy()
    infos = required(copy.model.graph)
    for name, shape in usual_shapes(copy.model.graph, {}, batch=1).items():
        for dim, size in zip(tensor_of(infos[name]).shape.dim, shape):
            dim.dim_value = size
    return copy


def random(graph: GraphProto, shapes: Shapes) -> Values:
    """Floats reach just past ±1, in case one is a grid. Wide integers, such as masks, are 1."""
    rng, feeds = np.random.default_rng(0), dict[str, Any]()
    # These pick an image, and there may be only one.
    picks = {name for node in graph.node if node.op_type == "RoiAlign" for name in node.input[2:]}
    for name, info in required(graph).items():
        dtype = tensor_of(info).elem_type
        if dtype not in NUMBERS or name not in shapes:
            raise InputError(f"cannot make up the input '{name}': pass --shape or --inputs")
        wide = (0, 0) if name in picks else (1, 1)
        low, high = (-1.1, 1.1) if dtype in FLOATS else (0, 128) if dtype in BYTES else wide
        shape = shapes[name]
        try:
            drawn = [uniform(rng, low, high, shape, dtype) for _ in range(1 + is_sequence(info))]
        except (ValueError, TypeError, MemoryError) as error:
            raise InputError(f"cannot make up '{name}' of shape {list(shape)}: {error}") from None
        feeds[name] = drawn if is_sequence(info) else drawn[0]
    return feeds
