"""Inputs for a whole model: the user's, checked against the model, or seeded random ones."""

import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.errors import InputError
from gsrewrite.files.read import PathLike
from gsrewrite.model.tensors import ANONYMOUS, BYTES, FLOATS, NUMBERS, Array, Feeds, type_name

Given = Mapping[str, Any] | PathLike
Shapes = Mapping[str, Sequence[int]]
Inputs = Mapping[str, ValueInfoProto]


def prepare(
    graph: GraphProto, given: Given | Sequence[Given] | None, shapes: Shapes
) -> list[Feeds]:
    """One set of inputs for each that is given, or else one random set."""
    optional = {tensor.name for tensor in graph.initializer}
    required = {info.name: info for info in graph.input if info.name not in optional}
    sets = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if sets and shapes:
        raise InputError("--shape is for random inputs: leave it out, or leave out --inputs")
    for name, shape in shapes.items():
        if name not in required or not _fits(required[name], shape):
            raise _mismatch(f"--shape gives '{name}' the shape {list(shape)}", required.values())
    declared = {info.name: info for info in graph.input}
    return [_checked(each, declared, required) for each in sets] or [_random(required, shapes)]


def _checked(given: object, declared: Inputs, required: Inputs) -> Feeds:
    if isinstance(given, Mapping):
        title, feeds = "the dict", {name: np.asarray(value) for name, value in given.items()}
    elif isinstance(given, str | os.PathLike):
        title, feeds = os.fspath(given), _load(given)
    else:
        raise _mismatch(
            f"inputs are dicts of arrays or .npz files; here is a {type(given).__name__}",
            required.values(),
        )
    if not required.keys() <= feeds.keys() <= declared.keys():
        raise _mismatch(f"{title} has the names {list(feeds)}", required.values())
    for name, array in feeds.items():
        dtype = declared[name].type.tensor_type.elem_type
        other_type = dtype in NUMBERS and array.dtype != tensor_dtype_to_np_dtype(dtype)
        if other_type or not _fits(declared[name], array.shape):
            found = f"{title} has '{name}' {array.dtype} {list(array.shape)}"
            raise _mismatch(found, [declared[name]])
    return feeds


def _load(path: PathLike) -> dict[str, Array]:
    try:
        with open(path, "rb") as stream:
            if not zipfile.is_zipfile(stream):
                raise ValueError("it is not an .npz file")
            stream.seek(0)
            with np.load(stream, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
    except Exception as error:  # a damaged archive raises many kinds
        cause = getattr(error, "strerror", None) or str(error)
        if "allow_pickle" in cause:
            cause = "it holds Python objects, which are never unpickled"
        raise InputError(
            f"cannot read {path}: {cause}; save the inputs with numpy.savez(path, name=array)"
        ) from None


def _sizes(info: ValueInfoProto) -> list[int | str] | None:
    kind = info.type.tensor_type
    if not kind.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in kind.shape.dim
    ]


def _fits(info: ValueInfoProto, shape: Sequence[int]) -> bool:
    if (sizes := _sizes(info)) is None:
        return True
    same = (a == b or isinstance(a, str) for a, b in zip(sizes, shape))
    return len(sizes) == len(shape) and all(same)


def _mismatch(fault: str, inputs: Iterable[ValueInfoProto]) -> InputError:
    def describe(info: ValueInfoProto) -> str:
        sizes = _sizes(info)
        shape = "of any shape" if sizes is None else f"[{', '.join(map(str, sizes))}]"
        return f"'{info.name}' {type_name(info.type.tensor_type.elem_type)} {shape}"

    wanted = " and ".join(map(describe, inputs)) or "no inputs"
    return InputError(f"{fault}, but the model expects {wanted}")


def _random(inputs: Inputs, shapes: Shapes) -> Feeds:
    """Floats reach just past ±1, in case one is a grid. Wide integers, such as masks, are 1."""
    named: dict[int | str, int] = {}
    for name, shape in shapes.items():
        named.update(zip(_sizes(inputs[name]) or (), shape))
    rng, feeds = np.random.default_rng(0), {}
    for name, info in inputs.items():
        dtype, sizes = info.type.tensor_type.elem_type, _sizes(info)
        if dtype not in NUMBERS or (name not in shapes and sizes is None):
            raise InputError(f"cannot make up the input '{name}': pass --shape or --inputs")
        shape = shapes[name] if name in shapes else _guess(sizes or [], named)
        low, high = (-1.1, 1.1) if dtype in FLOATS else (0, 128) if dtype in BYTES else (1, 1)
        try:
            feeds[name] = rng.uniform(low, high, shape).astype(tensor_dtype_to_np_dtype(dtype))
        except (ValueError, TypeError, MemoryError) as error:
            raise InputError(f"cannot make up '{name}' of shape {list(shape)}: {error}") from None
    return feeds


def _guess(sizes: list[int | str], named: dict[int | str, int]) -> list[int]:
    """Fill in the open sizes. Those of one name are equal, and `named` keeps them."""
    shape = []
    for axis, size in enumerate(sizes):
        usual = 2 if axis == 0 else 64 if len(sizes) < 5 else 16
        if isinstance(size, str):
            size = usual if size in ANONYMOUS else named.setdefault(size, usual)
        shape.append(size)
    return shape
