"""The user's own inputs: read them, and hold them to what the model declares."""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, SequenceProto, TensorProto, ValueInfoProto, numpy_helper

from gsrewrite.errors import InputError
from gsrewrite.files.weights import is_external
from gsrewrite.model.tensors import BFLOAT16, NUMBERS, Array
from gsrewrite.operators.probing import stored
from gsrewrite.verification import inputs
from gsrewrite.verification.request import Request, Values

_SAVE = "save the inputs with numpy.savez(path, name=array)"


def read(graph: GraphProto, request: Request) -> list[Values]:
    """One set of inputs for each dict, file and test_data_set folder."""
    given = request.inputs
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if items and request.shapes:
        raise InputError("--shape is for random inputs: leave it out, or leave out --inputs")
    return [feeds for item in items for feeds in _sets(graph, item)]


def _sets(graph: GraphProto, item: object) -> list[Values]:
    if isinstance(item, Mapping):
        return [_checked(graph, "the dict", item)]
    if not isinstance(item, str | os.PathLike):
        fault = f"inputs are dicts of arrays or paths; here is a {type(item).__name__}"
        raise inputs.mismatch(fault, inputs.required(graph).values())
    if not os.path.isdir(item):
        return [_checked(graph, os.fspath(item), _from_file(graph, Path(item)))]
    folders = sorted(Path(item).glob("test_data_set_*")) or [Path(item)]
    return [_checked(graph, str(folder), _from_folder(graph, folder)) for folder in folders]


@contextmanager
def _reading(path: Path, way_out: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged file raises many kinds
        cause = getattr(error, "strerror", None) or str(error)
        if "allow_pickle" in cause:
            cause = "it holds Python objects, which are never unpickled"
        raise InputError(f"cannot read {path}: {cause}; {way_out}") from None


def _from_file(graph: GraphProto, path: Path) -> Values:
    with _reading(path, _SAVE), open(path, "rb") as stream:
        single = stream.read(6) == b"\x93NUMPY"
        if not single and not zipfile.is_zipfile(stream):
            raise ValueError("it is not an .npz file, nor an .npy file")
        stream.seek(0)
        loaded = np.load(stream, allow_pickle=False)
        if not single:
            return {name: np.asarray(loaded[name]) for name in loaded.files}
        if len(names := list(inputs.required(graph))) != 1:
            raise ValueError(f"it holds one array, but the model has the inputs {names}")
        return {names[0]: loaded}


def _from_folder(graph: GraphProto, folder: Path) -> Values:
    """As in ONNX's test data: input_N.pb goes to the input that it names, or else to the Nth."""
    declared, in_order = {i.name: i for i in graph.input}, list(inputs.required(graph).values())
    names = [path.name for path in folder.glob("input_*.pb")]
    numbered = {int(m[1]): m[0] for name in names if (m := re.fullmatch(r"input_(\d+).pb", name))}
    if not numbered:
        raise InputError(f"cannot read {folder}: it is a folder with no input_0.pb; {_SAVE}")
    feeds = {}
    for number, name in sorted(numbered.items()):
        info = in_order[number] if number < len(in_order) else ValueInfoProto(name=name)
        with _reading(folder / name, "write it with onnx.save_tensor"):
            kind: Any = SequenceProto if inputs.is_sequence(info) else TensorProto
            proto = kind.FromString((folder / name).read_bytes())
            tensors = proto.tensor_values if kind is SequenceProto else [proto]
            if any(map(is_external, tensors)):
                raise ValueError("its data lies in another file")
            arrays = list(map(numpy_helper.to_array, tensors))
        key = proto.name if proto.name in declared else info.name
        feeds[key] = arrays if kind is SequenceProto else arrays[0]
    return feeds


def _checked(graph: GraphProto, title: str, feeds: Values) -> Values:
    declared, required = {info.name: info for info in graph.input}, inputs.required(graph)
    if not required.keys() <= feeds.keys() <= declared.keys():
        raise inputs.mismatch(f"{title} has the names {list(feeds)}", required.values())

    def checked(info: ValueInfoProto, value: Any) -> Any:
        if info.type.HasField("map_type") or (
            value is None and info.type.HasField("optional_type")
        ):
            return value
        if inputs.is_sequence(info):
            return [_tensor(title, info, x) for x in (value if np.iterable(value) else [value])]
        return _tensor(title, info, value)

    return {name: checked(declared[name], value) for name, value in feeds.items()}


def _tensor(title: str, info: ValueInfoProto, value: Any) -> Array:
    array, dtype = np.asarray(value), inputs.tensor_of(info).elem_type
    if dtype == BFLOAT16 and array.dtype.name in ("bfloat16", "float32"):
        array = stored(array, dtype)
    other_type = dtype in NUMBERS and array.dtype != stored(0, dtype).dtype
    if other_type or not inputs.fits(info, array.shape):
        found = f"{title} has '{info.name}' {array.dtype} {list(array.shape)}"
        raise inputs.mismatch(found, [info])
    return array
