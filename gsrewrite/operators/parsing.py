"""What the parsers share: checks of a node's inputs and attributes, which raise the reason."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gsrewrite.errors import Misfit, Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import FLOATS, UNKNOWN, Tensor, type_name, unknown_size

_BOOKKEEPING = {"name", "version", "namespace", "plugin_version", "plugin_namespace"}


class UnknownRank(Refusal):
    """The rank of the node's first input cannot be found."""


def inputs(node: Node, names: str) -> list[Any]:
    """Return the inputs, given their names. Those in brackets are optional, and may be None."""
    wanted = names.split()
    found = [node.input(index) for index in range(len(wanted))]
    lacking = [name for name, t in zip(wanted, found) if t is None and not name.startswith("[")]
    if lacking or any(node.inputs[len(wanted) :]):
        fault = f"lacks {', '.join(lacking)}" if lacking else f"has {len(node.inputs)}"
        raise Misfit(f"it should have the inputs {', '.join(wanted)}, but {fault}")
    return found


def unknown_attributes(node: Node, known: str) -> list[str]:
    """A remark on each attribute that is not among the names in `known`."""
    names = sorted(node.attributes.keys() - set(known.split()) - _BOOKKEEPING)
    return [f"it has an attribute '{name}' of unknown meaning" for name in names]


def only_attributes(node: Node, known: str) -> None:
    if remarks := unknown_attributes(node, known):
        raise Misfit(remarks[0])


def ignored(node: Node, known: str) -> tuple[str, ...]:
    """The warnings for a node that is replaced all the same."""
    return tuple(f"{remark}, which was ignored" for remark in unknown_attributes(node, known))


def option(node: Node, spellings: str, default: Any = None) -> Any:
    """An attribute that goes by several names."""
    names = [name for name in spellings.split() if name in node.attributes]
    if any(node.attribute(name) != node.attribute(names[0]) for name in names[1:]):
        raise Refusal(f"its attributes {' and '.join(names)} disagree")
    return node.attribute(names[0]) if names else default


def real(name: str, value: Any) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise Misfit(f"its {name} should be a number, not {_brief(value)}")
    return value


def shaped(name: str, tensor: Tensor, *sizes: int | None) -> Tensor:
    """Require a rank, and each size that is not None. An unknown rank becomes this one."""
    if tensor.shape is None:
        return replace(tensor, shape=tuple(unknown_size() for _ in sizes))
    known = [tensor.static(axis) for axis in range(len(tensor.shape))]
    if len(known) != len(sizes) or any(None not in p and p[0] != p[1] for p in zip(known, sizes)):
        raise Misfit(f"its {name} should have the shape {_show(sizes)}, but has {_show(known)}")
    return tensor


def floating(name: str, tensor: Tensor) -> Tensor:
    if tensor.dtype not in FLOATS | {UNKNOWN}:
        raise Misfit(
            f"its {name} should be of a floating-point type, not {type_name(tensor.dtype)}"
        )
    return tensor


def not_empty(name: str, tensor: Tensor, axes: slice) -> Tensor:
    if 0 in tensor.dims[axes]:
        raise Refusal(f"its {name} has a spatial axis of size 0, so there is nothing to sample")
    return tensor


def whole(name: str, value: Any, low: int, high: int = 2**31) -> int:
    if not isinstance(value, int) or not low <= value <= high:
        bounds = f"from {low} " + ("up" if high == 2**31 else f"to {high}")
        fault = Refusal if isinstance(value, int) else Misfit
        raise fault(f"its {name} should be a whole number {bounds}, not {_brief(value)}")
    return value


def scalar(name: str, tensor: Tensor) -> Any:
    """An option that arrives as an input."""
    if tensor.constant is None or tensor.constant.size != 1:
        raise Refusal(
            f"its {name} should be one constant number, but '{tensor.name}' is not; export with "
            "constant folding and keep_initializers_as_inputs=False"
        )
    return tensor.constant.item()


def _show(sizes: Sequence[int | None]) -> str:
    return "(" + ", ".join("?" if size is None else str(size) for size in sizes) + ")"


def _brief(value: Any) -> str:
    return "missing" if value is None else repr(value)[:40]
