"""Versions of a runtime, and ranges of them."""

import re
from dataclasses import dataclass
from typing import NewType

Version = NewType("Version", str)  # in a target file, where the reader checks its form


def is_version(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9}){0,3}", text))


def parse(version: str) -> tuple[int, ...]:
    """Numbers that compare as versions do: 10 equals 10.0."""
    numbers = [int(part) for part in version.split(".")]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return tuple(numbers)


@dataclass(frozen=True)
class Span:
    """The versions from `since` up to, but not including, `before`."""

    since: Version | None = None
    before: Version | None = None

    @staticmethod
    def of(version: str) -> "Span":
        """All versions with this prefix: 10.13 stands for 10.13.0, 10.13.1 and so on."""
        *head, last = version.split(".")
        return Span(Version(version), Version(".".join([*head, str(int(last) + 1)])))

    def overlaps(self, other: "Span") -> bool:
        pairs = (self.since, other.before), (other.since, self.before)
        return all(not (start and end) or parse(start) < parse(end) for start, end in pairs)

    def __str__(self) -> str:
        ends = {"from": self.since, "before": self.before}
        return " and ".join(f"{word} {version}" for word, version in ends.items() if version)
