"""The little that adapters must know of a model, read without the onnx package."""

from __future__ import annotations

import mmap
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Node:
    op_type: str
    name: str
    outputs: Sequence[str]
    mode: str  # the attribute of that name, or ""
    sizes_only: bool  # it reads nothing but shapes and constants


@dataclass(frozen=True)
class Outline:
    opset: int
    inputs: Sequence[str]  # those that must be fed, in order
    nodes: Sequence[Node]  # of the main graph and its subgraphs
    data_files: Sequence[str]  # beside the model


def read(path: Path) -> Outline:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        model = _Message(data, range(len(data)))
        # The numbers are those of the fields in onnx.proto.
        opsets = {entry.text(1): entry.numbers.get(2, 0) for entry in model.messages(8)}
        (graph,) = model.messages(7)
        constants = _constants(graph)
        inputs = [value.text(1) for value in graph.messages(11) if value.text(1) not in constants]
        nodes, files = list(_nodes(graph, set())), sorted(set(_data_files(graph)))
        return Outline(opsets.get("", opsets.get("ai.onnx", 0)), inputs, nodes, files)


def copy(path: Path, folder: Path) -> Path:
    """For a converter that writes beside the model, or over it."""
    for name in read(path).data_files:
        if folder.resolve() not in (folder / name).resolve().parents:
            raise ValueError(f"the weights in {name!r} lie outside the model's folder")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path.parent / name, folder / name)
    return Path(shutil.copyfile(path, folder / "model.onnx"))


def _constants(graph: _Message) -> set[str]:
    return {tensor.text(8) for tensor in graph.messages(5)}


def _nodes(graph: _Message, outer_sizes: set[str]) -> Iterator[Node]:
    sizes = {"", *outer_sizes, *_constants(graph)}
    for node in graph.messages(1):
        attributes = {attribute.text(1): attribute for attribute in node.messages(5)}
        bodies = [body for attribute in attributes.values() for body in attribute.messages(6)]
        sizes_only = not bodies and sizes.issuperset(node.texts(1))
        if sizes_only or node.text(4) in ("Shape", "Size"):
            sizes.update(node.texts(2))
        mode = attributes["mode"].text(4) if "mode" in attributes else ""
        yield Node(node.text(4), node.text(3), node.texts(2), mode, sizes_only)
        for body in bodies:
            yield from _nodes(body, sizes)


def _data_files(graph: _Message) -> Iterator[str]:
    tensors = graph.messages(5)
    for attribute in (each for node in graph.messages(1) for each in node.messages(5)):
        tensors += attribute.messages(5)
        for body in attribute.messages(6):
            yield from _data_files(body)
    for tensor in tensors:
        yield from (entry.text(2) for entry in tensor.messages(13) if entry.text(1) == "location")


class _Message:
    """One level of protobuf's wire format. It notes where each field lies, and copies none."""

    def __init__(self, data: mmap.mmap, span: range) -> None:
        self._data, self._at = data, span.start
        self._spans: dict[int, list[range]] = {}
        self.numbers: dict[int, int] = {}
        while self._at < span.stop:
            field, kind = divmod(self._varint(), 8)
            if kind == 0:
                self.numbers[field] = self._varint()
            else:
                length = self._varint() if kind == 2 else 8 if kind == 1 else 4
                self._spans.setdefault(field, []).append(range(self._at, self._at + length))
                self._at += length

    def _varint(self) -> int:
        value = shift = 0
        while True:
            byte, self._at = self._data[self._at], self._at + 1
            value, shift = value | (byte & 127) << shift, shift + 7
            if byte < 128:
                return value

    def messages(self, field: int) -> list[_Message]:
        return [_Message(self._data, span) for span in self._spans.get(field, [])]

    def texts(self, field: int) -> list[str]:
        spans = self._spans.get(field, [])
        return [self._data[span.start : span.stop].decode(errors="replace") for span in spans]

    def text(self, field: int) -> str:
        return "".join(self.texts(field)[-1:])
