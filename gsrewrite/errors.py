"""The errors that callers see, and the refusal that the passes raise among themselves."""

import unicodedata

from gsrewrite.report import Report


class GsrewriteError(Exception):
    """Base class of every error that gsrewrite raises on purpose."""

    def __init__(self, message: str) -> None:
        # Messages quote names from the model. Only an indented list may start new lines.
        super().__init__("\n  ".join(map(printable, message.split("\n  "))))


class InputError(GsrewriteError):
    """Wrong usage, or a file that cannot be read or written. The command exits with 2."""


class RewriteError(GsrewriteError):
    """The model falls short, so nothing was changed or written. The command exits with 1.

    `report` is the Report as far as the work got, or None.
    """

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class Refusal(Exception):
    """One node cannot be handled. The pipeline adds the node's name to the reason."""


class Misfit(Refusal):
    """The node's inputs or attributes are not those of the sampler whose name it has."""


def printable(text: object) -> str:
    """Spell out control characters, so that a name from a model stays text in a terminal."""
    return "".join(c if _is_text(c) else ascii(c)[1:-1] for c in str(text))


def _is_text(character: str) -> bool:
    return character.isprintable() or unicodedata.category(character) == "Zs"  # any kind of space
