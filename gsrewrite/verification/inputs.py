"""Inputs for a whole model: the user's, checked against the model, or seeded random ones."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.errors import InputError, printable
from gsrewrite.files.read import PathLike
from gsrewrite.tensors import BOOL, BYTES, FLOATS, INTEGERS, Array, type_name
from gsrewrite.verification.runtimes import Feeds

Given = Mapping[str, Any] | PathLike
Shapes = Mapping[str, Sequence[int]]


def prepare(
    graph: GraphProto, given: Given | Sequence[Given] | None, shapes: Shapes
) -> list[Feeds]:
    declared = {info.name: info for info in graph.input}
    optional = {tensor.name for tensor in graph.initializer}
    if isinstance(given, Mapping | str | os.PathLike):
        given = [given]
    if given and shapes:
        raise InputError("--shape is for random inputs: leave it out, or leave out --inputs")
    if not given:
        required = [info for name, info in declared.items() if name not in optional]
        for name, shape in shapes.items():
            if name not in declared or not _fits(declared[name], shape):
                raise _mismatch(
                    f"--shape {name}={'x'.join(map(str, shape))} does not fit", required
                )
        return [_random(required, shapes)]
    return [_checked(each, declared, optional) for each in given]


def _checked(given: Given, declared: dict[str, ValueInfoProto], optional: set[str]) -> Feeds:
    title = "the inputs" if isinstance(given, Mapping) else os.fspath(given)
    feeds = (
        {k: np.asarray(v) for k, v in given.items()} if isinstance(given, Mapping) else _load(title)
    )
    required = [info for name, info in declared.items() if name not in optional]
    if feeds.keys() - declared.keys() or any(info.name not in feeds for info in required):
        raise _mismatch(f"{title}: found the names {', '.join(feeds) or '(none)'}", required)
    for name, array in feeds.items():
        dtype = declared[name].type.tensor_type.elem_type
        same_type = dtype not in FLOATS | INTEGERS | {
            BOOL
        } or array.dtype == tensor_dtype_to_np_dtype(dtype)
        if not same_type or not _fits(declared[name], array.shape):
            raise _mismatch(f"{title}: '{name}' is {array.dtype} {list(array.shape)}", required)
    return feeds


def _load(path: str) -> dict[str, Array]:
    try:
        with open(path, "rb") as stream:
            if not zipfile.is_zipfile(stream):
                raise ValueError("it is not an .npz file")
            stream.seek(0)
            with np.load(stream, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = (
            "it holds Python objects, which are never unpickled"
            if "pickle" in str(error)
            else error
        )
        raise InputError(
            printable(
                f"cannot read {path}: {cause}; save arrays with numpy.savez(path, name=array)"
            )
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
    return len(sizes) == len(shape) and all(
        a == b or not isinstance(a, int) for a, b in zip(sizes, shape)
    )


def _mismatch(fault: str, inputs: Sequence[ValueInfoProto]) -> InputError:
    wanted = (
        f"'{info.name}' {type_name(info.type.tensor_type.elem_type)} {_sizes(info) or ''}".strip()
        for info in inputs
    )
    return InputError(printable(f"{fault}, but the model expects {'; '.join(wanted)}"))


def _random(inputs: Sequence[ValueInfoProto], shapes: Shapes) -> Feeds:
    """Floats reach just past ±1, in case one is a grid. Wide integers, such as masks, are 1."""
    named: dict[int | str, int] = {}
    for info in inputs:
        named |= {a: b for a, b in zip(_sizes(info) or (), shapes.get(info.name, ())) if a != "?"}
    rng, feeds = np.random.default_rng(0), {}
    for info in inputs:
        dtype, sizes, shape = info.type.tensor_type.elem_type, _sizes(info), shapes.get(info.name)
        if dtype not in FLOATS | INTEGERS | {BOOL} or (shape is None and sizes is None):
            raise InputError(
                printable(f"cannot make up the input '{info.name}': pass --shape or --inputs")
            )
        if shape is None and sizes is not None:
            usual = [2] + [64 if len(sizes) < 5 else 16] * len(sizes)
            shape = [
                size
                if isinstance(size, int)
                else guess
                if size == "?"
                else named.setdefault(size, guess)
                for size, guess in zip(sizes, usual)
            ]
        low, high = (-1.1, 1.1) if dtype in FLOATS else (0, 128) if dtype in BYTES else (1, 1)
        feeds[info.name] = rng.uniform(low, high, shape).astype(tensor_dtype_to_np_dtype(dtype))
    return feeds
