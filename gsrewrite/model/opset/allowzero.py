"""A Reshape whose 0 means 0, at an opset where it means "as the input's axis"."""

import copy

import numpy as np
from onnx import NodeProto

from gsrewrite.errors import Refusal
from gsrewrite.model.editing.fragment import Fragment
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Dim, Symbolic, Tensor


def without_allowzero(new: Fragment, node: Node) -> list[NodeProto]:
    x, shape = (node.input(index) or Tensor("") for index in range(2))
    sizes = [None] if shape.content is None else shape.content.tolist()
    filled = x.shape is not None and all(isinstance(size, int) and size for size in x.shape)
    if filled and 0 in sizes:
        raise Refusal("this Reshape asks for an empty tensor from one that is not")
    copied = [*(x.shape or ()), *[None] * len(sizes)]
    reshape = copy.deepcopy(new.old)
    del reshape.attribute[:]
    # The standard allows no 0 beside a -1.
    if filled or -1 in sizes or all(map(_copies_zero, sizes, copied)):
        return [reshape]
    fixed = [size if isinstance(size, int) and size else -1 for size in sizes]
    if fixed.count(-1) == 1 and shape.content is not None:
        reshape.input[1] = new.constant(np.array(fixed, np.int64))
    else:
        # Give the input a 0 on each axis that asks for one, so that copying it is right.
        # A Cast to bool and back would be shorter, but OpenVINO takes it for no change.
        empty = new.add("Equal", shape.name, np.array(0, np.int64))
        ones = new.add("Where", empty, shape.name, np.array(1, np.int64))
        flat = new.add("Reshape", x.name, np.array([-1], np.int64))
        reshape.input[0] = new.add("Expand", flat, ones)
    return [*new.nodes, reshape]


def _copies_zero(size: Dim | None, copied: Dim | None) -> bool:
    """Whether the input's axis is empty whenever this size is 0."""
    if isinstance(size, Symbolic) and isinstance(copied, Symbolic):
        return set(size.names) <= set(copied.names)
    return copied == 0 or (isinstance(size, int) and size != 0)
