"""Standard output and error, either of which may be closed or full."""

import errno
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

from gsrewrite.errors import printable
from gsrewrite.passes.options import Progress, silent
from gsrewrite.report import SCHEMA_VERSION


def reserve_descriptors() -> None:
    """A file opened as a closed descriptor 1 or 2 would get all that a runtime prints."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def say(lines: Iterable[str], err: bool = False) -> bool:
    """Print, and return whether all arrived. Nothing is lost on a reader that has left."""
    if (stream := sys.stderr if err else sys.stdout) is None:
        return True
    encoding = getattr(stream, "encoding", None) or "utf-8"
    try:
        for line in map(printable, lines):
            click.echo(line.encode(encoding, "backslashreplace").decode(encoding), err=err)
    except OSError as error:
        return give_up(error, err)
    return True


def dump(document: dict[str, Any]) -> bool:
    return say(json.dumps({"schema_version": SCHEMA_VERSION, **document}, indent=2).split("\n"))


def give_up(error: OSError, err: bool = False) -> bool:
    """Drop the rest of a stream, or Python would fail on it again, and exit with 120."""
    with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), (sys.stderr if err else sys.stdout).fileno())
    lost = error.errno != errno.EPIPE
    if lost and not err:
        say([f"Warning: cannot write to standard output: {error.strerror}"], err=True)
    return not lost


@contextmanager
def status_line(quiet: bool = False) -> Iterator[Progress]:
    """On a terminal, one line says what is going on, and is wiped at the end."""
    if quiet or sys.stderr is None or not sys.stderr.isatty():
        yield silent
        return

    def show(text: str) -> None:
        with suppress(OSError):  # the terminal may have hung up
            click.echo(f"\r{text:40}\r", nl=False, err=True)

    def count(items: Sequence[Any], label: str) -> Iterator[Any]:
        for number, item in enumerate(items, 1):
            show(f"{label} {number}/{len(items)}")
            yield item

    def progress(items: Sequence[Any], label: str) -> Iterator[Any]:
        show(label)  # at once, since a step with no items is never iterated
        return count(items, label)

    try:
        show("Reading")
        yield progress
    finally:
        show("")
