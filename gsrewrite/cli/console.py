"""Standard output and error, either of which may be closed or full."""

import errno
import json
import os
import re
import shlex
import subprocess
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
    try:
        for line in lines:
            click.echo(_as_shown(line, stream), err=err)
    except OSError as error:
        return give_up(error, err)
    return True


def _as_shown(text: str, stream: object) -> str:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def command_line(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def printed_command_line(words: Sequence[str]) -> str:
    """A line that still runs after `say`: a word that it would alter is spelt in bytes."""

    def quote(word: str) -> str:
        if os.name == "nt" or _as_shown(word, sys.stdout) == word:
            return command_line([word])
        escaped = re.sub(rb"[^\w./-]", lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(word))
        return f"$'{escaped.decode()}'"

    return " ".join(map(quote, words))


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
            done = "#" * (10 * (number - 1) // len(items))
            show(f"{label} {number}/{len(items)} [{done:10}]")
            yield item

    def progress(items: Sequence[Any], label: str) -> Iterator[Any]:
        show(label)  # at once, since a step with no items is never iterated
        return count(items, label)

    try:
        show("Reading")
        yield progress
    finally:
        show("")
