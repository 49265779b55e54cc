"""What a rewrite has written, as onnx's own inference sees it."""

import json

import onnx
from onnx import helper

from tests.support.models import all_nodes


def tensors(model):
    """The type's name and the shape of each tensor of the main graph."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    found = {x.name: (x.data_type, tuple(x.dims)) for x in graph.initializer}
    for info in (*graph.input, *graph.value_info, *graph.output):
        kind = info.type.tensor_type
        found[info.name] = kind.elem_type, tuple(dim.dim_value for dim in kind.shape.dim)
    return {
        name: (helper.tensor_dtype_to_np_dtype(dtype).name, shape)
        for name, (dtype, shape) in found.items()
    }


def new_nodes(model):
    return [x for x in model.graph.node if "/gsrewrite/" in x.name and x.op_type != "Constant"]


def operators(model):
    """Those of the new nodes, each both as OP and as OP:TYPE, which is how `without` names them."""
    known, found = tensors(model), {x.op_type for x in all_nodes(model) if "/gsrewrite/" in x.name}
    for node in new_nodes(model):
        names = [node.input[1 if node.op_type == "Where" else 0]]
        names += node.output if node.op_type == "Cast" else []
        found |= {f"{node.op_type}:{known[name][0]}" for name in names}
    return found


def highest_rank(model):
    """Of the tensors between the new nodes. Those of the model itself keep their rank."""
    known, nodes = tensors(model), new_nodes(model)
    outer = [node for node in model.graph.node if "/gsrewrite/" not in node.name]
    ends = {x.name for x in (*model.graph.input, *model.graph.output, *model.graph.initializer)}
    ends |= {name for node in outer for name in (*node.input, *node.output)}
    casts = [{*x.input, *x.output} for x in nodes if x.op_type == "Cast"]
    ends = ends.union(*(cast for cast in casts if cast & ends))
    inner = {name for node in nodes for name in (*node.input, *node.output)} - ends
    return max((len(known[name][1]) for name in inner), default=0)


def longest_table(model):
    """The most entries that any new Gather chooses from."""
    known, lengths = tensors(model), [0]
    for node in new_nodes(model):
        if node.op_type.startswith("Gather"):
            axis = next((each.i for each in node.attribute if each.name == "axis"), 0)
            lengths.append(known[node.input[0]][1][axis])
    assert all(lengths[1:]), "a table's length is unknown"
    return max(lengths)


def regions(model):
    """What the model's metadata says was replaced."""
    return json.loads({x.key: x.value for x in model.metadata_props}["gsrewrite.regions"])


def is_gather_free(model):
    return all("ramps" in region["form"] for region in regions(model))
