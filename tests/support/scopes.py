"""Subgraphs and local functions, and models that are built of them."""

import numpy as np
from onnx import AttributeProto, helper
from onnx.helper import make_node

from tests.support.models import ANY, COUNT, FLAG, IMAGE, model_of, sampler, tensor_type


def graph(nodes, inputs, outputs):
    inputs, outputs = ([tensor_type(*item) for item in each.items()] for each in (inputs, outputs))
    return helper.make_graph(nodes, "body", inputs, outputs)


def branches(then, otherwise, y="y"):
    bodies = [graph(nodes, {}, {nodes[-1].output[0]: IMAGE}) for nodes in (then, otherwise)]
    return make_node("If", ["flag"], [y], then_branch=bodies[0], else_branch=bodies[1])


def loop(nodes, state=IMAGE):
    """The nodes take "state" to "next", and may write "each" too."""
    stacked = {"each": IMAGE} if any("each" in node.output for node in nodes) else {}
    body = graph(
        [*nodes, make_node("Identity", ["going"], ["again"])],
        {"i": COUNT, "going": FLAG, "state": state},
        {"again": FLAG, "next": state, **stacked},
    )
    return make_node("Loop", ["trips", "", "x"], ["y", "all"][: 1 + len(stacked)], body=body)


def by_reference(node, **references):
    for name, outer in references.items():
        kind = AttributeProto.INT if name == "align_corners" else AttributeProto.STRING
        node.attribute.add(name=name, ref_attr_name=outer, type=kind)
    return node


def function(name, nodes, inputs=("x", "grid"), attributes=(), opset=17, **defaults):
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    defaults = [helper.make_attribute(*item) for item in defaults.items()]
    return helper.make_function("local", name, inputs, ["y"], nodes, imports, attributes, defaults)


def call(name, y="y", inputs=("x", "grid"), **attributes):
    return make_node(name, inputs, [y], domain="local", **attributes)


ONE = (np.float32, (1, 3, 5, 7))
# Nodes from FEEDS to "z", whose stored shapes go stale when the batch is made dynamic.
STALE = {
    "plain": [make_node("Relu", ["x"], ["y"]), sampler("y", "z")],
    "past inference": [make_node("Concat", ["x", "x"], ["y"], axis=2), sampler("y", "z")],
    "after a branch": [
        branches([make_node("Relu", ["x"], ["a"])], [make_node("Neg", ["x"], ["b"])]),
        sampler("y", "z"),
    ],
    "in a branch": [
        make_node("Relu", ["x"], ["y"]),
        branches([sampler("y", "a")], [sampler("y", "b")], "z"),
    ],
    "in a loop": [
        loop([sampler("state", "each"), make_node("Neg", ["state"], ["next"])], ONE),
        make_node("ReduceMax", ["all"], ["z"], axes=[0], keepdims=0),
    ],
}


def nested_loops(depth):
    """Each loop's state changes its shape, so each must be followed more than once."""
    inner = sampler(y="y0")
    for level in range(depth):
        inputs = {f"i{level}": COUNT, f"c{level}": FLAG, f"s{level}": IMAGE}
        body = graph([inner], inputs, {f"c{level}": FLAG, f"y{level}": IMAGE})
        inner = make_node("Loop", ["trips", "", "x"], [f"y{level + 1}"], body=body)
    return model_of(
        inner,
        make_node("Identity", inner.output, ["y"]),
        inputs={"trips": COUNT},
        outputs={"y": ANY},
    )
