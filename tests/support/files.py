"""Models on disk, and their weight files."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

from tests.support.models import (
    FLAG,
    GRID,
    IMAGE,
    SAMPLED,
    X,
    all_nodes,
    make_model,
    model_of,
    sampler,
)
from tests.support.scopes import branches, call, function


def weighted(factor=1):
    """Weights in an initializer, a Constant node, a branch and a function."""

    def weight(value, name="weight"):
        return numpy_helper.from_array(np.full(X.shape, value, np.float32), name)

    choice = branches([make_node("Mul", ["a", "inner"], ["b"])], [sampler(y="c")], "d")
    choice.attribute[1].g.initializer.append(weight(3, "inner"))
    body = [make_node("Constant", [], ["k"], value=weight(5)), make_node("Mul", ["x", "k"], ["y"])]
    nodes = [
        make_node("Constant", [], ["k"], value=weight(factor)),
        make_node("Mul", ["x", "k"], ["a"]),
        choice,
        call("Times", "e", ["d"]),
        sampler("e"),
    ]
    functions = [function("Times", body, ["x"])]
    inputs, constants = {"x": X, "flag": FLAG}, {"grid": GRID}
    return make_model(nodes, inputs, {"y": IMAGE}, constants=constants, functions=functions)


def save_with_weights(model, path, locations=("weights.bin",)):
    """Deal the model's tensors out to these weight files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    attributes = [attribute for node in all_nodes(model) for attribute in node.attribute]
    graphs = [model.graph, *(a.g for a in attributes)]
    tensors = [t for g in graphs for t in g.initializer] + [a.t for a in attributes if a.t.dims]
    for tensor, location in zip(tensors, locations * len(tensors)):
        (path.parent / location).parent.mkdir(exist_ok=True)
        with (path.parent / location).open("ab") as stream:
            entries = {"location": location, "offset": stream.tell()}
            entries["length"] = stream.write(tensor.raw_data)
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def contents(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def save_nodes(path, *nodes):
    """Save a model from FEEDS to the last node's output."""
    onnx.save(model_of(*nodes, outputs={nodes[-1].output[0]: SAMPLED}), path)
