"""The inputs that a model declares, seeded random ones that fit them, and the user's own."""

import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, SequenceProto, TensorProto, TypeProto, ValueInfoProto, numpy_helper

from gsrewrite.errors import InputError
from gsrewrite.files.read import Source
from gsrewrite.files.weights import is_external
from gsrewrite.model.tensors import ANONYMOUS, BFLOAT16, BYTES, FLOATS, NUMBERS, Array, type_name
from gsrewrite.operators.probing import stored, uniform
from gsrewrite.runtimes.runner import Values
from gsrewrite.verification.request import Request, Shapes

_SAVE = "save the inputs with numpy.savez(path, name=array)"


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
    """The inputs that have a dynamic axis."""
    infos = required(graph).values()
    return [info for info in infos if any(isinstance(size, str) for size in sizes(info) or ())]


def kind_of(info: ValueInfoProto) -> str:
    if info.type.HasField("map_type"):
        return "map"
    dtype = type_name(tensor_of(info).elem_type)
    return f"sequence of {dtype}" if is_sequence(info) else dtype


def describe(info: ValueInfoProto) -> str:
    declared = sizes(info)
    shape = "of any shape" if declared is None else f"[{', '.join(map(str, declared))}]"
    return f"'{info.name}' {kind_of(info)} {shape}"


def mismatch(fault: str, infos: Iterable[ValueInfoProto]) -> InputError:
    wanted = " and ".join(map(describe, infos)) or "no inputs"
    return InputError(f"{fault}, but the model expects {wanted}")


def usual_shapes(graph: GraphProto, given: Shapes, batch: int = 2, side: int = 64) -> Shapes:
    """The shapes that were given, and the usual sizes for the open axes of the other inputs."""
    infos = required(graph)
    for name, shape in given.items():
        if name not in infos or not fits(infos[name], shape):
            raise mismatch(f"--shape gives '{name}' the shape {list(shape)}", infos.values())

    def usual(name: str, axis: int, rank: int) -> int:
        return batch if axis == 0 else side if rank < 5 else side // 4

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
    infos = required(graph)
    shapes = dict(given)
    named = dict[int | str, int]()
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


def fixed(source: Source, side: int = 64) -> Source:
    """A copy whose inputs have static shapes."""
    copy = source.copy()
    infos = required(copy.model.graph)
    for name, shape in usual_shapes(copy.model.graph, {}, 1, side).items():
        for dim, size in zip(tensor_of(infos[name]).shape.dim, shape):
            dim.dim_value = size
    return copy


def random(graph: GraphProto, shapes: Shapes) -> Values:
    """Floats reach just past ±1, in case one is a grid. Wide integers, such as masks, are 1."""
    rng = np.random.default_rng(0)
    feeds = dict[str, Any]()
    # RoiAlign's batch indices pick an image, and there may be only one.
    picks = {n for node in graph.node if "roialign" in node.op_type.lower() for n in node.input}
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
        if name in picks and len(shape) == 2 and shape[1] > 4:  # MMCV's boxes start with theirs
            drawn[0][:, 0] = 0
        feeds[name] = drawn if is_sequence(info) else drawn[0]
    return feeds


def load(graph: GraphProto, request: Request) -> list[Values]:
    """The user's inputs, checked: one set for each dict, file and test_data_set folder."""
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
        raise mismatch(fault, required(graph).values())
    if not os.path.isdir(item):
        return [_checked(graph, os.fspath(item), _from_file(graph, Path(item)))]
    folders = sorted(Path(item).glob("test_data_set_*")) or [Path(item)]
    return [_checked(graph, str(folder), _from_folder(graph, folder)) for folder in folders]


@contextmanager
def _reading(path: Path, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged file raises many kinds
        cause = getattr(error, "strerror", None) or str(error)
        if "allow_pickle" in cause:
            cause = "it holds Python objects, which are never unpickled"
        raise InputError(f"cannot read {path}: {cause}; {advice}") from None


def _from_file(graph: GraphProto, path: Path) -> Values:
    with _reading(path, _SAVE), open(path, "rb") as stream:
        single = stream.read(6) == b"\x93NUMPY"
        if not single and not zipfile.is_zipfile(stream):
            raise ValueError("it is not an .npz file, nor an .npy file")
        stream.seek(0)
        loaded = np.load(stream, allow_pickle=False)
        if not single:
            return {name: np.asarray(loaded[name]) for name in loaded.files}
        if len(names := list(required(graph))) != 1:
            raise ValueError(f"it holds one array, but the model has the inputs {names}")
        return {names[0]: loaded}


def _from_folder(graph: GraphProto, folder: Path) -> Values:
    """As in ONNX's test data: input_N.pb goes to the input that it names, or else to the Nth."""
    declared = {i.name: i for i in graph.input}
    in_order = list(required(graph).values())
    names = [path.name for path in folder.glob("input_*.pb")]
    numbered = {int(m[1]): m[0] for name in names if (m := re.fullmatch(r"input_(\d+).pb", name))}
    if not numbered:
        raise InputError(f"cannot read {folder}: it is a folder with no input_0.pb; {_SAVE}")
    feeds = {}
    for number, name in sorted(numbered.items()):
        info = in_order[number] if number < len(in_order) else ValueInfoProto(name=name)
        with _reading(folder / name, "write it with onnx.save_tensor"):
            kind: Any = SequenceProto if is_sequence(info) else TensorProto
            proto = kind.FromString((folder / name).read_bytes())
            tensors = proto.tensor_values if kind is SequenceProto else [proto]
            if any(map(is_external, tensors)):
                raise ValueError("its data lies in another file")
            arrays = list(map(numpy_helper.to_array, tensors))
        key = proto.name if proto.name in declared else info.name
        feeds[key] = arrays if kind is SequenceProto else arrays[0]
    return feeds


def _checked(graph: GraphProto, title: str, feeds: Values) -> Values:
    declared = {info.name: info for info in graph.input}
    needed = required(graph)
    if not needed.keys() <= feeds.keys() <= declared.keys():
        raise mismatch(f"{title} has the names {list(feeds)}", needed.values())

    def checked(info: ValueInfoProto, value: Any) -> Any:
        omitted = value is None and info.type.HasField("optional_type")
        if omitted or info.type.HasField("map_type"):
            return value
        if is_sequence(info):
            return [_tensor(title, info, x) for x in (value if np.iterable(value) else [value])]
        return _tensor(title, info, value)

    return {name: checked(declared[name], value) for name, value in feeds.items()}


def _tensor(title: str, info: ValueInfoProto, value: Any) -> Array:
    array = np.asarray(value)
    dtype = tensor_of(info).elem_type
    if dtype == BFLOAT16 and array.dtype.name in ("bfloat16", "float32"):
        array = stored(array, dtype)
    other_type = dtype in NUMBERS and array.dtype != stored(0, dtype).dtype
    if other_type or not fits(info, array.shape):
        found = f"{title} has '{info.name}' {array.dtype} {list(array.shape)}"
        raise mismatch(found, [info])
    return array
