"""Names for sizes that follow from other dynamic sizes, so that equal ones are seen to be equal."""

from collections.abc import Iterable

from gsrewrite.model.tensors import Dim, Symbolic, nominal, quotient, unknown_size

_LONGEST_NAME = 1000


class _Broadcast(str):
    """The name of the size that several Symbolic ones broadcast to."""

    members: frozenset[Symbolic]
    nominal: Dim


class _Quotient(str):
    """The name of the size (base + offset) // divisor."""

    parts: tuple[Dim, int, int]


def broadcast(sizes: Iterable[Dim | None]) -> Dim | None:
    """The size of an axis on which these meet. Each is 1 at run time, or equal to the result."""
    others = set(sizes) - {1}
    if fixed := [size for size in others if isinstance(size, int)]:
        return fixed[0] if len(fixed) == 1 else None
    if len(others) < 2 or None in others:
        return None if None in others else next(iter(others), 1)
    members = frozenset(m for size in others if isinstance(size, Symbolic) for m in _members(size))
    name = _Broadcast(f"({'|'.join(sorted(map(str, members)))})")
    name.members = members
    if (declared := set(map(nominal, members))) != members and (common := broadcast(declared)):
        name.nominal = common
    return Symbolic((name,)) if len(name) <= _LONGEST_NAME else None


def floor_divide(size: Symbolic, add: int, divide: int) -> Dim:
    """(size + add) // divide, whether a strided Conv gives it or nodes compute it from a Shape.

    The dynamo exporter computes every size so, from the model's inputs. As it does, this takes
    the dividend not to be negative, where Div would round up.
    """
    base, offset, divisor = _parts(size)
    offset += add * divisor
    divisor *= divide
    if exact := quotient(base, divisor):
        base, offset, divisor = exact, offset // divisor, 1
    if (offset, divisor) == (0, 1):
        return base
    name = _Quotient(f"?({base}{offset:+})//{divisor}")
    name.parts = base, offset, divisor
    return Symbolic((name,)) if len(name) <= _LONGEST_NAME else unknown_size()


def difference(a: Symbolic, b: Dim) -> int | None:
    """a - b, if that is the same number at every size."""
    base, offset, divisor = _parts(a)
    other_base, other_offset, other_divisor = _parts(b)
    steps, remainder = divmod(offset - other_offset, divisor)
    return steps if (base, divisor, remainder) == (other_base, other_divisor, 0) else None


def single_name(size: Dim) -> str | None:
    """The size's one name, unless it is a number or a product."""
    if isinstance(size, Symbolic) and size == Symbolic(size.names[:1]):
        return size.names[0]
    return None


def _members(size: Symbolic) -> frozenset[Symbolic]:
    return name.members if isinstance(name := single_name(size), _Broadcast) else frozenset([size])


def _parts(size: Dim) -> tuple[Dim, int, int]:
    return name.parts if isinstance(name := single_name(size), _Quotient) else (size, 0, 1)
