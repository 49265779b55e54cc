"""Read what a runtime's compiled code prints."""

from __future__ import annotations

import ctypes
import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress


@contextmanager
def captured(*descriptors: int) -> Iterator[io.StringIO]:
    """Divert `print` and these file descriptors. The text is complete once the block has ended."""
    text = io.StringIO()
    with tempfile.TemporaryFile() as file:
        try:
            with ExitStack() as stack:
                for descriptor in descriptors:
                    stack.enter_context(_diverted(descriptor, file.fileno()))
                stack.enter_context(redirect_stdout(text))
                yield text
        finally:
            file.seek(0)
            text.write(plain(file.read()))


def plain(printed: bytes) -> str:
    """Without colours, and without the zero bytes of wide characters."""
    return re.sub(r"\x1b\[[0-9;]*m", "", printed.replace(b"\0", b"").decode(errors="replace"))


def last_lines(log: str, count: int = 2) -> str:
    return " ".join(" ".join(log.strip().splitlines()[-count:]).split())[-300:]


@contextmanager
def _diverted(descriptor: int, to: int) -> Iterator[None]:
    _flush()
    saved = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        _flush()
        os.dup2(saved, descriptor)
        os.close(saved)


def _flush() -> None:
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        with suppress(OSError, ValueError):  # closed or full
            stream.flush()
    if os.name == "posix":  # or what C has buffered would turn up in the log of a later model
        ctypes.CDLL(None).fflush(None)
