"""The static shapes of new tensors, as far as they are plain: enough to spare idle Reshapes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from gsrewrite.emit.value import Value

_ELEMENTWISE = {"Add", "Cast", "Greater", "Mul", "Sub", "Where"}


def shape_of(value: Value) -> tuple[int, ...] | None:
    """None for a tensor of the user's graph, so that a Reshape always checks its size."""
    op_type, inputs, attributes = value.step.op_type, value.step.inputs, value.step.attributes
    if value.array is not None:
        return tuple(value.array.shape)
    if op_type == "Reshape":
        asked = inputs[1].array
        return None if asked is None or (asked <= 0).any() else tuple(asked.tolist())
    shapes = [each.shape for each in inputs if each.shape is not None]
    if len(shapes) < len(inputs):
        return None
    if op_type in _ELEMENTWISE:
        return np.broadcast_shapes(*shapes)
    if op_type == "Transpose":
        return tuple(shapes[0][axis] for axis in attributes["perm"])
    if op_type == "Split":
        axis, sizes = attributes["axis"], attributes.get("split") or inputs[1].array
        return (
            None
            if sizes is None
            else (*shapes[0][:axis], int(sizes[value.output]), *shapes[0][axis + 1 :])
        )
    if op_type == "Gather":
        axis = attributes["axis"]
        return (*shapes[0][:axis], *shapes[1], *shapes[0][axis + 1 :])
    return None
