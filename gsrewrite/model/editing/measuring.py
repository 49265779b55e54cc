"""Keep onnx's guess of a size out of the new nodes.

ONNX Runtime folds a Shape node into the sizes that onnx infers, even where its own kernel gives
others. It does not fold a Size node, so there each axis is measured by counting one line along it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from gsrewrite.model.editing.fragment import Fragment
from gsrewrite.model.editing.splice import Edit


def without_guesses(edit: Edit, opset: int, unique: Callable[[str], str]) -> Edit:
    nodes: list[NodeProto] = []
    for node in edit.nodes:
        tensor = edit.scope.tensors.get(node.input[0]) if node.op_type == "Shape" else None
        if tensor is not None and tensor.misjudged and tensor.shape:
            nodes += _measured(Fragment(node, unique), len(tensor.shape), opset)
        else:
            nodes.append(node)
    return replace(edit, nodes=nodes)


def _measured(new: Fragment, rank: int, opset: int) -> list[NodeProto]:
    (x,), bounds = new.old.input, {a.name: a.i for a in new.old.attribute}

    def count(axis: int) -> str:
        others = [other for other in range(rank) if other != axis]
        cut = {"starts": [0] * len(others), "ends": [1] * len(others), "axes": others}
        if not others:
            line = x
        elif opset < 10:
            line = new.add("Slice", x, **cut)
        else:
            line = new.add("Slice", x, *(np.array(each, np.int64) for each in cut.values()))
        return new.add("Reshape", new.add("Size", line), np.ones(1, np.int64))

    axes = range(rank)[bounds.get("start") : bounds.get("end")]
    counts = new.add("Concat", *map(count, axes), axis=0)
    empty = new.add("Equal", counts, np.array(0, np.int64))  # then there is no line to count
    new.add("Where", empty, new.add("Shape", x, **bounds), counts)
    return new.finish()
