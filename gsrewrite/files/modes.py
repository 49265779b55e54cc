"""Permissions: a copy of some weights is no more readable than they are."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path


def narrowed(mode: int, group: int, sources: Iterable[Path]) -> int:
    """The mode for a file of this group, less the rights of those who cannot read a source."""
    for source in map(os.stat, sources):
        for_all = source.st_mode & stat.S_IROTH
        if not for_all:
            mode &= ~stat.S_IRWXO
        if not (source.st_mode & stat.S_IRGRP if source.st_gid == group else for_all):
            mode &= ~stat.S_IRWXG
    return stat.S_IMODE(mode)


def narrow(file: Path, sources: Iterable[Path], like: Path | None = None) -> None:
    """Start from the mode of `like`, or else from the file's own."""
    status = file.stat()
    mode = narrowed(like.stat().st_mode if like else status.st_mode, status.st_gid, sources)
    if mode != stat.S_IMODE(status.st_mode):  # some file systems refuse any chmod
        file.chmod(mode)


def exposes(file: Path, sources: Iterable[Path]) -> bool:
    status = file.stat()
    return narrowed(status.st_mode, status.st_gid, sources) != stat.S_IMODE(status.st_mode)
