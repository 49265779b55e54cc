"""Open a model without loading its external weights."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, numpy_helper

from gsrewrite.errors import InputError, printable
from gsrewrite.files import weights
from gsrewrite.files.sniff import not_a_model
from gsrewrite.model.tensors import NUMPY_TYPES, Array

PathLike = str | os.PathLike[str]
LARGEST_PROTOBUF = 2**31 - 1

_DAMAGED = "truncated or damaged: export or download it again"
_TOO_LARGE = "over 2 GB, which no ONNX reader takes: export it with external data"
_TOO_DEEP = "nested deeper than protobuf reads: export it with fewer subgraphs inside one another"


@dataclass(frozen=True)
class Source:
    """A model, and where its external weights are. A model from memory has no path."""

    model: ModelProto
    path: Path | None = None
    files: Mapping[str, Path] = field(default_factory=dict)  # by the name that the model uses

    def copy(self) -> "Source":
        model = ModelProto()
        model.CopyFrom(self.model)
        return replace(self, model=model)

    def span(self, tensor: TensorProto) -> weights.Span:
        if (name := weights.location(tensor)) not in self.files:
            raise InputError(
                printable(f"the weights in '{name}' are not loaded: pass the model's path instead")
            )
        return weights.find_span(tensor, self.files[name])

    def content(self, tensor: TensorProto) -> Array | None:
        """The numbers in a tensor, if they can be had."""
        if tensor.data_type not in NUMPY_TYPES:
            return None
        if weights.is_external(tensor):
            if not self.files or (span := self.span(tensor)).length > 2**28:
                return None
            data = b"".join(span.chunks())
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        try:
            array: Array = numpy_helper.to_array(tensor)
        except Exception:  # of many kinds; the tensor is not ours to judge
            return None
        return array

    def load_weights(self) -> ModelProto:
        """Bring the external weights into the model, and return it."""
        for tensor in filter(weights.is_external, weights.stored_tensors(self.model)):
            tensor.raw_data = b"".join(self.span(tensor).chunks())
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        return self.model

    @property
    def has_links(self) -> bool:
        """Whether a runtime, which follows no links, might miss the weights."""
        folder = Path(os.path.realpath(self.path.parent)) if self.path else Path()
        return any(folder / name != file for name, file in self.files.items())

    @property
    def own_file(self) -> set[Path]:
        return {self.path} if self.path else set()

    @property
    def all_files(self) -> set[Path]:
        return self.own_file | set(self.files.values())

    @property
    def size(self) -> int:
        """The bytes on disk."""
        return sum(file.stat().st_size for file in self.all_files)


def open_model(name: PathLike) -> Source:
    path = Path(name)
    model = _parse(path)
    files: dict[str, Path] = {}
    for tensor in filter(weights.is_external, weights.stored_tensors(model)):
        if (location := weights.location(tensor)) not in files:
            files[location] = weights.find_file(path, location)
        weights.find_span(tensor, files[location])
    return Source(model, path, files)


def _parse(path: Path) -> ModelProto:
    shown = printable(path)
    try:
        if path.is_dir():
            raise InputError(f"{shown} is a folder: pass the .onnx file in it")
        if path.exists() and not path.is_file():
            raise InputError(f"{shown} is not an ordinary file: save the model to one first")
        with path.open("rb") as stream:
            head = stream.read(64)
        too_large = path.stat().st_size > LARGEST_PROTOBUF
        data = b"" if too_large else path.read_bytes()
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise InputError(
            f"cannot read {shown}: {why}; check the path and its permissions"
        ) from None
    cause = _TOO_LARGE if too_large else _DAMAGED
    try:
        model: ModelProto = ModelProto.FromString(data)
        # The opsets follow the graph in a file, so one that is cut just there has none.
        if model.HasField("graph") and (model.opset_import or 0 < model.ir_version < 3):
            return model
    except (DecodeError, UnicodeDecodeError) as error:
        cause = _TOO_DEEP if "depth" in str(error).lower() else cause
    raise InputError(f"{shown} is {not_a_model(head, cause)}")
