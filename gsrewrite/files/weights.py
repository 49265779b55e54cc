"""External data: which tensors have it, and where it may safely be read from."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from onnx import GraphProto, ModelProto, TensorProto

from gsrewrite.errors import InputError, printable
from gsrewrite.files.sniff import stand_in
from gsrewrite.model import walk
from gsrewrite.model.tensors import bits


@dataclass(frozen=True)
class Span:
    file: Path
    offset: int
    length: int

    def chunks(self, size: int = 2**23) -> Iterator[bytes]:
        try:
            with self.file.open("rb") as stream:
                stream.seek(self.offset)
                for start in range(0, self.length, size):
                    if len(chunk := stream.read(wanted := min(size, self.length - start))) < wanted:
                        raise OSError(0, "it shrank while it was read")
                    yield chunk
        except OSError as error:
            raise InputError(printable(f"cannot read {self.file}: {error.strerror}")) from None


def whole(file: Path) -> Span:
    return Span(file, 0, file.stat().st_size)


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    training = [
        graph for info in model.training_info for graph in (info.initialization, info.algorithm)
    ]
    attributes = [default for function in model.functions for default in function.attribute_proto]
    sparse = []
    for body in (body for root in (model, *training) for body in walk.bodies(root)):
        attributes.extend(a for node in body.node for a in node.attribute if not (a.i or a.ints))
        if isinstance(body, GraphProto):
            yield from body.initializer
            sparse.extend(body.sparse_initializer)
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
        sparse.extend(attribute.sparse_tensors)
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def location(tensor: TensorProto) -> str:
    return str({entry.key: entry.value for entry in tensor.external_data}.get("location", ""))


def find_file(model_path: Path, name: str) -> Path:
    """Resolve a weight file, which must lie in the model's folder or in its link target's."""
    folders = [Path(os.path.realpath(model_path.parent)), Path(os.path.realpath(model_path)).parent]
    where = printable(f"the weight file '{name}' of {model_path}")
    written = PureWindowsPath(name)  # takes both kinds of slash
    if not name or "\0" in name or written.anchor or ".." in written.parts:
        raise InputError(
            f"{where} is outside the model's folder: save the model with its weights beside it"
        )
    link = next((folder / name for folder in folders if os.path.lexists(folder / name)), None)
    file = link and Path(os.path.realpath(link))
    if file and not any(map(file.is_relative_to, folders)):
        raise InputError(f"{where} is a link out of the model's folder: put a copy in its place")
    if not file or not os.path.isfile(file):
        raise InputError(f"{where} is missing: put it beside the model")
    if kind := stand_in(next(whole(file).chunks(64), b"")):
        raise InputError(f"{where} is {kind}")
    return file


def find_span(tensor: TensorProto, file: Path) -> Span:
    entries, size = {entry.key: entry.value for entry in tensor.external_data}, file.stat().st_size
    needed = -(-math.prod(tensor.dims) * bits(tensor.data_type) // 8)
    try:
        offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or needed
    except ValueError:
        offset = length = -1
    name = printable(tensor.name)
    if offset < 0 or needed < 0 or length < needed:
        raise InputError(f"tensor '{name}' has a wrong offset or length: export the model again")
    if offset + length > size:
        raise InputError(
            f"the weight file '{printable(location(tensor))}' is too short for tensor '{name}', "
            f"with {size:,} bytes: copy or download it again"
        )
    return Span(file, offset, length)
