"""A kernel's call as a custom node, and what holds its arguments to their contract."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import torch

from gsrewrite.errors import Refusal


@dataclass(frozen=True)
class Call:
    """The result has the type of the first input."""

    op: str
    inputs: tuple[Any, ...]
    attributes: dict[str, Any]
    sizes: Callable[..., Sequence[Any]]  # the result's, from each input's; None if unknown
    # The second and third input are one tensor, to be cut at this channel: offsets, then logits.
    cut: Callable[[Sequence[Any]], Any] | None = None  # from the sizes of the fourth

    def tensors(self) -> tuple[Any, ...]:
        if self.cut is None:
            return self.inputs
        x, both, _, weight, *bias = self.inputs
        cut = self.cut(weight.shape)
        return x, both[:, :cut], both[:, cut:].sigmoid(), weight, *bias


Reader = Callable[..., Call]  # takes the Function's arguments, or raises Refusal


def tensor(name: str, value: Any, rank: int) -> Any:
    """In a `symbolic`, tensors arrive as the graph's values."""
    fits = isinstance(value, torch.Tensor) and value.ndim == rank
    if not fits and not isinstance(value, torch.Value):
        raise Refusal(f"its {name} is not a tensor with {rank} axes")
    return value


def whole(name: str, value: Any) -> int:
    if not isinstance(value, Integral):
        raise Refusal(f"its {name} is not a Python int")
    return int(value)


def number(name: str, value: Any) -> float:
    if not isinstance(value, Real):
        raise Refusal(f"its {name} is not a Python number")
    return float(value)


def pair(name: str, value: Any) -> list[int]:
    both = value if isinstance(value, list | tuple) and len(value) == 2 else (value, value)
    return [whole(name, each) for each in both]
