"""Read an image at pixel positions and sum with weights: the core of every lowering."""

from dataclasses import dataclass
from typing import NamedTuple

from gsrewrite.emit.builder import Size, Value


class Lowered(NamedTuple):
    value: Value
    method: str  # in words, for the report


@dataclass(frozen=True)
class Workload:
    """An image (batch, channels, *sizes), read at `points` places per image."""

    batch: Size
    channels: Size
    sizes: tuple[Size, ...]
    points: Size
