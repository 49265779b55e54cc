"""Write a model beside its destination, then move it there: it appears whole or not at all."""

import filecmp
import hashlib
import math
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto, numpy_helper

from gsrewrite.errors import InputError, printable
from gsrewrite.files import read, weights
from gsrewrite.files.read import PathLike, Source
from gsrewrite.model.tensors import NUMPY_TYPES

_PAGE = 4096  # large tensors start on one, so that runtimes can map them
_WORTH_MOVING = 1024  # elements
_GROWTH = 300  # the most bytes that a tensor's new location adds to the model
_DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")


@dataclass(frozen=True)
class Staged:
    """A complete model that can be run, but that is not yet at its destination."""

    path: Path
    size: int  # with its weights


def check_destination(source: Source, name: PathLike) -> None:
    destination, shown = Path(name), printable(os.fspath(name))
    if os.path.basename(name) in ("", os.curdir):  # a Path forgets the slash at the end
        raise InputError(f"cannot write {shown}: it is a folder; name a file in it")
    if "\0" in str(destination) or not os.path.isdir(destination.parent):
        raise InputError(f"cannot write {shown}: its folder does not exist; create it first")
    if not os.path.exists(destination) or _is_source(source, destination):
        return
    if not destination.is_file() or destination.parent == Path("/dev"):  # /dev/stdout is a link
        raise InputError(f"cannot write {shown}: it is a folder or a device; name a file")
    in_use = any(destination.samefile(file) for file in source.files.values())
    if in_use or destination.name.lower().endswith((".data", "_data")):
        raise InputError(f"{shown} holds a model's weights: choose another name for the output")


@contextmanager
def writing(source: Source, destination: Path, unchanged: bool = False) -> Iterator[Staged]:
    """Stage the source's model, and publish it if the block ends well. The model is used up."""
    try:
        with tempfile.TemporaryDirectory(
            ".tmp", ".gsrewrite-", destination.parent, ignore_cleanup_errors=True
        ) as name:
            folder = Path(name)
            try:
                model_file, data_file = _stage(source, folder, destination, unchanged)
                in_use = source.files.values() if model_file.parent != folder else [data_file]
                files = {model_file, *filter(None, in_use)}
                yield Staged(model_file, sum(file.stat().st_size for file in files))
                _publish(source, model_file, data_file, destination)
            finally:
                folder.with_suffix(".onnx").unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            printable(
                f"cannot write {destination}: {error.strerror or error}; nothing was changed, so "
                "make room or choose another place, and run again"
            )
        ) from None


def _is_source(source: Source, destination: Path) -> bool:
    """Whether both name one entry of one folder. Links to one file are different entries."""
    path = source.path
    return (
        path is not None
        and path.name == destination.name
        and path.parent.samefile(destination.parent)
    )


def _stage(
    source: Source, folder: Path, destination: Path, unchanged: bool
) -> tuple[Path, Path | None]:
    """Write the model. Return its file, and its new weight file if it needs one."""
    # In place, the weights stay where they are, and the model must lie beside them.
    in_place = bool(source.files) and _is_source(source, destination) and not source.has_links
    model_file = folder.with_suffix(".onnx") if in_place else folder / "model.onnx"
    if unchanged and source.path and (in_place or not source.files):
        return _write(model_file, weights.whole(source.path).chunks(), source.own_file), None

    tensors = list(weights.stored_tensors(source.model))
    moved = list(filter(weights.is_external, tensors))
    if (data := _serialize(source.model, _GROWTH * len(moved))) is None:
        moved += filter(_is_large_inline, tensors)
    elif in_place or not moved:
        return _write(model_file, [data], source.own_file), None
    del data

    gathered = _write(folder / "weights", _gather(source, moved))
    data_file = gathered.rename(folder / _free_name(source, gathered, destination))
    for tensor in moved:
        tensor.external_data[0].value = data_file.name
    if (data := _serialize(source.model)) is None:
        raise InputError("the model passes 2 GB even without its weights: split it, or prune it")
    return _write(folder / "model.onnx", [data]), data_file


def _serialize(model: ModelProto, reserve: int = 0) -> bytes | None:
    with suppress(EncodeError, ValueError):
        if len(data := model.SerializeToString()) + reserve <= read.LARGEST_PROTOBUF:
            return bytes(data)
    return None


