"""What is known about a tensor before the model runs."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from onnx import TensorProto, TypeProto

from gsrewrite import limits

Array = NDArray[Any]
Feeds = Mapping[str, Array]  # tensors' values by name

UNKNOWN, BOOL = TensorProto.UNDEFINED, TensorProto.BOOL
INT32, INT64 = TensorProto.INT32, TensorProto.INT64
FLOAT16, BFLOAT16 = TensorProto.FLOAT16, TensorProto.BFLOAT16
FLOAT32, FLOAT64 = TensorProto.FLOAT, TensorProto.DOUBLE
FLOATS = frozenset({FLOAT16, BFLOAT16, FLOAT32, FLOAT64})
BYTES = frozenset({TensorProto.INT8, TensorProto.UINT8})
SHORTS = frozenset({TensorProto.INT16, TensorProto.UINT16})
LONGS = frozenset({TensorProto.UINT32, TensorProto.UINT64, INT64})
INTEGERS = BYTES | SHORTS | {INT32} | LONGS
NUMBERS = FLOATS | INTEGERS | {BOOL}
NUMPY_TYPES = INTEGERS | {BOOL, FLOAT16, FLOAT32, FLOAT64}  # every onnx reads these as they are

# Two dynamic sizes under one of these names need not be equal.
ANONYMOUS = frozenset({"", "?", "-1", "None", "none", "unk", "dynamic"})


def type_name(dtype: int) -> str:
    names = {number: name.lower() for name, number in TensorProto.DataType.items()}
    name = names.get(dtype, f"type {dtype}")
    return {"float": "float32", "double": "float64", "undefined": "unknown type"}.get(name, name)


@functools.cache
def bits(dtype: int) -> int:
    """The size of one element, or 0 if it has none."""
    name = type_name(dtype)
    digits = re.search(r"(?<=[a-z])\d+", name)
    return int(digits[0]) if digits else 8 * (name == "bool")


@dataclass(frozen=True)
class Symbolic:
    """A size known only at run time: a whole number times a product of named sizes."""

    names: tuple[str, ...]
    factor: int = 1

    def __str__(self) -> str:
        return "*".join(self.names if self.factor == 1 else (str(self.factor), *self.names))


Dim = int | Symbolic


def product(dims: Iterable[Dim]) -> Dim:
    dims = list(dims)
    factor = math.prod(d if isinstance(d, int) else d.factor for d in dims)
    names = sorted(name for d in dims if isinstance(d, Symbolic) for name in d.names)
    if factor >= 2**63 or len(names) > limits.FACTORS:
        return unknown_size()
    return Symbolic(tuple(names), factor) if names and factor else factor


def quotient(whole: Dim, part: Dim) -> Dim | None:
    """Divide two sizes; None unless the division is provably exact."""
    top, bottom = (Symbolic((), d) if isinstance(d, int) else d for d in (whole, part))
    above, below = Counter(top.names), Counter(bottom.names)
    if bottom.factor == 0 or top.factor % bottom.factor or below - above:
        return None
    return product([Symbolic(tuple((above - below).elements()), top.factor // bottom.factor)])


@dataclass(frozen=True)
class Tensor:
    """A named tensor of the user's graph. Every int in `shape` follows from the graph's inputs.

    `content` is kept for small tensors only. As an object array it may hold Symbolic sizes, and
    None for entries that are unknown.
    """

    name: str
    dtype: int = UNKNOWN
    shape: tuple[Dim, ...] | None = None
    content: Array | None = field(default=None, compare=False)
    container: TypeProto | None = field(default=None, compare=False)  # a sequence, say
    quantization_scale: float | None = None  # set if dequantized, and NaN if it is not constant
    onnx_shape_unreliable: bool = False  # onnx guesses at a size of it, or of a tensor before it
    from_constants: bool = field(default=False, compare=False)  # nodes compute it from no input
    load: Callable[[], Array | None] | None = field(default=None, compare=False)  # if it is stored

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def constant(self) -> Array | None:
        return None if self.content is None or self.content.dtype == object else self.content

    def stored(self) -> Array | None:
        """The numbers of a constant of any size."""
        return self.load() if self.constant is None and self.load else self.constant

    @property
    def is_constant(self) -> bool:
        """Whether a converter can fold it, even if its numbers are not known here."""
        return self.from_constants or self.load is not None or self.constant is not None

    @property
    def is_constant_batch(self) -> bool:
        """Whether it is a constant that holds several images or grids."""
        return self.is_constant and (self.rank or 0) > 3 and self.static(0) != 1

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The shape of a tensor whose rank is known."""
        assert self.shape is not None
        return self.shape

    def static(self, axis: int) -> int | None:
        size = None if self.shape is None else self.shape[axis]
        return size if isinstance(size, int) else None


def either(*same: Dim) -> Dim:
    """The best known of several sizes that are equal at run time."""
    return min(same, key=lambda size: isinstance(size, Symbolic))


def static_size(*places: tuple[Tensor, int]) -> int | None:
    """The size that several (tensor, axis) places share, if any of them fixes it."""
    return next((size for t, axis in places if (size := t.static(axis)) is not None), None)


class _Alias(str):
    """The name of a size that would be `nominal` if the inputs' axes of one name were equal."""

    nominal: Dim


def alias(name: str, nominal: Dim | None) -> Symbolic:
    if nominal is not None:
        name = _Alias(name)
        name.nominal = nominal
    return Symbolic((name,))


def nominal(size: Dim) -> Dim:
    """The size, if the inputs' axes of one name are equal.

    No runtime checks that, so rely on it only where a mistake ends in an error.
    """
    if isinstance(size, int):
        return size
    return product([size.factor, *(getattr(x, "nominal", Symbolic((x,))) for x in size.names)])


def unknown_size(nominal: Dim | None = None) -> Symbolic:
    """A size that equals no other."""
    return alias(f"?{next(_serial)}", nominal)


_serial = itertools.count()
