"""Versions of a runtime, and stretches of them."""

from dataclasses import dataclass


def parse(version: str) -> tuple[int, ...]:
    """Numbers that compare as versions do: 10 equals 10.0."""
    numbers = [int(part) for part in version.split(".")]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return tuple(numbers)


@dataclass(frozen=True)
class Span:
    """The versions from `since` up to, but not including, `before`."""

    since: str | None = None
    before: str | None = None

    @staticmethod
    def of(version: str) -> "Span":
        """All that begin so: 10.13 stands for 10.13.0, 10.13.1 and so on."""
        *head, last = version.split(".")
        return Span(version, ".".join([*head, str(int(last) + 1)]))

    def overlaps(self, other: "Span") -> bool:
        pairs = (self.since, other.before), (other.since, self.before)
        return all(not (start and end) or parse(start) < parse(end) for start, end in pairs)

    def __str__(self) -> str:
        ends = [f"from {self.since}"] * bool(self.since) + [f"before {self.before}"] * bool(
            self.before
        )
        return " and ".join(ends)
