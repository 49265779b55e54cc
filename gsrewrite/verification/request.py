"""What the user asked of a verification."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from gsrewrite.errors import InputError
from gsrewrite.files.read import PathLike
from gsrewrite.runtimes.runner import Values

Given = Values | PathLike
Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Request:
    inputs: Given | Sequence[Given] | None = None
    shapes: Shapes = field(default_factory=dict)
    atol: float | None = None
    rtol: float | None = None
    require_runtime: bool = False
    time: bool = False

    def __post_init__(self) -> None:
        for bound in (self.atol, self.rtol):
            if bound is not None and not (isinstance(bound, Real) and 0 <= bound < math.inf):
                raise InputError("--atol and --rtol must be finite numbers, 0 or above")

    def if_any(self) -> "Request | None":
        """On a rewrite, each of these options asks for a verification."""
        bounded = self.atol is not None or self.rtol is not None
        fed = isinstance(self.inputs, np.ndarray) or self.inputs  # an array is refused later
        return self if fed or self.shapes or bounded or self.require_runtime else None