def _is_large_inline(tensor: TensorProto) -> bool:
    has_bytes = tensor.HasField("raw_data") or tensor.data_type in NUMPY_TYPES
    return has_bytes and not weights.is_external(tensor) and math.prod(tensor.dims) >= _WORTH_MOVING


def _gather(source: Source, tensors: list[TensorProto]) -> Iterator[bytes]:
    """Yield the bytes of one weight file, and point each tensor at its place in there."""
    end, offsets = 0, dict[weights.Span | None, int]()
    for tensor in tensors:
        span = source.span(tensor) if weights.is_external(tensor) else None
        inline = b"" if span else _take_bytes(tensor)
        length = span.length if span else len(inline)
        if span is None or span not in offsets:
            gap = -end % (_PAGE if length >= 2**20 else 64)
            offsets[span], end = end + gap, end + gap + length
            yield bytes(gap)
            yield from span.chunks() if span else [inline]
        del tensor.external_data[:]
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", ""), ("offset", offsets[span]), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))


def _take_bytes(tensor: TensorProto) -> bytes:
    data = tensor.raw_data or numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
    for name in _DATA_FIELDS:
        tensor.ClearField(name)
    return data


def _free_name(source: Source, staged: Path, destination: Path) -> str:
    """A name that is unused, or that holds these very bytes. Any other may be some model's."""

    def names() -> Iterator[str]:
        stem = destination.name.encode(errors="replace")[:200].decode(errors="ignore")
        # Readers take two dots, a backslash or a drive's colon for a way out of the folder.
        stem = re.sub(r"[.\\:]+", ".", stem).rstrip(".")
        yield f"{stem}.data"
        digest = hashlib.sha256()
        for chunk in weights.whole(staged).chunks():
            digest.update(chunk)
        while True:
            yield f"{stem}.{digest.hexdigest()[:8]}.data"
            digest.update(b"again")

    def usable(path: Path) -> bool:
        if not os.path.lexists(path):
            return True
        plain = path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1
        private = plain and not _exposes(path, source.all_files)
        return private and filecmp.cmp(staged, path, shallow=False)

    return next(name for name in names() if usable(destination.with_name(name)))


def _write(path: Path, chunks: Iterable[bytes], sources: Iterable[Path] = ()) -> Path:
    with path.open("xb") as stream:
        _narrow(path, sources)  # it may lie outside the private folder
        stream.writelines(chunks)
        stream.flush()
        os.fsync(stream.fileno())
    return path


def _publish(source: Source, model_file: Path, data_file: Path | None, destination: Path) -> None:
    """The weights go first, so that the model never lacks them."""
    old = destination if destination.is_file() and not destination.is_symlink() else None
    _narrow(model_file, source.own_file, like=old)
    if data_file:
        _narrow(data_file, source.all_files, like=old)
    added = None
    if data_file and not os.path.lexists(final := destination.with_name(data_file.name)):
        added = data_file.rename(final)
    elif data_file and not filecmp.cmp(data_file, final, shallow=False):
        raise OSError(0, f"another program has just written {final.name}")
    try:
        model_file.replace(destination)
    except OSError:
        if added:
            added.unlink()
        raise


# A copy of some weights is no more readable than they are.


def narrowed_mode(mode: int, group: int, sources: Iterable[Path]) -> int:
    """The mode for a file of this group, less the rights of those who cannot read a source."""
    for source in map(os.stat, sources):
        for_all = source.st_mode & stat.S_IROTH
        if not for_all:
            mode &= ~stat.S_IRWXO
        if not (source.st_mode & stat.S_IRGRP if source.st_gid == group else for_all):
            mode &= ~stat.S_IRWXG
    return stat.S_IMODE(mode)


def _narrow(file: Path, sources: Iterable[Path], like: Path | None = None) -> None:
    """Start from the mode of `like`, or else from the file's own."""
    status = file.stat()
    mode = narrowed_mode(like.stat().st_mode if like else status.st_mode, status.st_gid, sources)
    if mode != stat.S_IMODE(status.st_mode):  # some file systems refuse any chmod
        file.chmod(mode)


def _exposes(file: Path, sources: Iterable[Path]) -> bool:
    status = file.stat()
    return narrowed_mode(status.st_mode, status.st_gid, sources) != stat.S_IMODE(status.st_mode)
